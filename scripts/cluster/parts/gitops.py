"""Applies `helm template`, as Argo CD does. The chart then cannot see the cluster."""

import kube
from checks import expect, report, run, wait_for
from installation import CHART, OPTIONAL_DOMAINS, Installation, Values, helm
from load import Api
from vendors import answer_to

RELEASE = "synced"
SECRET = f"{RELEASE}-credentials"
UNUSED_DOMAINS = [*OPTIONAL_DOMAINS, "evals", "scheduler", "search", "workers", "workspace"]
VALUES: Values = {
    "fullnameOverride": RELEASE,
    "nats": {"replicas": 1},
    "gateway": {"replicas": 1},
    **{domain: {"enabled": False} for domain in UNUSED_DOMAINS},
}


def render() -> str:
    return helm("template", RELEASE, str(CHART), "--skip-tests", values=VALUES)


def sync(manifests: str) -> None:
    run("kubectl", "apply", "--filename", "-", stdin=manifests)
    for job in kube.jobs_of("credentials") + kube.jobs_of("note-journal"):
        kube.wait_for_job(job["metadata"]["name"])
    wait_for("every pod to be ready", kube.is_settled)


def sync_twice(_: Installation) -> None:
    first, second = render(), render()
    expect(second, first, "the second render")
    kube.provide_volumes(1)
    sync(first)
    credentials, pods = kube.credentials(SECRET), kube.identities(kube.pods(""))
    # A Job may be run again at any time, as when somebody has cleaned it up.
    run("kubectl", "delete", "jobs", "--all", "--cascade=foreground")
    sync(second)
    address = kube.get("service", f"{RELEASE}-gateway")["spec"]["clusterIP"]
    api = Api(f"http://{address}:7420", credentials["EVERTURN_TOKEN"])
    expect(api.say("chat", "Hello"), answer_to("Hello"), "the reply")
    expect(kube.credentials(SECRET), credentials, "the credentials after the second sync")
    expect(kube.identities(kube.pods("")), pods, "the pods after the second sync")
    report("helm template, applied twice: the renders are identical, and no credential or pod changed")

    run("kubectl", "delete", "--wait=false", "--filename", "-", stdin=second)
    run("kubectl", "delete", "pods,persistentvolumeclaims", "--all", "--now")
    wait_for("the pods to go", kube.is_settled)
