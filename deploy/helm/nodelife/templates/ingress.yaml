{{- with .Values.ingress }}
{{- if .enabled }}
{{- if not $.Values.web.enabled }}{{ fail "an Ingress needs web.enabled" }}{{ end }}
{{- $host := required "set ingress.host to the page's name" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "nodelife.metadata" (dict "root" $ "component" "web") | nindent 2 }}
  annotations:
    {{- range $name, $value := .annotations }}
    {{ $name }}: {{ $value | quote }}
    {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecretName }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $.Release.Name }}-web, port: {name: http}}
{{- end }}
{{- end }}
