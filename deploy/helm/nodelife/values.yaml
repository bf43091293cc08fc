image:
  # Required. Build the Dockerfile, and push the image to a registry of yours.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  # As in sha256:0123…, in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# To try nodelife with nothing but its image: one Postgres, one Redis and generated passwords.
# nodelife does no work while the node with that Postgres is down. Bring your own servers for production.
trial:
  enabled: false
  postgresImage: postgres:18
  redisImage: redis:8
  # The claim and the passwords outlive `helm uninstall`.
  storage: 5Gi
  # By default, the cluster's.
  storageClassName: null

# A Job that runs `nodelife install` before each install and upgrade. It is cluster-admin while it runs.
install:
  # By default, as trial.enabled.
  enabled: null

# Unless trial.enabled is true, a Secret that you make in the namespace nodelife. Its keys:
#   database-url        postgresql://… of the service
#   broker-url          redis://…
#   web-token           unless web.enabled is false
#   metrics-token       optional; opens only /metrics
#   owner-database-url  postgresql://… of the schema's owner, unless migrate.enabled is false
secretName: nodelife

# A Job that runs `nodelife migrate` before each install and upgrade.
migrate:
  enabled: true
  args: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# The second watcher is a standby.
watcher:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 192Mi}

worker:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 192Mi}

# Its Service is of type ClusterIP. Reach it with kubectl port-forward, or an Ingress.
web:
  enabled: true
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  # For a single sign-on proxy, say.
  extraContainers: []

ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  # The Secret with its certificate. Without TLS, the page's token crosses the network in the clear.
  tlsSecretName: ""

# For the Prometheus operator. The labels are those that your Prometheus selects by.
# The ServiceMonitor needs the metrics-token in the Secret.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Further settings, as in a container's env.
env: []
# For a database's CA certificate, say.
volumes: []
volumeMounts: []

# Added to the watchers, the workers and the web page.
extraContainers: []
# Added to those and to the Jobs. With `restartPolicy: Always` it is a sidecar, such as a database's proxy.
extraInitContainers: []

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
