"""Upgrades from the released chart and images, by the steps in docs/operations/upgrading.md."""

import subprocess

import kube
from checks import expect, expect_text, report
from installation import HERE, Installation, install


def install_the_released_chart(site: Installation) -> None:
    install("everturn", site.values, chart=site.work / "released/helm/everturn", file=HERE / "released.yaml")


def back_up_through_a_forwarded_port(site: Installation) -> None:
    file, token = str(site.work / "before-upgrade.backup"), site.credentials()["EVERTURN_NATS_TOKEN"]
    command = ["kubectl", "port-forward", "service/everturn-nats-0", "4222"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forwarding:
        try:
            expect_text(forwarding.stdout.readline() if forwarding.stdout else "", "Forwarding", "kubectl's first line")
            site.command("backup", file, EVERTURN_NATS_URL="nats://127.0.0.1:4222", EVERTURN_NATS_TOKEN=token)
        finally:
            forwarding.terminate()
    site.command("restore", "--check", file)


def upgrade(site: Installation) -> None:
    site.under_load("the released version", lambda: None)
    credentials = site.credentials()
    back_up_through_a_forwarded_port(site)
    site.begin({"upgrade": {"enabled": True}})
    [job] = kube.jobs_of("upgrade")
    kube.wait_for_job(job["metadata"]["name"])
    site.deploy({"upgrade": None})
    expect(site.credentials(), credentials, "the credentials")
    expect(len(site.api.list("/approvals?status=pending")), 1, "the pending approvals")
    report(f"upgraded to the new storage format, with {site.load.expect_all_stored()} turns and the pending approval")
