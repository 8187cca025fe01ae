"""Installs a second release, which uses the first one's brokers as external ones."""

import os
from functools import partial
from pathlib import Path

from checks import expect_failure, report, run
from installation import OPTIONAL_DOMAINS, Installation, Values, install


def install_a_guest(site: Installation) -> None:
    broker: Values = {"url": "nats://everturn-nats-0:4222"}
    if tls := site.values.get("nats", {}).get("tls"):
        broker = {"url": "tls://everturn-nats-0:4222", "files": {"secretName": tls["secretName"], "ca": "ca.crt"}}
    values = {
        "nats": {"enabled": False},
        "externalNats": broker,
        "journal": {"namespace": "guest", "storageMiB": 64},
        "credentials": {"existingSecret": "everturn-credentials"},
        "image": {"tag": "before", "pullPolicy": "Never"},
        "defaults": {"replicas": 1},
        **{domain: {"enabled": False} for domain in OPTIONAL_DOMAINS},
    }
    install("guest", values, file=Path(os.devnull))
    run("helm", "test", "guest")
    install("guest", values | {"agent": {"env": {"EVERTURN_MODEL": "anthropic/without-a-key"}}}, file=Path(os.devnull))
    expect_failure(partial(run, "helm", "test", "guest", "--logs"), "ANTHROPIC_API_KEY")
    report("a release with an external broker and an existing Secret passes helm test, and fails it with no model key")
