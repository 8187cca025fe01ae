# Every top-level key with an `image`, other than `nats`, is a domain: one Deployment, with the
# settings of `defaults` under its own. To run your own processor, add a key with its domain's name.

gateway:
  enabled: true
  image: {name: everturn-gateway}
  credentials: [EVERTURN_TOKEN, EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS]
  drainSeconds: 120
  service: {port: 7420, type: ClusterIP, annotations: {}}

agent:
  enabled: true
  image: {name: everturn-agent}
  credentials: [OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY]
  drainSeconds: 120
  env:
    EVERTURN_MODEL: demo
  resources:
    requests: {memory: 256Mi}
    limits: {memory: 2Gi}

tools:
  enabled: true
  image: {name: everturn-tools}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS]
  drainSeconds: 120

scheduler:
  enabled: true
  image: {name: everturn-scheduler}

workspace:
  enabled: true
  image: {name: everturn-workspace}
  drainSeconds: 130
  env:
    # A restricted pod cannot make a sandbox. docs/sandboxes.md has the values that allow one.
    EVERTURN_SANDBOX: "off"

projects:
  enabled: true
  image: {name: everturn-projects}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS]

devices:
  enabled: true
  image: {name: everturn-devices}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS, EXPO_ACCESS_TOKEN]

email:
  enabled: true
  image: {name: everturn-email}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS]

slack:
  enabled: true
  image: {name: everturn-slack}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS]

github:
  enabled: true
  image: {name: everturn-github}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS]
  resources:
    # Git's scratch folders, in the pod's /tmp.
    requests: {ephemeral-storage: 1Gi}

telegram:
  enabled: true
  image: {name: everturn-telegram}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS]

# A domain's maps are merged over these, and its lists replace them.
defaults:
  enabled: true
  replicas: 2
  # The names, among `credentials` below, that the domain may read. It also gets the broker's.
  credentials: []
  # How long running work may take after SIGTERM. The pod's grace period follows from it.
  drainSeconds: 25
  # NAME: text, or NAME: {valueFrom: …}. OTEL_* and RUST_LOG belong here.
  env: {}
  envFrom: []
  args: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  autoscaling:
    # none, hpa (on CPU) or keda (on running plus queued attempts).
    kind: none
    minReplicas: 1
    # 0 means `journal.partitions`, past which a worker would own nothing.
    maxReplicas: 0
    cpuPercent: 70
    attemptsPerReplica: 200
    # As in a HorizontalPodAutoscaler.
    behavior: {}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  # Topology spread constraints. The chart adds the label selector.
  spread:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  # When restricted, the domain reaches only DNS, the bundled broker and these NetworkPolicy rules.
  egress: {restricted: false, rules: []}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  serviceAccountName: ""
  # With false, the pod gets a user namespace of its own.
  hostUsers: true
  podLabels: {}
  podAnnotations: {}
  volumes: []
  volumeMounts: []
  podSecurityContext: &podSecurityContext
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  securityContext: &securityContext
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

# A domain's image is REGISTRY/NAME:TAG, unless it gives a `repository` and a `tag` or `digest`.
image:
  registry: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# EVERTURN_TOKEN, EVERTURN_SECRET_KEY, EVERTURN_NATS_TOKEN and NATS_ROUTE_PASSWORD are generated
# once, unless they are given here.
credentials:
  # NAME: text
  values: {}
  # NAME: {name: a Secret, key: its key}
  from: {}
  # A Secret with all the others under their names. With it, the chart generates nothing.
  existingSecret: ""

journal:
  namespace: everturn
  # The first start fixes these two for good.
  partitions: 64
  shards: 4
  # Reserved on each broker. It can grow, but never shrink.
  storageMiB: 4096

nats:
  enabled: true
  image: {repository: nats, tag: 2.15.1-alpine}
  # 1, 3 or 5, fixed by the first install.
  replicas: 3
  storage: {size: 10Gi, className: ""}
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}
  spread:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  podSecurityContext: *podSecurityContext
  securityContext: *securityContext

# Used when `nats.enabled` is false: nats-server 2.15 or newer, with JetStream and `sync_interval: always`.
externalNats:
  # Comma-separated. If it holds a password, leave it empty and give the credential EVERTURN_NATS_URL.
  url: ""
  # A Secret of files, and the keys in it to use.
  files: {secretName: "", creds: "", ca: "", cert: "", key: ""}

# Where outside callers reach the gateway. The default is the Ingress's host, else the Service.
publicUrl: ""

ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  tlsSecretName: ""

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the API, and the metrics. An empty list admits everyone.
  apiFrom: []
  metricsFrom:
    - namespaceSelector: {}

monitoring:
  serviceMonitor: {enabled: false, interval: 15s, labels: {}}
  rules: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
  # The Prometheus that KEDA asks, and the name of a TriggerAuthentication if it needs one.
  prometheus: {url: "", kedaAuthentication: ""}

fullnameOverride: ""
# "[::]" on a cluster with only IPv6.
listenAddress: 0.0.0.0
