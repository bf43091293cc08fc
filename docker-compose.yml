# Run deploy/prepare once, then: docker compose up --detach --wait --scale worker=4
# docs/deployment.md has the rest.
name: nodelife

x-container: &container
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-nodelife: &nodelife
  <<: *container
  image: ${COMPOSE_PROJECT_NAME}:local
  pull_policy: never # migrate builds it for all
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

x-process: &process
  <<: *nodelife
  environment:
    KUBECONFIG: /etc/nodelife/kubeconfig
    NODELIFE_DATABASE_URL: postgresql://nodelife_service:${SERVICE_PASSWORD:?run deploy/prepare}@postgres/nodelife
    NODELIFE_BROKER_URL: redis://:${REDIS_PASSWORD:?run deploy/prepare}@redis/0
    NODELIFE_CONCURRENCY: ${NODELIFE_CONCURRENCY:-}
    NODELIFE_LOG_LEVEL: ${NODELIFE_LOG_LEVEL:-}
    NODELIFE_OBSERVE_ONLY: ${NODELIFE_OBSERVE_ONLY:-}
    NODELIFE_NOTIFY_URLS: ${NODELIFE_NOTIFY_URLS:-}
    NODELIFE_PAGER_URLS: ${NODELIFE_PAGER_URLS:-}
    NODELIFE_WEB_URL: ${NODELIFE_WEB_URL:-}
  volumes:
    - type: bind
      source: .secrets/kubeconfig
      target: /etc/nodelife/kubeconfig
      read_only: true
      bind: {create_host_path: false, selinux: z}
  extra_hosts: ["host.docker.internal:host-gateway"] # for an API server on this machine
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, nodelife, health]
    interval: 10s
    timeout: 10s
    start_period: 60s
  stop_grace_period: 30s # for a pass that is under way

services:
  postgres:
    <<: *container
    image: postgres:18
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_DB: nodelife
      POSTGRES_USER: nodelife
      POSTGRES_PASSWORD: ${OWNER_PASSWORD:?run deploy/prepare}
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256mb
    healthcheck:
      # Over TCP, on which the temporary server of the first start does not listen.
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=nodelife]
      interval: 3s
      start_period: 60s
    stop_grace_period: 60s

  # It saves nothing: a message is only a hint to look at work that Postgres holds.
  redis:
    <<: *container
    image: redis:8
    user: redis
    read_only: true
    tmpfs: [/data]
    cap_drop: [ALL]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/prepare}
    # The password goes in on standard input, because every user of the machine can see a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass $$REDISCLI_AUTH
        save ""
        END
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 3s

  migrate:
    <<: *nodelife
    build: .
    restart: "no"
    command: [migrate, --service-role=nodelife_service, --reader-role=nodelife_reader]
    environment:
      NODELIFE_DATABASE_URL: postgresql://nodelife:${OWNER_PASSWORD:?run deploy/prepare}@postgres/nodelife
      NODELIFE_SERVICE_PASSWORD: ${SERVICE_PASSWORD:?run deploy/prepare}
      NODELIFE_READER_PASSWORD: ${READER_PASSWORD:?run deploy/prepare}
    depends_on:
      postgres: {condition: service_healthy}

  watcher:
    <<: *process
    command: [watch]

  worker:
    <<: *process
    command: [worker]
    deploy:
      replicas: ${WORKERS:-2}

  web:
    <<: *nodelife
    command: [web, --host=0.0.0.0, --port=8080]
    environment:
      NODELIFE_DATABASE_URL: postgresql://nodelife_reader:${READER_PASSWORD:?run deploy/prepare}@postgres/nodelife
      NODELIFE_WEB_TOKEN: ${NODELIFE_WEB_TOKEN:?run deploy/prepare}
      NODELIFE_METRICS_TOKEN: ${NODELIFE_METRICS_TOKEN:-}
    ports: ["127.0.0.1:${WEB_PORT:-8080}:8080"]
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
      interval: 10s
      timeout: 10s
      start_period: 60s

volumes:
  postgres:
