# Every top-level key with an `image`, other than `nats` and `jobs`, is a domain: one Deployment, with the
# settings of `defaults` under its own. To run your own processor, add a key with its domain's name.

gateway:
  enabled: true
  image: {name: everturn-gateway}
  credentials:
    [EVERTURN_TOKEN, EVERTURN_TOKEN_PREVIOUS, EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS, EVERTURN_OIDC_CLIENT_SECRET]
  drainSeconds: 120
  service: {port: 7420, type: ClusterIP, annotations: {}}

agent:
  enabled: true
  image: {name: everturn-agent}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS, OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY]
  drainSeconds: 120
  # TOML text whose rows override the built-in table of models. See docs/guides/models.md.
  modelTable: ""
  env:
    EVERTURN_MODEL: demo
  resources:
    requests: {memory: 256Mi}
    limits: {memory: 2Gi}

tools:
  enabled: true
  image: {name: everturn-tools}
  credentials: [EVERTURN_SECRET_KEY, EVERTURN_SECRET_KEY_PREVIOUS]

scheduler:
  enabled: true
  image: {name: everturn-scheduler}

workers:
  enabled: true
  image: {name: everturn-workers}

# See docs/operations/search.md.
search:
  enabled: true
  image: {name: everturn-search}
  credentials: [EVERTURN_OPENSEARCH_URL, EVERTURN_EMBEDDINGS_API_KEY]
  # Each pod builds its own index, in an emptyDir of at most this size.
  indexSize: 10Gi
  # With a URL, all pods share one index in OpenSearch instead. If it holds a password, leave it empty and give the
  # credential EVERTURN_OPENSEARCH_URL. `caSecret` names a Secret whose ca.crt is a private authority.
  opensearch: {url: "", index: "", caSecret: ""}
  # The language by whose rules words in the Latin script are stemmed. The default is english.
  language: ""
  # An optional OpenAI-compatible API, whose embeddings reorder the best results. Its key is the credential EVERTURN_EMBEDDINGS_API_KEY.
  embeddings: {url: "", model: ""}
  resources:
    requests: {memory: 256Mi, ephemeral-storage: 1Gi}

evals:
  enabled: true
  image: {name: everturn-evals}

workspace:
  enabled: true
  image: {name: everturn-workspace}
  env:
    # A restricted pod cannot make a sandbox. docs/guides/sandboxes.md has the values that allow one.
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
  # How long running work may take after SIGTERM. A pod stops as soon as its work has ended, and its grace period
  # follows from this. The default outlasts a tool's default time-out, so a deploy makes no call uncertain.
  drainSeconds: 610
  # NAME: text, or NAME: {valueFrom: …}. OTEL_* and RUST_LOG belong here.
  env: {}
  envFrom: []
  args: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    # The domain takes this limit as its budget of memory, and makes work wait to stay within it.
    limits: {memory: 1Gi}
  autoscaling:
    # none, hpa (on CPU) or keda (on running plus queued attempts).
    kind: none
    minReplicas: 2
    # 0 means `journal.partitions`, past which a worker would own nothing.
    maxReplicas: 0
    # What an HPA aims at for each replica. A `cpuPercent` above 0 aims at that share of the pod's request instead.
    cpuPerReplica: 500m
    cpuPercent: 0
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
  # Containers that start before the domain's, and stop after it. Each gets `securityContext` under its own.
  sidecars: []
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

# Your own workers, by name: each is a Deployment of your image, which runs agents and tools that are written as code.
#   billing:
#     image: {repository: registry.example/billing, tag: "1.2"}
#     command: [python, billing.py]
#     token: {name: billing-token}
userWorkers: {}

# Each of those is merged over these, and over the placement and the security contexts in `defaults`.
userWorkerDefaults:
  enabled: true
  replicas: 2
  project: default
  # The `name` of a Secret, and the key in it, that hold a token of the scope `work` for that project.
  token: {key: EVERTURN_TOKEN}
  # How long running steps may take after SIGTERM. A dangerous step that is cut off becomes uncertain.
  graceSeconds: 620
  command: []
  args: []
  env: {}
  envFrom: []
  sidecars: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  autoscaling:
    # none, or keda (on the waiting plus the running work of the agents and tools in `names`).
    kind: none
    names: []
    minReplicas: 2
    maxReplicas: 10
    # Keep this below the number of slots that one worker has.
    workPerReplica: 8
    behavior: {}

