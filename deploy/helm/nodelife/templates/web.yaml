{{- define "nodelife.webPort" -}}
ports:
  - {name: http, containerPort: 8080}
readinessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
{{- end }}

{{- if .Values.web.enabled }}
{{- $secrets := dict "NODELIFE_DATABASE_URL" "database-url" "NODELIFE_WEB_TOKEN" "web-token" }}
{{- $_ := set $secrets "NODELIFE_METRICS_TOKEN" "metrics-token" }}
{{- $args := list "web" "--host=0.0.0.0" "--port=8080" }}
{{- $web := dict "root" . "component" "web" "args" $args "secrets" $secrets "more" (include "nodelife.webPort" .) }}
{{ include "nodelife.deployment" $web }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "nodelife.metadata" $web | nindent 2 }}
spec:
  ports:
    - {name: http, port: 8080, targetPort: http}
  selector:
    {{- include "nodelife.labels" $web | nindent 4 }}
{{- end }}
