userWorkers:
  billing:
    image: {repository: registry.example/billing, tag: "1.2"}
    command: [python, billing.py]
    project: shop
    token: {name: billing-token}
    env:
      OPENAI_API_KEY: {valueFrom: {secretKeyRef: {name: models, key: openai}}}
    autoscaling: {kind: keda, names: [billing, refund], maxReplicas: 20}
monitoring:
  serviceMonitor: {enabled: true}
  prometheus: {url: "http://prometheus.monitoring:9090"}
