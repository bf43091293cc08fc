{{- $web := dict "root" . "component" "web" }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- if not $.Values.web.enabled }}{{ fail "a ServiceMonitor needs web.enabled, as the page serves the metrics" }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "nodelife.metadata" $web | nindent 2 }}
    {{- range $name, $value := .labels }}
    {{ $name }}: {{ $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "nodelife.labels" $web | nindent 6 }}
  jobLabel: app.kubernetes.io/name
  endpoints:
    - port: http
      interval: {{ .interval | quote }}
      authorization:
        credentials: {name: {{ include "nodelife.secretName" $ | quote }}, key: metrics-token}
{{- end }}
{{- end }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nodelife.metadata" (dict "root" $ "component" "alerts") | nindent 2 }}
    {{- range $name, $value := .labels }}
    {{ $name }}: {{ $value | quote }}
    {{- end }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
