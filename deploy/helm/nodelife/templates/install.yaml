{{/* If Helm is interrupted, these stay. The next upgrade or uninstall removes them. */}}
{{- define "nodelife.installHook" -}}
annotations:
  helm.sh/hook: pre-install,pre-upgrade,pre-delete
  helm.sh/hook-weight: {{ .weight | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{- if include "nodelife.installs" . }}
{{- $job := dict "root" . "component" "install" "args" (list "install") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodelife.metadata" $job | nindent 2 }}
  {{- include "nodelife.installHook" (dict "weight" -3) | nindent 2 }}
---
# Only someone who has a permission may grant it, and this makes the CRDs, the roles and the admission policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-install
  {{- include "nodelife.installHook" (dict "weight" -2) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-install, namespace: nodelife}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "nodelife.metadata" $job | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    {{- include "nodelife.pod" $job | nindent 4 }}
{{- end }}
