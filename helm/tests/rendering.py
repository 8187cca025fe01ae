"""Renders the chart, and finds things in what it made."""

import json
import subprocess
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CHART = HERE.parent / "everturn"


class Refused(Exception):
    pass


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def parse(yaml: str) -> list[Any]:
    lines = run("yq", "--output-format=json", "--indent=0", stdin=yaml).splitlines()
    return [document for document in map(json.loads, lines) if document]


class Release:
    def __init__(self, *settings: str, values: str | None = None, name: str = "everturn") -> None:
        options = [f"--set={setting}" for setting in settings]
        if values:
            options.append(f"--values={HERE / values}")
        self.objects = parse(run("helm", "template", name, CHART, "--namespace=agents", *options))

    def all(self, kind: str) -> dict[str, Any]:
        named = {each["metadata"]["name"]: each for each in self.objects if each["kind"] == kind}
        return {name.removeprefix("everturn-"): each for name, each in named.items()}

    def spec(self, kind: str, name: str) -> Any:
        return self.all(kind)[name]["spec"]

    def pods(self) -> dict[str, Any]:
        workloads = self.all("Deployment") | self.all("StatefulSet")
        return {name: each["spec"]["template"] for name, each in workloads.items()} | self.all("Pod")

    def container(self, name: str) -> Any:
        [container] = self.pods()[name]["spec"]["containers"]
        return container

    def env(self, name: str) -> dict[str, Any]:
        return {each["name"]: each.get("value", each.get("valueFrom")) for each in self.container(name)["env"]}

    def readers(self, variable: str) -> set[str]:
        return {name for name in self.pods() if variable in self.env(name)}

    def selected(self, labels: dict[str, str]) -> set[str]:
        return {name for name, pod in self.pods().items() if labels.items() <= pod["metadata"]["labels"].items()}
