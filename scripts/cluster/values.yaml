# The chart on the local cluster. All else is as it ships.
image: {tag: before, pullPolicy: Never}
defaults: {replicas: 1}
gateway: {replicas: 2}
nats:
  image: {repository: nats-server, tag: before}
  shareNodes: true
  # Its image cannot be pulled here.
  tls:
    reloader: {enabled: false}
agent:
  env:
    EVERTURN_MODEL: openai/mock
    OPENAI_BASE_URL: http://10.200.0.1:8080/v1
credentials:
  values: {OPENAI_API_KEY: the-models-key}
