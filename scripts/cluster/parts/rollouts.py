"""Changes the release with Helm, mostly while callers talk to it."""

from functools import partial

import kube
from checks import expect, expect_failure, report, run, wait_for
from installation import Installation
from kube import identities, pods_of


def scale(site: Installation) -> None:
    def owners() -> int:
        [agent] = [domain for domain in site.api.call("GET", "/v1/fleet")["domains"] if domain["name"] == "agent"]
        return len({partition["owner"] for partition in agent["partitions"]})

    def scale_to(replicas: int) -> None:
        site.deploy({"agent": {"replicas": replicas}})
        wait_for(f"{replicas} agents to own the partitions", lambda: owners() == replicas)

    others = "app.kubernetes.io/component!=agent"
    before = identities(kube.pods(others))
    site.unnoticed("agent 1 to 3", lambda: scale_to(3))
    site.unnoticed("agent 3 to 1", lambda: scale_to(1))
    expect(identities(kube.pods(others)), before, "the other pods")


def roll_out(site: Installation) -> None:
    domains, brokers, credentials = identities(kube.domain_pods()), identities(pods_of("nats")), site.credentials()
    site.unnoticed("upgrade of every domain", lambda: site.deploy({"image": {"tag": "after"}}))
    expect(identities(kube.domain_pods()) & domains, set(), "pods that were not upgraded")
    expect(identities(pods_of("nats")), brokers, "the brokers")
    site.under_load("upgrade of the brokers", lambda: site.deploy({"nats": {"image": {"tag": "after"}}}))
    expect(identities(pods_of("nats")) & brokers, set(), "brokers that were not upgraded")
    expect(site.credentials(), credentials, "the credentials")
    expect_failure(partial(site.deploy, {"nats": {"replicas": 1}}), "must stay 3")
    report("an upgrade that would lose the journal's copies is refused")


def reinstall(site: Installation) -> None:
    credentials = site.credentials()
    run("helm", "uninstall", "everturn", "--wait")
    wait_for("the pods to go", kube.is_settled)
    site.deploy()
    expect(site.credentials(), credentials, "the credentials")
    site.connect()
    report("uninstalled, and installed again on the same volumes and credentials")
