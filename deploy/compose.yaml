# One machine: a broker, the fleet, and what watches it. See docs/operations/compose.md.
name: everturn

x-locked: &locked
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-checked: &checked
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 2m

x-domain: &domain
  <<: *locked
  tmpfs: [/tmp]
  # Each service takes this limit as its budget of memory.
  mem_limit: ${EVERTURN_MEMORY_MIB:-1024}m
  # Ten seconds more than the drain time. A service stops as soon as its work has ended.
  stop_grace_period: 620s
  healthcheck: {<<: *checked, test: [CMD, /everturn, --probe]}
  depends_on: [nats]
  networks:
    # Prometheus finds every replica of every domain under this name.
    default: {aliases: [fleet]}

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

x-journal: &journal
  EVERTURN_NATS_URL: nats://nats:4222
  EVERTURN_JOURNAL_EXISTS_IN: ${EVERTURN_JOURNAL_EXISTS_IN:-}
  EVERTURN_NATS_TOKEN: ${EVERTURN_NATS_TOKEN:?run deploy/compose/new-env.sh}
  EVERTURN_STORAGE_MIB: ${EVERTURN_STORAGE_MIB:-}
  # The first start fixes these two, and only a restore changes them.
  EVERTURN_SHARDS:
  EVERTURN_PARTITIONS:

