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


def variables(container: Any) -> dict[str, Any]:
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


class Release:
    def __init__(
        self,
        *settings: str,
        values: str | None = None,
        name: str = "everturn",
        is_upgrade: bool = False,
        kubernetes: str = "1.30.0",
    ) -> None:
        options = [f"--values={HERE / file}" for file in ["registry.yaml", values] if file]
        options += [f"--set={setting}" for setting in settings]
        options += [f"--is-upgrade={is_upgrade}", f"--kube-version={kubernetes}"]
        self.text = run("helm", "template", name, CHART, "--namespace=agents", *options)
        self.objects = parse(self.text)

    def all(self, kind: str) -> dict[str, Any]:
        named = {each["metadata"]["name"]: each for each in self.objects if each["kind"] == kind}
        return {name.removeprefix("everturn-"): each for name, each in named.items()}

    def spec(self, kind: str, name: str) -> Any:
        return self.all(kind)[name]["spec"]

    def pods(self) -> dict[str, Any]:
        workloads = self.all("Deployment") | self.all("StatefulSet")
        return {name: each["spec"]["template"] for name, each in workloads.items()} | self.all("Pod")

    def job(self, component: str) -> Any:
        [job] = [job for name, job in self.all("Job").items() if name.rpartition("-")[0] == component]
        return job

    def job_pods(self) -> dict[str, Any]:
        jobs = {name.rpartition("-")[0]: job for name, job in self.all("Job").items()}
        jobs |= {name: cron["spec"]["jobTemplate"] for name, cron in self.all("CronJob").items()}
        return {name: job["spec"]["template"] for name, job in jobs.items()}

    def container(self, name: str) -> Any:
        return self.pods()[name]["spec"]["containers"][0]

    def env(self, name: str) -> dict[str, Any]:
        return variables(self.container(name))

    def readers(self, variable: str) -> set[str]:
        return {name for name in self.pods() if variable in self.env(name)}

    def selected(self, labels: dict[str, str]) -> set[str]:
        return {name for name, pod in self.pods().items() if labels.items() <= pod["metadata"]["labels"].items()}
