# The released chart on the local cluster. It refuses the keys that values.yaml has gained since.
image: {tag: released, pullPolicy: Never}
defaults: {replicas: 1}
nats:
  image: {repository: nats-server, tag: before}
agent:
  env:
    EVERTURN_MODEL: openai/mock
    OPENAI_BASE_URL: http://10.200.0.1:8080/v1
credentials:
  values: {OPENAI_API_KEY: the-models-key}
