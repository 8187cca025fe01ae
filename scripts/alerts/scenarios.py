"""Each scenario causes a disaster, waits for its alert, does what the runbook says, and waits for the alert to end."""

import shutil
import signal
from collections.abc import Callable

from harness.checks import require, require_text, until
from harness.fakes import SECRET
from harness.site import Process, Site, free_port, stop, wait_until_ready

from .prometheus import Prometheus

CLUSTER_CONFIG = """
server_name: broker{number}
listen: "127.0.0.1:{port}"
jetstream {{ store_dir: "{store}", sync_interval: always, max_file_store: 4GB, max_memory_store: 1GB }}
cluster {{ name: everturn, listen: "127.0.0.1:{route}", routes: [{routes}] }}
"""


class Installation:
    """A gateway and the domains that a turn needs, on the site's broker."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.start()
        self.prometheus = Prometheus(site, self.services)

    def start(self) -> None:
        gateway, self.api = self.site.start_gateway("new")
        self.site.settings["EVERTURN_URL"] = self.api.url
        self.services = [gateway, *self.site.start_workers("new", self.api, ["agent", "projects"])]
        wait_until_ready(self.services)

    def restart(self) -> None:
        stop(self.services)
        self.start()
        self.prometheus.scrape(self.services)

    def ask(self) -> str:
        """Sends a message, and returns its turn's status, or else the request's."""
        status, turn = self.api.send("POST", "conversations/chat/messages?wait=true", {"text": "#hello"})
        return str(turn["status"] if status < 300 else status)

    def require_well(self) -> None:
        until("a turn to succeed", lambda: self.ask() == "succeeded")
        self.site.verify("new")


class Cluster:
    """Three brokers."""

    def __init__(self, site: Site) -> None:
        self.site = site
        ports, routes = [free_port() for _ in range(3)], [free_port() for _ in range(3)]
        urls = ", ".join(f'"nats://127.0.0.1:{route}"' for route in routes)
        for number, (port, route) in enumerate(zip(ports, routes, strict=True)):
            store = site.folder / f"broker{number}"
            config = CLUSTER_CONFIG.format(number=number, port=port, store=store, route=route, routes=urls)
            store.with_suffix(".conf").write_text(config)
        self.brokers = [self.start(number) for number in range(3)]
        site.settings["EVERTURN_NATS_URL"] = ",".join(f"nats://127.0.0.1:{port}" for port in ports)

    def start(self, number: int) -> Process:
        return self.site.start("nats", "--config", str(self.site.folder / f"broker{number}.conf"))


def gateway_down(site: Site) -> None:
    """Every gateway is down."""
    site.start_broker("broker")
    installation, alert = Installation(site), "EverturnGatewayDown"
    installation.prometheus.require_quiet(alert)
    stop(installation.services[:1])
    installation.prometheus.wait_for(alert, "firing")
    installation.restart()
    installation.prometheus.wait_for(alert, "inactive")
    installation.require_well()


def requests_failing(site: Site) -> None:
    """The brokers have no quorum, so every request gets 5xx."""
    cluster = Cluster(site)
    installation, alert = Installation(site), "EverturnRequestsFailing"
    installation.require_well()
    installation.prometheus.require_quiet(alert)
    stop(cluster.brokers[1:])
    installation.prometheus.wait_for(alert, "firing", installation.ask)
    require_text("what `doctor` says", site.fails("new", "doctor"), "broker")
    for number in (1, 2):
        cluster.start(number)
    installation.prometheus.wait_for(alert, "inactive", installation.ask)
    installation.require_well()


def model_calls_failing(site: Site) -> None:
    """The provider refuses the key."""
    site.start_broker("broker")
    installation, alert = Installation(site), "EverturnModelCallsFailing"
    installation.require_well()
    installation.prometheus.require_quiet(alert)
    site.fakes.refuses_the_key = True
    installation.prometheus.wait_for(alert, "firing", installation.ask)
    lines = [line for line in installation.services[1].output().splitlines() if "a model call failed" in line]
    require_text("the agent's log", "".join(lines[:1]), "401")
    site.fakes.refuses_the_key = False
    installation.prometheus.wait_for(alert, "inactive", installation.ask)


def broker_down(site: Site) -> None:
    """One of three brokers dies, and loses its volume."""
    cluster = Cluster(site)
    installation, alert = Installation(site), "EverturnBrokerDown"
    installation.require_well()
    installation.prometheus.require_quiet(alert)
    stop(cluster.brokers[:1])
    shutil.rmtree(site.folder / "broker0")
    installation.prometheus.wait_for(alert, "firing")
    cluster.start(0)
    installation.prometheus.wait_for(alert, "inactive")
    installation.require_well()


def backup_old(site: Site) -> None:
    """No backup has been made."""
    site.start_broker("broker")
    installation, alert = Installation(site), "EverturnBackupOld"
    installation.prometheus.wait_for(alert, "firing")
    site.succeeds("new", "backup", str(site.folder / "backup"))
    installation.prometheus.wait_for(alert, "inactive")


def secrets_unreadable(site: Site) -> None:
    """The services are started without the sealing key."""
    site.start_broker("broker")
    installation, alert = Installation(site), "EverturnSecretsUnreadable"
    installation.api.call("PUT", "secrets/bank", {"value": SECRET, "origins": [site.fakes.url]})
    installation.prometheus.require_quiet(alert)
    key = site.settings.pop("EVERTURN_SECRET_KEY")
    installation.restart()
    installation.prometheus.wait_for(alert, "firing")
    require_text("what `doctor` says", site.fails("new", "doctor"), "EVERTURN_SECRET_KEY")
    site.settings["EVERTURN_SECRET_KEY"] = key
    installation.restart()
    installation.prometheus.wait_for(alert, "inactive")


def data_lost(site: Site) -> None:
    """The only broker loses its volume, and the installation is restored."""
    broker = site.start_broker("broker")
    installation, backup = Installation(site), str(site.folder / "backup")
    prometheus = installation.prometheus
    installation.require_well()
    site.succeeds("new", "backup", backup)
    site.succeeds("new", "erasures", "export", record := str(site.folder / "erasures"))
    for alert in ("EverturnJournalDamaged", "EverturnTokensHeld"):
        prometheus.require_quiet(alert)

    stop([broker])
    shutil.rmtree(site.folder / "broker")
    site.start("nats", "--config", str(site.folder / "broker.conf"))
    prometheus.wait_for("EverturnJournalDamaged", "firing")
    for command in ("doctor", "verify"):
        site.fails("new", command)

    stop(installation.services, signal.SIGTERM)
    site.start_broker("new-broker")
    site.succeeds("new", "restore", backup)
    site.succeeds("new", "erasures", "apply", record)
    installation.restart()
    prometheus.wait_for("EverturnJournalDamaged", "inactive")
    require("the restored turns", len(installation.api.items("conversations/chat/turns")), 1)
    prometheus.wait_for("EverturnTokensHeld", "firing")
    site.succeeds("new", "tokens", "resume")
    prometheus.wait_for("EverturnTokensHeld", "inactive")
    installation.require_well()


SCENARIOS: dict[str, Callable[[Site], None]] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        gateway_down,
        requests_failing,
        model_calls_failing,
        broker_down,
        backup_old,
        secrets_unreadable,
        data_lost,
    )
}
