# Every option that goes with the bundled broker.
image: {registry: registry.example/team, tag: 9.9.9, pullPolicy: Always, pullSecrets: [pull]}
journal: {namespace: shop, partitions: 32, shards: 2, storageMiB: 1048576}
publicUrl: https://agents.example/
listenAddress: "[::]"

credentials:
  sealingKeys: {current: 3, previous: 2}
  values: {ANTHROPIC_API_KEY: "a \"key\": {{ with }} marks", BANK_KEY: bank}
  from:
    OPENAI_API_KEY: {name: models, key: openai}
    EVERTURN_TOKEN: {name: tokens}
    EVERTURN_BACKUP_KEY: {name: backups}

backup:
  enabled: true
  url: s3://backups/shop
  schedule: "0 * * * *"
  keepDays: 30
  maxAgeHours: 2
  env: {AWS_REGION: eu-north-1}
  envFrom: [{secretRef: {name: store}}]
  serviceAccountName: backups

defaults:
  env:
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    OTEL_TRACES_SAMPLER_ARG: 0.25
    OTEL_EXPORTER_OTLP_HEADERS:
      valueFrom:
        secretKeyRef: {name: otlp, key: headers}
  podLabels: {team: shop}
  podAnnotations: {example.com/note: "true"}
  nodeSelector: {pool: services}
  tolerations: [{key: services, operator: Exists}]

gateway:
  service: {port: 8080, type: LoadBalancer, annotations: {example.com/internal: "true"}}
  autoscaling: {kind: hpa, minReplicas: 2, maxReplicas: 100, behavior: {scaleDown: {stabilizationWindowSeconds: 60}}}

agent:
  drainSeconds: 600
  env: {EVERTURN_MODEL: openai/gpt-6-luna, EVERTURN_MAX_STREAMS: 1000000}
  modelTable: |
    ["llama-*"]
    context_window = 128000
  autoscaling: {kind: keda, behavior: {scaleDown: {stabilizationWindowSeconds: 600}}}

tools:
  disruptionBudget: {maxUnavailable: 50%}
  egress:
    restricted: true
    rules: [{to: [{ipBlock: {cidr: 192.0.2.0/24}}]}]

projects:
  replicas: 0
  disruptionBudget: {enabled: false}
  spread: []

refunds:
  image: {repository: registry.example/shop/refunds, tag: "1.2"}
  credentials: [BANK_KEY]
  args: [--max-attempts, "8"]
  envFrom: [{configMapRef: {name: refunds}}]
  serviceAccountName: refunds
  sidecars: [{name: proxy, image: registry.example/proxy:1}]
  priorityClassName: high
  volumes: [{name: scratch, emptyDir: {}}]
  volumeMounts: [{name: scratch, mountPath: /scratch}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: bank, operator: Exists}]}]

nats:
  replicas: 5
  storage: {size: 2Ti, className: fast}
  spread: [{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]
  nodeSelector: {pool: storage}
  tls: {enabled: true, secretName: brokers-tls}
  systemAccount: {enabled: true}
  metrics: {enabled: true}
  extraConfig: |
    max_connections: 5000
  extraJetStreamConfig: |
    cipher: chachapoly
    key: $DISK_KEY
  env:
    DISK_KEY: {valueFrom: {secretKeyRef: {name: disks, key: key}}}
  sidecars: [{name: logs, image: registry.example/logs:1, volumeMounts: [{name: logs, mountPath: /logs}]}]
  volumes: [{name: logs, emptyDir: {}}]
  volumeMounts: [{name: logs, mountPath: /logs}]
  networkPolicy:
    egress: [{to: [{ipBlock: {cidr: 192.0.2.0/24}}]}]
  podLabels: {team: shop}
  podAnnotations: {example.com/note: "true"}

ingress: {enabled: true, host: agents.example, className: edge, annotations: {example.com/timeout: "900"}, tlsSecretName: tls}

networkPolicy:
  apiFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: edge}}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]

monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  rules: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
  prometheus: {url: "http://prometheus.monitoring:9090", kedaAuthentication: prometheus}
