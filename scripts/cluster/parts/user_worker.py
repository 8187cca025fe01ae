"""Runs an agent that is written as code, in a pod of `userWorkers`."""

import kube
from checks import expect, report, succeeds, wait_for
from installation import Installation

PROGRAM = """
import socket
import everturn

app = everturn.App()

@app.agent
async def locator(turn: everturn.Turn) -> str:
    return await turn.step("look", socket.gethostname)

app.run()
"""


def run_an_agent(site: Installation) -> None:
    token = site.api.call("POST", "/tokens", {"scope": "work"})["token"]
    kube.create_secret("billing-token", {"EVERTURN_TOKEN": token})
    worker = {
        "image": {"repository": "python-with-sdk", "tag": "1"},
        "command": ["/usr/bin/python3", "-c", PROGRAM],
        "env": {"PYTHONPATH": "/packages"},
        "token": {"name": "billing-token"},
        "replicas": 1,
    }
    site.deploy({"userWorkers": {"billing": worker}})
    wait_for("the worker to declare its agent", lambda: succeeds(lambda: site.api.call("GET", "/agents/locator")))
    [pod] = kube.pods_of("user-billing")
    expect(site.api.say("location", "Where are you?", agent="locator"), pod["metadata"]["name"], "the reply")
    site.deploy({"userWorkers": None})
    report("a pod of userWorkers declared an agent in Python, and answered its turn")
