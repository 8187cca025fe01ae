"""What a scenario stands on: a project of its own in a real `everturn dev`, and the workers that it starts."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx

HERE = Path(__file__).resolve().parent
# A third SDK joins the suite with a line here.
WORKERS = {
    "python": [sys.executable, str(HERE / "workers/python_worker.py")],
    "typescript": ["node", str(HERE / "workers/typescript_worker.mjs")],
}
PATIENCE_SECONDS = 60
LEASE_SECONDS = 10

T = TypeVar("T")
Order = dict[str, Any]


def until(condition: Callable[[], T | None], what: str) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def environment(**settings: str) -> dict[str, str]:
    """Returns this process's environment, without the settings that would point at another installation."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("EVERTURN_")}
    broker = {name: os.environ[name] for name in ["EVERTURN_NATS_SERVER"] if name in os.environ}
    return kept | broker | settings


@contextmanager
def dev(folder: Path) -> Iterator[httpx.Client]:
    """Runs `everturn dev`, and yields a client that has its root token."""
    program = os.environ.get("EVERTURN_BIN") or shutil.which("everturn")
    assert program, "set EVERTURN_BIN to the program `everturn`, or put it on the PATH"
    command = [program, "dev", "--data-dir", str(folder), "--listen", "127.0.0.1:0"]
    log, address = folder / "log", folder / "url"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment(XDG_DATA_HOME=str(folder)), stdout=output, stderr=output)
    try:
        until(lambda: address.exists() or process.poll() is not None, "everturn dev")
        assert process.poll() is None, log.read_text()
        headers = {"Authorization": f"Bearer {(folder / 'token').read_text()}"}
        with httpx.Client(base_url=address.read_text(), headers=headers, timeout=PATIENCE_SECONDS) as client:
            until(lambda: client.get("/readyz").is_success, "the gateway")
            yield client
    finally:
        process.terminate()
        process.wait()


class Worker:
    def __init__(self, command: list[str], settings: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=environment(**settings), stdout=output, stderr=output)
        self.pid = self.process.pid

    def send(self, number: signal.Signals) -> None:
        self.process.send_signal(number)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def exit_code(self) -> int:
        return self.process.wait(PATIENCE_SECONDS)


