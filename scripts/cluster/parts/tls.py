"""Switches on TLS to and between the running brokers, by the steps in the manual."""

import tempfile
from pathlib import Path

import kube
from checks import expect, report, run, wait_for
from installation import RELEASE, Installation

SECRET = "everturn-nats-tls"


def make_certificate(folder: Path) -> dict[str, str]:
    """Returns the files of a Secret such as cert-manager makes."""
    files = {name: str(folder / name) for name in ["ca.crt", "ca.key", "tls.crt", "tls.key"]}
    names = ",".join(f"DNS:everturn-nats-{index}" for index in range(kube.BROKERS))
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    run(*new, "-subj", "/CN=authority", "-keyout", files["ca.key"], "-out", files["ca.crt"])
    extensions = [f"subjectAltName={names}", "extendedKeyUsage=serverAuth,clientAuth", "basicConstraints=CA:FALSE"]
    signed = [
        "-CA",
        files["ca.crt"],
        "-CAkey",
        files["ca.key"],
        *(word for each in extensions for word in ["-addext", each]),
    ]
    run(*new, *signed, "-subj", "/CN=brokers", "-keyout", files["tls.key"], "-out", files["tls.crt"])
    return {name: Path(path).read_text() for name, path in files.items() if name != "ca.key"}


def switch_on(site: Installation) -> None:
    with tempfile.TemporaryDirectory() as folder:
        kube.create_secret(SECRET, make_certificate(Path(folder)))
    site.begin({"nats": {"tls": {"enabled": True, "secretName": SECRET}}})
    run("kubectl", "delete", "pod", "--selector", f"{RELEASE},app.kubernetes.io/component=nats")
    run("kubectl", "rollout", "status", "deployment")
    wait_for("every pod to be ready", kube.is_settled)
    site.unnoticed("the brokers with TLS", lambda: None)
    clients = 0
    for broker in kube.pods_of("nats"):
        settings = kube.monitor(broker, "varz")
        expect((settings.get("tls_required"), settings["cluster"].get("tls_required")), (True, True), "TLS is required")
        expect(settings["remotes"], kube.BROKERS - 1, "a broker's peers")
        connections = kube.monitor(broker, "connz")["connections"]
        expect([each for each in connections if "tls_version" not in each], [], "connections in the clear")
        clients += len(connections)
    report(f"the brokers require TLS of each other, and all {clients} clients use it")
