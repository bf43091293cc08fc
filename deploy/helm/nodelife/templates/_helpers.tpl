{{/* Each of these takes a dict with the chart's root context as `root`, and a `component`. */}}

{{/* Drains know our own pods by the first label, and evict them last. */}}
{{- define "nodelife.labels" -}}
app.kubernetes.io/name: nodelife
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* The namespace is fixed: the roles are bound to the service account there. */}}
{{- define "nodelife.metadata" -}}
name: {{ .root.Release.Name }}-{{ .component }}
namespace: nodelife
labels:
  {{- include "nodelife.labels" . | nindent 2 }}
{{- end }}

{{/* These three take the root context itself. */}}
{{- define "nodelife.secretName" -}}
{{ .Values.trial.enabled | ternary (printf "%s-trial" .Release.Name) .Values.secretName }}
{{- end }}

{{- define "nodelife.installs" -}}
{{ if kindIs "bool" .Values.install.enabled | ternary .Values.install.enabled .Values.trial.enabled }}true{{ end }}
{{- end }}

{{- define "nodelife.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "set image.repository to where you pushed the image" $image.repository -}}
{{- if and $image.digest (not (regexMatch "^sha256:[0-9a-f]{64}$" $image.digest)) -}}
{{- fail "image.digest must be sha256: and 64 hexadecimal digits" -}}
{{- end -}}
{{ $repository }}{{ with $image.digest }}@{{ . }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{- define "nodelife.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes `secrets`: each variable's name, and its key in the Secret. */}}
{{- define "nodelife.secretEnv" -}}
{{- range $name, $key := .secrets }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef:
      {name: {{ include "nodelife.secretName" $.root | quote }}, key: {{ $key }}, optional: {{ eq $key "metrics-token" }}}
{{- end }}
{{- end }}

{{/* The user's labels cannot displace ours, by which pods are selected. */}}
{{- define "nodelife.podLabels" -}}
{{- range $name, $value := merge (include "nodelife.labels" . | fromYaml) .root.Values.podLabels }}
{{ $name }}: {{ $value | quote }}
{{- end }}
{{- end }}

{{- define "nodelife.placement" -}}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $ $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Also takes `args`, `secrets` (variable name to key in the Secret) and `more` (YAML for the container). */}}
{{- define "nodelife.pod" -}}
{{- $values := .root.Values -}}
{{- $isJob := has .component (list "install" "migrate") -}}
{{- $usesCluster := has .component (list "watcher" "worker" "install") -}}
metadata:
  labels:
    {{- include "nodelife.podLabels" . | trim | nindent 4 }}
  annotations:
    {{- /* /tmp holds nothing of value, and must not block a drain or a scale-down. */}}
    cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
    {{- range $name, $value := $values.podAnnotations }}
    {{ $name }}: {{ $value | quote }}
    {{- end }}
spec:
  serviceAccountName: {{ eq .component "install" | ternary (printf "%s-install" .root.Release.Name) "nodelife" }}
  automountServiceAccountToken: {{ $usesCluster }}
  # Service links would add variables that begin with NODELIFE_, as our settings do.
  enableServiceLinks: false
  restartPolicy: {{ $isJob | ternary "Never" "Always" }}
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    {{- range $values.extraInitContainers }}
    - {{ toJson . }}
    {{- end }}
    {{- if and $values.trial.enabled (not $isJob) }}
    {{- /* A hook would run before the trial's Postgres exists. Any number of these may run at once. */}}
    - name: migrate
      image: {{ include "nodelife.image" .root | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [sh, -c, "until nodelife migrate --service-role=nodelife_service; do sleep 2; done"]
      env:
        {{- $secrets := dict "NODELIFE_DATABASE_URL" "owner-database-url" "NODELIFE_SERVICE_PASSWORD" "service-password" }}
        {{- include "nodelife.secretEnv" (dict "root" .root "secrets" $secrets) | trim | nindent 8 }}
      resources: {{ toJson $values.migrate.resources }}
      {{- include "nodelife.containerSecurity" . | nindent 6 }}
    {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ include "nodelife.image" .root | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: {{ toJson .args }}
      env:
        {{- include "nodelife.secretEnv" . | trim | nindent 8 }}
        {{- range $values.env }}
        - {{ toJson . }}
        {{- end }}
      resources: {{ toJson (get $values ($isJob | ternary "migrate" .component)).resources }}
      {{- include "nodelife.containerSecurity" . | nindent 6 }}
      volumeMounts: {{ prepend $values.volumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toJson }}
      {{- with .more }}
      {{- . | nindent 6 }}
      {{- end }}
    {{- if not $isJob }}
    {{- range concat $values.extraContainers ((get $values .component).extraContainers | default list) }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
  volumes: {{ prepend $values.volumes (dict "name" "tmp" "emptyDir" dict) | toJson }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "nodelife.labels" . | nindent 10 }}
  {{- include "nodelife.placement" $values | nindent 2 }}
{{- end }}

{{/* Takes what nodelife.pod takes. */}}
{{- define "nodelife.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nodelife.metadata" . | nindent 2 }}
spec:
  replicas: {{ (get .root.Values .component).replicas }}
  selector:
    matchLabels:
      {{- include "nodelife.labels" . | nindent 6 }}
  template:
    {{- include "nodelife.pod" . | nindent 4 }}
{{- end }}
