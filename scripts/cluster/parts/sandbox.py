"""Runs a command in a sandbox, with the values that it reads from the manual."""

import json
import re

import kube
from checks import expect, report, run
from installation import ROOT, Installation, Values
from vendors import answer_to, request_for

# Each line of its output shows one thing that the manual promises.
COMMAND = """python3 -c '
import os, socket
print("interfaces:", [name for _, name in socket.if_nameindex()])
print("credentials:", [name for name in os.environ if name.startswith("EVERTURN")])
print("sees the worker:", os.path.exists("/usr/local/bin/everturn-workspace"))
print(6 * 7, file=open("answer.txt", "w"))
'"""
OUTPUT = "interfaces: ['lo']\ncredentials: []\nsees the worker: False\n"


def documented_values() -> Values:
    section = (ROOT / "docs/guides/sandboxes.md").read_text().partition("## On Kubernetes")[2]
    [block] = re.findall(r"```yaml\n(.*?)```", section, re.DOTALL)
    return dict(json.loads(run("yq", "--output-format", "json", stdin=block)))


def run_a_command(site: Installation) -> None:
    values = documented_values()
    image = values["workspace"]["image"]
    run(
        *kube.CTR, "images", "tag", "docker.io/library/workspace-with-python:1", f"{image['repository']}:{image['tag']}"
    )
    kube.enforce_pod_security("privileged")
    site.deploy(values)
    site.api.call("PUT", "/agents/analyst", {"tools": ["files", "exec"]})
    reply = site.api.say("analysis", request_for("exec", command=COMMAND), agent="analyst")
    result = json.loads(reply.removeprefix(answer_to("")))
    expect((result.get("exit_code"), result.get("output")), (0, OUTPUT), f"the result {result}")
    expect(site.command("files", "get", "answer.txt", "--conversation", "analysis"), "42\n", "the saved file")
    site.deploy({"workspace": None})
    kube.enforce_pod_security("restricted")
    report("with the documented values, Python ran in a sandbox that had no network, and its file was saved")