x-settings: &settings
  <<: *journal
  EVERTURN_OPS_LISTEN: 0.0.0.0:9464
  # This outlasts a tool's default time-out, so a restart makes no call uncertain.
  EVERTURN_DRAIN_SECONDS: "610"
  EVERTURN_URL: ${EVERTURN_PUBLIC_URL:-http://gateway:7420}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT-http://collector:4318}
  RUST_LOG:
  EVERTURN_LOG_FORMAT:

x-sealing: &sealing
  EVERTURN_SECRET_KEY: ${EVERTURN_SECRET_KEY:?run deploy/compose/new-env.sh}
  EVERTURN_SECRET_KEY_PREVIOUS:

services:
  gateway:
    <<: *domain
    image: everturn-gateway:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-gateway}}
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1:7420}:7420"]
    stop_grace_period: 130s
    environment:
      <<: [*settings, *sealing]
      EVERTURN_DRAIN_SECONDS: "120"
      EVERTURN_LISTEN: 0.0.0.0:7420
      EVERTURN_CORS_ORIGINS:
      EVERTURN_TRACE_URL:
      EVERTURN_TOKEN: ${EVERTURN_TOKEN:?run deploy/compose/new-env.sh}
      EVERTURN_TOKEN_PREVIOUS:
      EVERTURN_OIDC_ISSUER:
      EVERTURN_OIDC_CLIENT_ID:
      EVERTURN_OIDC_CLIENT_SECRET:
      EVERTURN_OIDC_ROLES:
      EVERTURN_OIDC_SCOPES:
      EVERTURN_OIDC_AUDIENCE:
      EVERTURN_OIDC_SESSION_MINUTES:

  agent:
    <<: *domain
    image: everturn-agent:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-agent}}
    environment:
      <<: [*settings, *sealing]
      EVERTURN_MODEL:
      EVERTURN_CLOUD_IDENTITY_PROJECTS:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      GEMINI_API_KEY:
      GEMINI_BASE_URL:

  tools:
    <<: *domain
    image: everturn-tools:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-tools}}
    environment:
      <<: [*settings, *sealing]
      EVERTURN_BROWSER_URL: ${EVERTURN_PUBLIC_URL:-http://${GATEWAY_ADDRESS:-127.0.0.1:7420}}

  scheduler:
    <<: *domain
    image: everturn-scheduler:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-scheduler}}
    environment:
      <<: *settings
      EVERTURN_AGENT_INTERVAL_SECONDS:

  workers:
    <<: *domain
    image: everturn-workers:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-workers}}
    environment:
      <<: *settings

  search:
    <<: *domain
    image: everturn-search:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-search}}
    # It is unready until it has built its index.
    healthcheck: {<<: *checked, test: [CMD, /everturn, --probe], start_period: 6h}
    volumes: ["search:/data"]
    environment:
      <<: *settings
      EVERTURN_SEARCH_DIR: /data/search
      EVERTURN_SEARCH_LANGUAGE:
      EVERTURN_OPENSEARCH_URL:
      EVERTURN_OPENSEARCH_INDEX:
      EVERTURN_EMBEDDINGS_URL:
      EVERTURN_EMBEDDINGS_MODEL:
      EVERTURN_EMBEDDINGS_API_KEY:

  evals:
    <<: *domain
    image: everturn-evals:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-evals}}
    environment:
      <<: *settings

  workspace:
    <<: *domain
    image: everturn-workspace:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-workspace}}
    environment:
      <<: *settings
      # A container as locked as this cannot make one. See docs/guides/sandboxes.md.
      EVERTURN_SANDBOX: "off"

  projects:
    <<: *domain
    image: everturn-projects:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-projects}}
    environment:
      <<: [*settings, *sealing]

  devices:
    <<: *domain
    image: everturn-devices:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-devices}}
    environment:
      <<: [*settings, *sealing]
      EVERTURN_EXPO_URL:
      EXPO_ACCESS_TOKEN:

  email:
    <<: *domain
    image: everturn-email:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-email}}
    environment:
      <<: [*settings, *sealing]

  slack:
    <<: *domain
    image: everturn-slack:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-slack}}
    environment:
      <<: [*settings, *sealing]

  github:
    <<: *domain
    image: everturn-github:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-github}}
    environment:
      <<: [*settings, *sealing]

  telegram:
    <<: *domain
    image: everturn-telegram:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-telegram}}
    environment:
      <<: [*settings, *sealing]

  # The command itself, for `docker compose run --rm everturn backup` and the like. `up` does not start it.
  everturn:
    <<: *locked
    profiles: [command]
    restart: "no"
    image: everturn:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn}}
    user: ${BACKUP_USER:-65532}
    tmpfs: [/tmp]
    mem_limit: ${EVERTURN_MEMORY_MIB:-1024}m
    depends_on:
      nats: {condition: service_healthy}
    working_dir: /backups
    volumes: ["${BACKUP_FOLDER:-./backups}:/backups"]
    environment:
      <<: [*journal, *sealing]
      EVERTURN_URL: http://gateway:7420
      EVERTURN_TOKEN: ${EVERTURN_TOKEN:?run deploy/compose/new-env.sh}
      EVERTURN_BACKUP_URL: ${EVERTURN_BACKUP_URL:-file:///backups}
      EVERTURN_BACKUP_KEY:
      EVERTURN_BACKUP_KEEP_DAYS:
      EVERTURN_BACKUP_FULL_EVERY_DAYS:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_REGION:
      AWS_ENDPOINT:
      AWS_ALLOW_HTTP:

  nats:
    <<: *locked
    mem_limit: ${NATS_MEMORY_MIB:-2048}m
    stop_grace_period: 60s
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      # Reading a large store after a crash takes long.
      start_period: 30m
    image: ${NATS_IMAGE:-nats:2.15.1-alpine}
    command: [--config, /etc/nats/everturn.conf]
    environment:
      # The broker parses a variable as configuration, so a bare token could be read as a number.
      QUOTED_TOKEN: "'${EVERTURN_NATS_TOKEN:?run deploy/compose/new-env.sh}'"
      # About 85% of the memory limit: change the two together.
      GOMEMLIMIT: ${NATS_GOMEMLIMIT:-1740MiB}
    volumes:
      - ./compose/nats.conf:/etc/nats/everturn.conf:ro
      - journal:/data

  collector:
    <<: *locked
    image: otel/opentelemetry-collector:0.135.0
    mem_limit: 512m
    command: [--config, /etc/collector.yaml]
    volumes: ["./compose/collector.yaml:/etc/collector.yaml:ro"]

  phoenix:
    image: arizephoenix/phoenix:version-20.26.1
    restart: unless-stopped
    mem_limit: 2g
    ports: ["127.0.0.1:6006:6006"]
    environment:
      PHOENIX_WORKING_DIR: /data
      PHOENIX_TELEMETRY_ENABLED: "false"
    volumes: ["traces:/data"]

  prometheus:
    <<: *locked
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    mem_limit: 1g
    healthcheck: {<<: *checked, test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]}
    ports: ["${PROMETHEUS_ADDRESS:-127.0.0.1:9090}:9090"]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../helm/everturn/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    mem_limit: 512m
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/compose/new-env.sh}
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/everturn.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/everturn.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/everturn.yaml:ro
      - ../helm/everturn/files/dashboard.json:/etc/grafana/dashboards/everturn.json:ro

volumes:
  journal:
  search:
  traces:
  metrics:
