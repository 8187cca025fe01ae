"""The release that the parts of the scenario share, as its operator and its callers handle it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kube
from checks import PATIENCE_SECONDS, expect, report, run, wait_for
from load import Api, Load, Outcome
from vendors import Vendors

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CHART = ROOT / "helm/everturn"
VALUES = HERE / "values.yaml"
RELEASE = "app.kubernetes.io/instance=everturn"
# No part needs these domains.
OPTIONAL_DOMAINS = ["devices", "email", "github", "slack", "telegram"]

Values = dict[str, Any]


def merged(values: Values, change: Values) -> Values:
    """Merges maps as Helm does. `None` takes back an earlier change."""
    result = dict(values)
    for key, value in change.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


def helm(*arguments: str, values: Values, file: Path = VALUES) -> str:
    return run("helm", *arguments, "--values", str(file), "--values", "-", stdin=json.dumps(values))


def install(release: str, values: Values, chart: Path = CHART, file: Path = VALUES) -> None:
    helm(
        "upgrade",
        "--install",
        release,
        str(chart),
        "--wait",
        f"--timeout={PATIENCE_SECONDS}s",
        values=values,
        file=file,
    )
    wait_for("the old pods to go", kube.is_settled)


class Installation:
    def __init__(self, work: Path, is_small: bool) -> None:
        self.work = work
        self.values: Values = {domain: {"enabled": False} for domain in OPTIONAL_DOMAINS if is_small}
        self.vendors = Vendors(os.environ["NODE_IP"])
        self.api = Api("", "")
        self.load = Load(self.api, self.vendors)

    def deploy(self, change: Values | None = None) -> None:
        """Installs or upgrades with all earlier changes and this one, which is forgotten if Helm refuses it."""
        values = merged(self.values, change or {})
        install("everturn", values)
        self.values = values

    def begin(self, change: Values) -> None:
        """Upgrades without waiting, for a change that needs another step before its pods are ready."""
        self.values = merged(self.values, change)
        helm("upgrade", "everturn", str(CHART), values=self.values)

    def connect(self) -> None:
        # A Service that was made again has a new address, and DNS caches may still hold the old one.
        self.api.url = f"http://{kube.get('service', 'everturn-gateway')['spec']['clusterIP']}:7420"
        self.api.token = self.credentials()["EVERTURN_TOKEN"]

    def credentials(self) -> dict[str, str]:
        return kube.credentials("everturn-credentials")

    def command(self, *arguments: str, **settings: str) -> str:
        """Runs `everturn` outside the cluster, with the root token."""
        env = {"EVERTURN_URL": self.api.url, "EVERTURN_TOKEN": self.api.token, **settings}
        return run(str(self.work / "everturn"), *arguments, env=env)

    def under_load(self, what: str, action: Callable[[], None]) -> Outcome:
        outcome = self.load.during(action)
        report(
            f"{what}: {outcome.turns} turns, none failed, the longest {outcome.longest_seconds:.1f} s; "
            f"{outcome.repeated_calls} model calls and {len(outcome.errors)} requests repeated"
        )
        return outcome

    def unnoticed(self, what: str, action: Callable[[], None]) -> None:
        outcome = self.under_load(what, action)
        expect(outcome.repeated_calls, 0, "repeated model calls")
        expect(outcome.errors, [], "failed requests")