class World:
    """One scenario's project, with one conversation in it."""

    def __init__(self, sdk: str, root: httpx.Client, folder: Path) -> None:
        self.sdk, self.root, self.folder = sdk, root, folder
        self.project = f"p{uuid.uuid4().hex[:12]}"
        self.gateway = str(root.base_url).rstrip("/")
        self.workers: list[Worker] = []
        self.cleanup = ExitStack()
        (folder / "effects").touch()
        self.api("PUT", "", {})
        self.token = self.api("POST", "/tokens", {"scope": "work"})["token"]

    def api(self, method: str, path: str, body: object = None) -> Any:
        """Repeats a request that gets 503, as a client must, since a busy broker can miss the gateway's deadline."""
        url, headers = f"/v1/projects/{self.project}{path}", {"Idempotency-Key": uuid.uuid4().hex}

        def answer() -> httpx.Response | None:
            response = self.root.request(method, url, json=body, headers=headers)
            return None if response.status_code == 503 else response

        response = until(answer, f"an answer to {method} {path} other than 503")
        assert response.is_success, f"{method} {path}: {response.text}"
        return response.json() if response.content else None

    def upload(self, path: str, text: str) -> None:
        self.root.put(f"/v1/projects/{self.project}/folders/{path}", content=text).raise_for_status()

    def launch(self, variant: str = "first", build: str = "1", url: str = "", slots: int = 8) -> Worker:
        settings = {
            "EVERTURN_URL": url or self.gateway,
            "EVERTURN_TOKEN": self.token,
            "EVERTURN_PROJECT": self.project,
            "EVERTURN_BUILD": build,
            "SCENARIO_FOLDER": str(self.folder),
            "SCENARIO_VARIANT": variant,
            "SCENARIO_SLOTS": str(slots),
        }
        worker = Worker(WORKERS[self.sdk], settings, self.folder / f"worker-{len(self.workers)}.log")
        self.workers.append(worker)
        self.cleanup.callback(worker.kill)
        return worker

    def start(self, variant: str = "first", build: str = "1", url: str = "", slots: int = 8) -> Worker:
        """Launches a worker, and returns once it is claiming work."""
        known = {listed["id"] for listed in self.roster()}
        worker = self.launch(variant, build, url, slots)
        until(lambda: worker.process.poll() is not None or {it["id"] for it in self.roster()} - known, "a worker")
        assert worker.process.poll() is None, "the worker has exited"
        return worker

    def roster(self) -> Any:
        return self.api("GET", "/workers")["workers"]

    def run(self, *orders: Order, conversation: str = "c", agent: str = "script", **message: object) -> "Turn":
        """Has an agent follow some orders."""
        return self.send(json.dumps(orders), conversation, agent=agent, **message)

    def call(self, tool: str, conversation: str = "c", **arguments: object) -> "Turn":
        """Has a declared agent's model call a tool, for the user ann."""
        self.api("PUT", "/agents/declared", {"tools": ["act", "look", "export"]})
        return self.send(
            f"call {tool} {json.dumps(arguments)}", conversation, agent="declared", principal={"user": "ann"}
        )

    def send(self, text: str, conversation: str, **message: object) -> "Turn":
        path = f"/conversations/{conversation}"
        return Turn(self, path, self.api("POST", f"{path}/messages", {"text": text, **message})["id"])

    def effects(self, name: str) -> list[dict[str, Any]]:
        whole_lines = (self.folder / "effects").read_text().split("\n")[:-1]
        return [effect for effect in map(json.loads, whole_lines) if effect["name"] == name]

    def counts(self, *names: str) -> list[int]:
        return [len(self.effects(name)) for name in names]

    def reached(self, name: str, times: int = 1) -> dict[str, Any]:
        return until(lambda: self.effects(name)[times - 1 :], f"the effect {name}")[0]

    def open(self, name: str) -> None:
        """Lets the steps of this name that hold or block go on."""
        (self.folder / f"open-{name}").touch()

    def parked(self) -> None:
        """Returns once no worker holds a lease, so that whatever goes on afterwards is a replay."""
        until(lambda: not any(listed["running"] for listed in self.roster()), "an idle worker")

    def decide(self, verdict: str, **more: object) -> Any:
        approval = until(lambda: self.api("GET", "/approvals?status=pending")["items"], "an approval")[0]
        return self.api("POST", f"/approvals/{approval['id']}", {"verdict": verdict, **more})

    def report(self) -> str:
        logs = [self.folder / "effects", *(worker.log for worker in self.workers)]
        return "\n".join(f"--- {log}\n{log.read_text()[-4000:]}" for log in logs)


class Turn:
    def __init__(self, world: World, conversation: str, id: str) -> None:
        self.world, self.conversation, self.id = world, conversation, id
        self.path = f"{conversation}/turns/{id}"

    def read(self) -> Any:
        return self.world.api("GET", self.path)

    def events(self) -> Iterator[tuple[str, Any]]:
        deadline, name = time.monotonic() + PATIENCE_SECONDS, ""
        with self.world.root.stream("GET", f"/v1/projects/{self.world.project}{self.path}/stream") as response:
            for line in response.raise_for_status().iter_lines():
                assert time.monotonic() < deadline, f"the turn has not ended: {self.read()}"
                if line.startswith("event: "):
                    name = line.removeprefix("event: ")
                elif line.startswith("data: "):
                    yield name, json.loads(line.removeprefix("data: "))

    def ended(self, status: str = "succeeded") -> Any:
        *_, (name, turn) = self.events()
        assert (name, turn["status"]) == ("done", status), turn
        return turn

    def results(self) -> Any:
        return self.ended()["output"]

    def waiting(self, kind: str) -> Any:
        return until(lambda: [it for it in self.read().get("waiting_for", []) if it["kind"] == kind], f"a {kind} wait")[
            0
        ]

    def calls(self) -> Any:
        return self.world.api("GET", f"{self.conversation}/calls?turn={self.id}")["items"]

    def call_with(self, status: str) -> Any:
        return until(lambda: [call for call in self.calls() if call["status"] == status], f"a call that is {status}")[0]

    def cancel(self) -> None:
        self.world.api("POST", f"{self.path}/cancel")

    def signal(self, name: str, data: object = None) -> None:
        self.world.api("POST", f"{self.conversation}/signals", {"name": name, "data": data})
