apiVersion: v2
name: everturn
description: A self-hosted, durable runtime for AI agents
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [agents, nats, jetstream, durable-execution]
