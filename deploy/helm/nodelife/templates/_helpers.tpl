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

{{/* Also takes `args`, `secrets` (variable name to key in the Secret) and `more` (YAML for the container). */}}
{{- define "nodelife.pod" -}}
{{- $values := .root.Values -}}
{{- $repository := required "set image.repository to where you pushed the image" $values.image.repository -}}
{{- $usesCluster := has .component (list "watcher" "worker") -}}
metadata:
  labels:
    {{- include "nodelife.labels" . | nindent 4 }}
  annotations:
    {{- /* /tmp holds nothing of value, and must not block a drain or a scale-down. */}}
    cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
    {{- range $name, $value := $values.podAnnotations }}
    {{ $name }}: {{ $value | quote }}
    {{- end }}
spec:
  serviceAccountName: nodelife
  automountServiceAccountToken: {{ $usesCluster }}
  # Service links would add variables that begin with NODELIFE_, as our settings do.
  enableServiceLinks: false
  restartPolicy: {{ eq .component "migrate" | ternary "Never" "Always" }}
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: {{ .component }}
      image: {{ printf "%s:%s" $repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: {{ toJson .args }}
      env:
        {{- range $name, $key := .secrets }}
        - name: {{ $name }}
          valueFrom:
            secretKeyRef: {name: {{ $values.secretName | quote }}, key: {{ $key }}, optional: {{ eq $key "metrics-token" }}}
        {{- end }}
        {{- range $values.env }}
        - {{ toJson . }}
        {{- end }}
      resources: {{ toJson (get $values .component).resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts: {{ prepend $values.volumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toJson }}
      {{- with .more }}
      {{- . | nindent 6 }}
      {{- end }}
  volumes: {{ prepend $values.volumes (dict "name" "tmp" "emptyDir" dict) | toJson }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "nodelife.labels" . | nindent 10 }}
  {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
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
