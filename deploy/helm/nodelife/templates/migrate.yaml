{{- if and .Values.migrate.enabled (not .Values.trial.enabled) }}
{{- $secrets := dict "NODELIFE_DATABASE_URL" "owner-database-url" }}
{{- $job := dict "root" . "component" "migrate" "args" (prepend .Values.migrate.args "migrate") "secrets" $secrets }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "nodelife.metadata" $job | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    {{- include "nodelife.pod" $job | nindent 4 }}
{{- end }}
