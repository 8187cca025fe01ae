"""Runs brokers and the programs of either release on 127.0.0.1, and calls their API."""

import base64
import json
import os
import signal
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .checks import DEADLINE_SECONDS, Failure, require, require_text, until
from .fakes import Fakes

TOKEN = "the-token-of-the-check"
WORKERS = ["agent", "projects", "tools", "scheduler"]
BROKER_CONFIG = """
listen: "127.0.0.1:{port}"
jetstream {{ store_dir: "{store}", sync_interval: always, max_file_store: 4GB, max_memory_store: 1GB }}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def http(method: str, url: str, body: object = None) -> tuple[int, Any]:
    """Returns the status and the body. The status is 0 if nothing listens."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(urllib.request.Request(url, data, headers, method=method), timeout=DEADLINE_SECONDS)
    except urllib.error.HTTPError as problem:
        response = problem
    except urllib.error.URLError as error:
        return 0, str(error)
    with response:
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.headers.get("Content-Type", "") else text


@dataclass(frozen=True)
class Api:
    url: str

    def send(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """A path that does not begin with a slash is one of the default project."""
        return http(method, self.url + (path if path.startswith("/") else f"/v1/projects/default/{path}"), body)

    def call(self, method: str, path: str, body: object = None) -> Any:
        status, answer = self.send(method, path, body)
        if not 200 <= status < 300:
            raise Failure(f"{method} {path} got {status}: {answer}")
        return answer

    def items(self, path: str) -> list[Any]:
        page = self.call("GET", path)
        items = list(page["items"])
        while page["next"]:
            page = self.call("GET", f"{path}{'&' if '?' in path else '?'}cursor={page['next']}")
            items += page["items"]
        return items


@dataclass(frozen=True)
class Process:
    child: "subprocess.Popen[bytes]"
    log: Path
    ops_url: str

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def has_ended(self) -> bool:
        return self.child.poll() is not None

    def wait(self) -> int:
        until(f"{self.log.stem} to end", self.has_ended)
        return self.child.returncode

    def is_ready(self) -> bool:
        if self.has_ended():
            raise Failure(f"{self.log.stem} has ended: {self.output()}")
        return http("GET", f"{self.ops_url}/readyz")[0] == 200


def send_signal(processes: list[Process], number: signal.Signals) -> None:
    for process in processes:
        process.child.send_signal(number)


def stop(processes: list[Process], number: signal.Signals = signal.SIGKILL) -> None:
    send_signal(processes, number)
    for process in processes:
        code = process.wait()
        if number == signal.SIGTERM:
            require(f"the exit code of {process.log.stem}", code, 0)


def wait_until_ready(processes: list[Process]) -> None:
    for process in processes:
        until(f"{process.log.stem} to be ready", process.is_ready)


class Site:
    """Holds one scenario's folder, fakes and processes. Services use the broker that was started last."""

    def __init__(self, folder: Path, programs: dict[str, Path]) -> None:
        self.folder, self.programs = folder, programs
        self.processes: list[Process] = []
        self.fakes = Fakes()
        threading.Thread(target=self.fakes.serve_forever, daemon=True).start()
        # None of the caller's settings is passed on, so that no real model or broker is reached.
        self.settings = {
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
            "EVERTURN_NATS_SERVER": str(programs["nats"]),
            "EVERTURN_TOKEN": TOKEN,
            "EVERTURN_SECRET_KEY": base64.b64encode(os.urandom(32)).decode(),
            "EVERTURN_STORAGE_MIB": "512",
            "EVERTURN_DRAIN_SECONDS": "2",
            "EVERTURN_MODEL": "openai/fake",
            "OPENAI_BASE_URL": f"{self.fakes.url}/v1",
        }

    @property
    def broker_url(self) -> str:
        return self.settings["EVERTURN_NATS_URL"]

    def close(self) -> None:
        stop(self.processes)
        self.fakes.released.set()
        self.fakes.shutdown()
        self.fakes.server_close()

    def start(self, program: str, *arguments: str, **settings: str) -> Process:
        """Starts one of the programs by its name, such as `old`, `new` or `nats`."""
        name = "-".join([program, *(word for word in arguments[:2] if word.isalpha())])
        log, ops = self.folder / f"{len(self.processes):03}-{name}.log", f"127.0.0.1:{free_port()}"
        environment = self.settings | {"EVERTURN_OPS_LISTEN": ops} | settings
        with log.open("w") as file:
            command = [str(self.programs[program]), *arguments]
            child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        self.processes.append(Process(child, log, f"http://{ops}"))
        return self.processes[-1]

    def succeeds(self, release: str, *arguments: str, **settings: str) -> str:
        process = self.start(release, *arguments, **settings)
        if process.wait() != 0:
            raise Failure(f"{process.log.stem} failed: {process.output()}")
        return process.output()

    def fails(self, release: str, *arguments: str, **settings: str) -> str:
        process = self.start(release, *arguments, **settings)
        require(f"the exit code of {process.log.stem}, which said {process.output()!r}", process.wait(), 1)
        return process.output()

    def verify(self, release: str) -> None:
        require_text("the verdict of `verify`", self.succeeds(release, "verify"), "No flaw found")

    def start_broker(self, store: str) -> Process:
        port, config = free_port(), self.folder / f"{store}.conf"
        config.write_text(BROKER_CONFIG.format(port=port, store=self.folder / store))
        broker = self.start("nats", "--config", str(config))
        until("the broker", lambda: "Server is ready" in broker.output())
        self.settings["EVERTURN_NATS_URL"] = f"nats://127.0.0.1:{port}"
        return broker

    def start_gateway(self, release: str) -> tuple[Process, Api]:
        address = f"127.0.0.1:{free_port()}"
        return self.start(release, "serve", "gateway", EVERTURN_LISTEN=address), Api(f"http://{address}")

    def start_workers(self, release: str, api: Api, names: list[str] = WORKERS) -> list[Process]:
        return [self.start(release, "serve", name, EVERTURN_URL=api.url) for name in names]

    def start_dev(self, release: str) -> tuple[Process, Api]:
        address, data = f"127.0.0.1:{free_port()}", self.folder / "dev"
        for name in ["EVERTURN_NATS_URL", "EVERTURN_SECRET_KEY"]:
            self.settings.pop(name, None)
        dev = self.start(release, "dev", "--data-dir", str(data), "--listen", address)
        until("`everturn dev`", lambda: dev.has_ended() or "is ready at" in dev.output())
        require(f"whether `dev` runs, after saying {dev.output()!r}", not dev.has_ended(), True)
        self.settings["EVERTURN_NATS_URL"] = (data / "nats-url").read_text().strip()
        return dev, Api(f"http://{address}")
