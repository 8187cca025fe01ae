"""A real Prometheus that scrapes a site's services, with the rules that the chart ships."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from harness.checks import require, until
from harness.site import Process, Site, free_port, http

RULES = Path(__file__).resolve().parents[2] / "helm/everturn/files/alerts.yaml"
# The slowest rule that is tried waits five minutes, and the longest window is five more.
PATIENCE_SECONDS = 900


class Prometheus:
    def __init__(self, site: Site, services: list[Process]) -> None:
        self.targets, config = site.folder / "targets.json", site.folder / "prometheus.json"
        self.scrape(services)
        discovery = {"files": [str(self.targets)], "refresh_interval": "5s"}
        settings = {
            "global": {"scrape_interval": "5s", "evaluation_interval": "5s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "everturn", "file_sd_configs": [discovery]}],
        }
        config.write_text(json.dumps(settings))
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}/api/v1"
        storage = f"--storage.tsdb.path={site.folder / 'prometheus'}"
        site.start("prometheus", f"--config.file={config}", f"--web.listen-address={address}", storage)
        until("the first scrapes", lambda: len(self.query("up==1")) == len(services))

    def scrape(self, services: list[Process]) -> None:
        """Replaces the targets, as a cluster does when pods are replaced."""
        self.targets.write_text(json.dumps([{"targets": [each.ops_url.removeprefix("http://") for each in services]}]))

    def query(self, expression: str) -> list[object]:
        status, answer = http("GET", f"{self.url}/query?query={expression}")
        return list(answer["data"]["result"]) if status == 200 else []

    def state(self, alert: str) -> str:
        """Returns `firing`, `pending` or `inactive`, or `unknown` until the rule has been evaluated."""
        [group] = http("GET", f"{self.url}/rules")[1]["data"]["groups"]
        [rule] = [rule for rule in group["rules"] if rule["name"] == alert]
        return str(rule["state"]) if rule["health"] == "ok" else "unknown"

    def wait_for(self, alert: str, state: str, meanwhile: Callable[[], object] = lambda: None) -> None:
        def has_come() -> bool:
            meanwhile()
            time.sleep(2)
            return self.state(alert) == state

        began = time.monotonic()
        until(f"{alert} to be {state}", has_come, PATIENCE_SECONDS)
        print(f"  {alert} was {state} after {time.monotonic() - began:.0f} s", flush=True)

    def require_quiet(self, alert: str) -> None:
        """Shows that the alert does not fire, and is not about to, while all is well."""
        until(f"{alert} to be quiet", lambda: self.state(alert) == "inactive")
        require("the alerts that fire", self.query("ALERTS{alertstate='firing'}"), [])
