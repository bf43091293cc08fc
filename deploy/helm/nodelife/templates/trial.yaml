{{- define "nodelife.trialService" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "nodelife.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  ports:
    - {name: {{ .component }}, port: {{ .port }}}
  selector:
    {{- include "nodelife.labels" . | nindent 4 }}
{{- end }}

{{/* Both official images have their user at 999. */}}
{{- define "nodelife.trialPod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch,
   seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{- if .Values.trial.enabled }}
{{- $postgres := dict "root" . "component" "postgres" "port" 5432 }}
{{- $redis := dict "root" . "component" "redis" "port" 6379 }}
{{- $stored := (lookup "v1" "Secret" "nodelife" (include "nodelife.secretName" .)).data | default dict }}
{{- $secrets := dict }}
{{- range list "owner-password" "service-password" "redis-password" "web-token" "metrics-token" }}
{{- $_ := set $secrets . (get $stored . | b64dec | default (randAlphaNum 40)) }}
{{- end }}
{{- $database := printf "%s-postgres.nodelife.svc/nodelife" .Release.Name }}
{{- $_ := set $secrets "owner-database-url" (printf "postgresql://nodelife:%s@%s" (get $secrets "owner-password") $database) }}
{{- $_ := set $secrets "database-url" (printf "postgresql://nodelife_service:%s@%s" (get $secrets "service-password") $database) }}
{{- $_ := set $secrets "broker-url" (printf "redis://:%s@%s-redis.nodelife.svc/0" (get $secrets "redis-password") .Release.Name) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "nodelife.metadata" (dict "root" . "component" "trial") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # as the claim is kept, and opens only with these
data:
  {{- range $key, $value := $secrets }}
  {{ $key }}: {{ b64enc $value }}
  {{- end }}
---
{{ include "nodelife.trialService" $postgres }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "nodelife.metadata" $postgres | nindent 2 }}
spec:
  serviceName: {{ .Release.Name }}-postgres
  selector:
    matchLabels:
      {{- include "nodelife.labels" $postgres | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "nodelife.podLabels" $postgres | trim | nindent 8 }}
        {{- /* Evicted from a local volume, it could not start again until nodelife, which needs it, had lifted the cordon. */}}
        cluster.x-k8s.io/drain: skip
    spec:
      {{- include "nodelife.trialPod" . | nindent 6 }}
      {{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" }}
      {{- include "nodelife.placement" (set (deepCopy .Values) "tolerations" (append .Values.tolerations $cordon)) | nindent 6 }}
      containers:
        - name: postgres
          image: {{ .Values.trial.postgresImage | quote }}
          env:
            - {name: POSTGRES_DB, value: nodelife}
            - {name: POSTGRES_USER, value: nodelife}
            {{- include "nodelife.secretEnv" (dict "root" . "secrets" (dict "POSTGRES_PASSWORD" "owner-password")) | trim | nindent 12 }}
          readinessProbe:
            {{- /* Over TCP, on which the temporary server of the first start does not listen. */}}
            exec: {command: [pg_isready, --quiet, --host=127.0.0.1, --username=nodelife]}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          {{- include "nodelife.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: sockets, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: sockets, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {medium: Memory}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- if kindIs "string" .Values.trial.storageClassName }}
        storageClassName: {{ .Values.trial.storageClassName | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.trial.storage | quote }}}
---
{{ include "nodelife.trialService" $redis }}
---
# It saves nothing: a message is only a hint to look at work that Postgres holds.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nodelife.metadata" $redis | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodelife.labels" $redis | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "nodelife.podLabels" $redis | trim | nindent 8 }}
    spec:
      {{- include "nodelife.trialPod" . | nindent 6 }}
      {{- include "nodelife.placement" .Values | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.trial.redisImage | quote }}
          {{- /* The password goes in on standard input, because a command line can be seen from the node. */}}
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass $PASSWORD
              save ""
              END
          env:
            {{- include "nodelife.secretEnv" (dict "root" . "secrets" (dict "PASSWORD" "redis-password")) | trim | nindent 12 }}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 3
          resources:
            requests: {cpu: 20m, memory: 32Mi}
          {{- include "nodelife.containerSecurity" . | nindent 10 }}
{{- end }}