# A domain's image is REGISTRY/NAME:TAG, unless it gives a `repository` and a `tag` or `digest`.
image:
  # Required, unless every image has a repository, or the pull policy is Never.
  registry: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The pods that run the command `everturn`: the Jobs, and those of `helm test`. This is merged over `defaults`.
jobs:
  image: {name: everturn}
  # Arguments of `everturn`, such as [backups]. A Job runs them once, with the broker, the store of backups and the keys.
  run: []

# A Job generates EVERTURN_TOKEN, EVERTURN_SECRET_KEY and the bundled broker's passwords once, unless they are given here.
credentials:
  # NAME: text
  values: {}
  # NAME: {name: a Secret, key: its key}
  from: {}
  # A Secret with all the others under their names. With it, the chart generates nothing.
  existingSecret: ""
  # The sealing keys in use, by number. Key 1 is the credential EVERTURN_SECRET_KEY, key 2 is EVERTURN_SECRET_KEY_2, and
  # so on. To rotate, set {current: 2, previous: 1}, and set `previous` back to 0 when `everturn keys` says so.
  sealingKeys: {current: 1, previous: 0}

# Scheduled backups, which also need the credential EVERTURN_BACKUP_KEY. Like a domain, this takes `serviceAccountName`,
# `envFrom`, `volumes`, `volumeMounts`, `egress`, `resources`, `podLabels` and `podAnnotations`. The restore uses them too.
backup:
  enabled: false
  # s3://…, gs://…, az://…, or file:///… on a volume.
  url: ""
  # In UTC.
  schedule: "17 3 * * *"
  # How often the record of erasures is copied to the store, so that a restore can apply them again.
  erasuresSchedule: "*/5 * * * *"
  keepDays: 14
  fullEveryDays: 7
  # An alert fires when the newest backup is older than this.
  maxAgeHours: 26
  # The store's variables, such as AWS_REGION.
  env: {}

# Holds every service back, and runs a Job that fills empty brokers from a backup, with the layout in `journal`.
restore:
  enabled: false
  # The default is `backup.url`. The path of a file on one of `backup.volumes` works too.
  url: ""
  # An id from `everturn backups`. The default is the newest backup.
  at: ""
  # Erases again what was erased after that backup.
  applyErasures: true

# Holds every service back, and runs a Job that brings the journal up to this release's storage format.
upgrade:
  enabled: false

journal:
  namespace: everturn
  # The first start fixes these two, and only a restore changes them.
  partitions: 64
  shards: 4
  # Reserved on each broker. It can grow, but never shrink.
  storageMiB: 4096

nats:
  enabled: true
  image: {repository: nats, tag: 2.15.1-alpine}
  # 1, 3 or 5, fixed by the first install.
  replicas: 3
  # Each broker waits for a node of its own. Set this on a cluster with fewer nodes than brokers.
  shareNodes: false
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
  # TLS to and between the brokers.
  tls:
    enabled: false
    # A Secret with tls.crt, tls.key and ca.crt, for servers and clients, with the names RELEASE-nats-0 and so on.
    secretName: ""
    # Makes a broker read a renewed certificate. Without it, restart the brokers after each renewal.
    reloader:
      enabled: true
      image: {repository: natsio/nats-server-config-reloader, tag: 0.23.0}
      resources: &companionResources
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 128Mi}
  # The user `system`, with the credential NATS_SYSTEM_PASSWORD, for `nats server …`.
  systemAccount: {enabled: false}
  # An exporter beside each broker, which `monitoring.serviceMonitor` scrapes.
  metrics:
    enabled: false
    image: {repository: natsio/prometheus-nats-exporter, tag: 0.20.1}
    resources: *companionResources
  # Text that is added to each broker's configuration, and to its `jetstream` block. It may use $NAME from `env`.
  extraConfig: ""
  extraJetStreamConfig: ""
  env: {}
  sidecars: []
  volumes: []
  volumeMounts: []
  # NetworkPolicy rules beside the chart's own, for what you add above.
  networkPolicy: {ingress: [], egress: []}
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
