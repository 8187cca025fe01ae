"""What the chart refuses, and what it says."""

import unittest

from rendering import Refused, Release

WORKER = "userWorkers.a.image.name=a,userWorkers.a.token.name=a"
BY_THE_SCHEMA = {
    "userWorkers.a.image.name=a": "token",
    f"{WORKER},userWorkers.a.credentials[0]=EVERTURN_TOKEN": "credentials",
    f"{WORKER},userWorkers.a.autoscaling.minReplicas=0": "minReplicas",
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
    "search.opensearch.url=https://user:password@os": "url",
    "search.opensearch.index=*": "index",
    "search.indexSize=10GB": "indexSize",
    "publicUrl=agents.example": "publicUrl",
    "credentials.values.EVERTURN_BACKUP_KEY=short": "EVERTURN_BACKUP_KEY",
    "agent.sidecars[0].name=proxy": "image",
}

EXTERNAL = "nats.enabled=false,externalNats.url=nats://broker"
BACKUP = "backup.enabled=true,credentials.from.EVERTURN_BACKUP_KEY.name=key"
MOUNT = "backup.url=file:///b/shop,backup.volumeMounts[0].name=b,backup.volumeMounts[0].mountPath=/b"
BY_THE_TEMPLATES = {
    "backup.url=backups": "must be s3://",
    "backup.url=https://minio.example/backups": "AWS_ENDPOINT",
    "backup.schedule=daily": "such as @daily",
    "backup.env.EVERTURN_BACKUP_KEY=x": "readable in every Job",
    f"{BACKUP},{MOUNT}": "which backup.volumes lacks",
    f"{BACKUP},{MOUNT},backup.volumes[0].name=b,backup.volumes[0].emptyDir.medium=Memory": "is on an emptyDir",
    "image.registry=": "set image.registry",
    "restore=null": "in place of --reuse-values",
    "agent.env.EVERTURN_MODEL=openai-responses/gpt": "needs the credential OPENAI_API_KEY",
    "agent.env.EVERTURN_MODEL=anthropic/claude,credentials.values.OPENAI_API_KEY=x": "needs the credential ANTHROPIC_API_KEY",
    f"{EXTERNAL},tools.egress.restricted=true": "tools could not reach the external broker",
    "credentials.sealingKeys.previous=1": "must differ",
    "credentials.sealingKeys.previous=2,credentials.from.EVERTURN_SECRET_KEY_PREVIOUS.name=x": "give either",
    "backup.enabled=true": "needs backup.url",
    "backup.enabled=true,backup.url=s3://a": "EVERTURN_BACKUP_KEY, which is never generated",
    f"{BACKUP},backup.url=file:///tmp/backups": "is on no volume",
    f"{BACKUP},backup.url=s3://a,defaults.egress.restricted=true": "add a rule for the store",
    "restore.enabled=true": "needs restore.url or backup.url",
    "restore.enabled=true,restore.url=s3://a": "EVERTURN_BACKUP_KEY",
    "restore.enabled=true,upgrade.enabled=true": "exclude each other",
    "nats.systemAccount.enabled=true,credentials.values.EVERTURN_NATS_TOKEN=a/b": "part of a URL",
    "nats.extraConfig=system_account: SYS": "would replace the chart's own `system_account`",
    "nats.tls.enabled=true": "needs nats.tls.secretName",
    "nats.extraConfig=jetstream: enabled": "would replace the chart's own `jetstream`",
    "nats.extraJetStreamConfig=sync_interval: 2m": "would replace the chart's own `sync_interval`",
    f"{WORKER},workers.enabled=false": "needs the gateway and the domain `workers`",
    f"{WORKER},user-a.image.name=a": "beside a domain named user-a",
    f"{WORKER},userWorkers.a.autoscaling.kind=keda": "needs autoscaling.names",
    "credentials.values.OPENAI_KEY=x": "no domain reads the credential OPENAI_KEY",
    "credentials.values.OPENAI_API_KEY=x,credentials.from.OPENAI_API_KEY.name=y": "is in both",
    "credentials.values.OPENAI_API_KEY=x,credentials.existingSecret=y": "put them in that Secret",
    "nats.enabled=false": "set externalNats.url",
    "externalNats.url=nats://broker": "needs nats.enabled=false",
    f"{EXTERNAL},externalNats.files.ca=ca.crt": "needs a secretName",
    f"{EXTERNAL},externalNats.files.secretName=x,externalNats.files.cert=tls.crt": "both cert and key",
    "journal.storageMiB=8193": "which is 8192",
    "journal.shards=65": "may not exceed journal.partitions",
    "search.opensearch.url=http://os,credentials.from.EVERTURN_OPENSEARCH_URL.name=x": "give either search.opensearch.url",
    "search.opensearch.index=mine": "needs search.opensearch.url",
    "search.opensearch.url=http://os,defaults.egress.restricted=true": "add a rule to search.egress.rules",
    "search.embeddings.url=http://models": "both url and model",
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

    def test_an_old_kubernetes_is_refused(self) -> None:
        with self.assertRaisesRegex(Refused, "requires kubeVersion: >=1.30"):
            Release(kubernetes="1.28.9")
        self.assertTrue(Release(kubernetes="1.31.4-eks-2d5f260").objects)

    def test_what_only_looks_like_a_mistake_is_accepted(self) -> None:
        model = "agent.env.EVERTURN_MODEL=openai/gpt"
        for setting in [
            f"{BACKUP},{MOUNT},backup.volumes[0].name=b,backup.volumes[0].persistentVolumeClaim.claimName=b",
            "image.registry=,image.pullPolicy=Never",
            f"{model},agent.env.OPENAI_BASE_URL=http://vllm:8000/v1",
            f"{model},agent.envFrom[0].secretRef.name=models",
            f"{model},credentials.existingSecret=mine",
            "agent.env.EVERTURN_MODEL=declared-by-a-project/llama",
            f"{EXTERNAL},tools.egress.restricted=true,tools.egress.rules[0].ports[0].port=4222",
        ]:
            with self.subTest(setting):
                self.assertTrue(Release(setting).objects)
