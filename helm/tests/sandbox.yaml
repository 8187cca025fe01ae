workspace:
  image: {repository: registry.example/workspace-with-python, tag: "1"}
  env: {EVERTURN_SANDBOX: bubblewrap, EVERTURN_SANDBOX_IMAGE: /sandbox, EVERTURN_MEMORY_MIB: "1024"}
  hostUsers: false
  securityContext:
    procMount: Unmasked
    seccompProfile: {type: Unconfined}
    appArmorProfile: {type: Unconfined}
  resources:
    limits: {memory: 6Gi}
