# One machine: a broker, the fleet, and what watches it. See docs/deploying.md.
name: everturn

x-locked: &locked
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-domain: &domain
  <<: *locked
  tmpfs: [/tmp]
  # Ten seconds more than the drain time.
  stop_grace_period: 130s
  depends_on: [nats]
  networks:
    # Prometheus finds every replica of every domain under this name.
    default: {aliases: [fleet]}

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

x-settings: &settings
  EVERTURN_NATS_URL: nats://nats:4222
  EVERTURN_NATS_TOKEN: ${EVERTURN_NATS_TOKEN:?run deploy/compose/new-env.sh}
  EVERTURN_OPS_LISTEN: 0.0.0.0:9464
  EVERTURN_DRAIN_SECONDS: "120"
  EVERTURN_STORAGE_MIB: ${EVERTURN_STORAGE_MIB:-}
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
    environment:
      <<: [*settings, *sealing]
      EVERTURN_LISTEN: 0.0.0.0:7420
      EVERTURN_CORS_ORIGINS:
      EVERTURN_TRACE_URL:
      EVERTURN_TOKEN: ${EVERTURN_TOKEN:?run deploy/compose/new-env.sh}

  agent:
    <<: *domain
    image: everturn-agent:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-agent}}
    environment:
      <<: *settings
      EVERTURN_MODEL:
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

  scheduler:
    <<: *domain
    image: everturn-scheduler:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-scheduler}}
    environment:
      <<: *settings
      EVERTURN_AGENT_INTERVAL_SECONDS:

  workspace:
    <<: *domain
    image: everturn-workspace:${EVERTURN_TAG:-0.1.0}
    build: {<<: *build, args: {PROGRAM: everturn-workspace}}
    environment:
      <<: *settings
      # A container as locked as this cannot make one. See docs/sandboxes.md.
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

  nats:
    <<: *locked
    image: ${NATS_IMAGE:-nats:2.15.1-alpine}
    command: [--config, /etc/nats/everturn.conf]
    environment:
      # The broker parses a variable as configuration, so a bare token could be read as a number.
      QUOTED_TOKEN: "'${EVERTURN_NATS_TOKEN:?run deploy/compose/new-env.sh}'"
    volumes:
      - ./compose/nats.conf:/etc/nats/everturn.conf:ro
      - journal:/data

  collector:
    <<: *locked
    image: otel/opentelemetry-collector:0.135.0
    command: [--config, /etc/collector.yaml]
    volumes: ["./compose/collector.yaml:/etc/collector.yaml:ro"]

  phoenix:
    image: arizephoenix/phoenix:version-20.26.1
    restart: unless-stopped
    ports: ["127.0.0.1:6006:6006"]
    environment:
      PHOENIX_WORKING_DIR: /data
      PHOENIX_TELEMETRY_ENABLED: "false"
    volumes: ["traces:/data"]

  prometheus:
    <<: *locked
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["${PROMETHEUS_ADDRESS:-127.0.0.1:9090}:9090"]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../helm/everturn/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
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
  traces:
  metrics:
