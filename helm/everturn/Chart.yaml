apiVersion: v2
name: everturn
description: A self-hosted, durable runtime for AI agents
type: application
version: 0.1.0
appVersion: 0.1.0
# A preStop hook that sleeps, and sidecars that outlast a drain, need this version.
kubeVersion: ">=1.30.0-0"
keywords: [agents, nats, jetstream, durable-execution]
