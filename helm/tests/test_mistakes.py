"""What the chart refuses, and what it says."""

import unittest

from rendering import Refused, Release

BY_THE_SCHEMA = {
    "agnet.replicas=3": "agnet",
    "agent.replica=3": "replica",
    "agent.replicas=-1": "replicas",
    "agent.enabled=maybe": "enabled",
    "agent.drainSeconds=0": "drainSeconds",
    "agent.env.EVERTURN_DRAIN_SECONDS=900": "EVERTURN_DRAIN_SECONDS",
    "agent.autoscaling.kind=cpu": "kind",
    "agent.autoscaling.minReplicas=0": "minReplicas",
    "refunds.image.repository=refunds": "tag",
    "Refunds.image.name=refunds": "Refunds",
    "nats-0.image.name=refunds": "nats-0",
    "nats.replicas=2": "replicas",
    "nats.storage.size=10GB": "size",
    "journal.partitions=2000": "partitions",
    "journal.namespace=a.b": "namespace",
    "credentials.values.EVERTURN_SECRET_KEY=short": "EVERTURN_SECRET_KEY",
    "credentials.values.NATS_ROUTE_PASSWORD=a/b": "NATS_ROUTE_PASSWORD",
    "nats.enabled=false,externalNats.url=nats://user:password@broker": "url",
    "publicUrl=agents.example": "publicUrl",
}

EXTERNAL = "nats.enabled=false,externalNats.url=nats://broker"
BY_THE_TEMPLATES = {
    "credentials.values.OPENAI_KEY=x": "no domain reads the credential OPENAI_KEY",
    "credentials.values.OPENAI_API_KEY=x,credentials.from.OPENAI_API_KEY.name=y": "is in both",
    "credentials.values.OPENAI_API_KEY=x,credentials.existingSecret=y": "put them in that Secret",
    "nats.enabled=false": "set externalNats.url",
    "externalNats.url=nats://broker": "needs nats.enabled=false",
    f"{EXTERNAL},externalNats.files.ca=ca.crt": "needs a secretName",
    f"{EXTERNAL},externalNats.files.secretName=x,externalNats.files.cert=tls.crt": "both cert and key",
    "journal.storageMiB=8193": "which is 8192",
    "journal.shards=65": "may not exceed journal.partitions",
    "ingress.enabled=true": "needs ingress.host",
    "agent.replicas=65": "no more replicas than journal.partitions",
    "agent.autoscaling.kind=hpa,agent.autoscaling.maxReplicas=65": "no more replicas than journal.partitions",
    "agent.autoscaling.kind=hpa,agent.autoscaling.minReplicas=65": "above its maxReplicas",
    "agent.autoscaling.kind=keda": "needs monitoring.prometheus.url",
    "gateway.autoscaling.kind=keda": "runs no attempts",
}


class Mistakes(unittest.TestCase):
    def test_the_schema_names_the_value(self) -> None:
        for setting, value in BY_THE_SCHEMA.items():
            with self.subTest(setting), self.assertRaisesRegex(Refused, f"(?s)schema.*{value}"):
                Release(setting)

    def test_values_that_contradict_each_other_are_explained(self) -> None:
        for setting, cause in BY_THE_TEMPLATES.items():
            with self.subTest(setting), self.assertRaisesRegex(Refused, cause):
                Release(setting)
