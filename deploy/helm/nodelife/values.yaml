image:
  # Required. Build the Dockerfile, and push the image to a registry of yours.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret that you make in the namespace nodelife. Its keys:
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

# Its Service is of type ClusterIP. Reach it with kubectl port-forward.
web:
  enabled: true
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# Further settings, as in a container's env.
env: []
# For a database's CA certificate, say.
volumes: []
volumeMounts: []

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
