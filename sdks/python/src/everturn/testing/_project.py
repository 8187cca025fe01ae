"""A project that one test has to itself."""

import os
import secrets
import time
from collections.abc import Callable
from typing import TypeVar

from typing_extensions import Self

from .._app import App
from .._client import Client
from .._errors import NotFound
from ._dev import Dev
from ._worker import Worker, append, read

T = TypeVar("T")
WAIT_SECONDS = 60


def wait_until(condition: Callable[[], T | None], timeout: float = WAIT_SECONDS) -> T:
    """Returns the first result of `condition` that is true, or fails the test."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"The condition did not come true in {timeout} seconds.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


class Project:
    def __init__(self, dev: Dev) -> None:
        self.dev = dev
        self.name = f"test-{secrets.token_hex(6)}"
        self.folder = dev.folder / self.name
        self.folder.mkdir()
        self.client = Client(dev.url, dev.token, self.name)
        """It has the root token."""
        self.client.request("PUT", f"/v1/projects/{self.name}", {})
        self._work_token: str | None = None
        self._workers: list[Worker] = []

    @property
    def effects(self) -> list[str]:
        """What this project's workers have passed to `record_effect`, in order."""
        return read(self.folder / "effects")

    def start(self, app: App | Callable[[], App], *, wait: bool = True) -> Worker:
        """Runs an app in a new process, and waits until its agents and tools are declared.

        The app works for this project with a token of the scope `work`, whatever it was given. In that process,
        `everturn.Client()` reaches this project too. If `app` is a function, it is called there to make the app.
        """
        token = self._work_token = self._work_token or self.client.issue_token("work")["token"]
        names = self.folder / f"names-{len(self._workers)}"

        def make_app() -> App:
            os.environ.update(
                EVERTURN_URL=self.dev.url, EVERTURN_TOKEN=self.dev.token, EVERTURN_PROJECT=self.name
            )
            made = app if isinstance(app, App) else app()
            made._connection = (self.dev.url, token, self.name)
            append(names, [["agents" if kind == "turn" else "tools", name] for kind, name in made._handlers])
            return made

        def is_declared() -> bool:
            try:
                if (listed := read(names)) and all(self._is_workers(kind, name) for kind, name in listed[0]):
                    return True
            except NotFound:
                pass
            if worker.has_ended():
                raise AssertionError("The worker ended at its start. Its output says why.")
            return False

        worker = Worker(make_app, self.folder / "effects")
        self._workers.append(worker)
        if wait:
            wait_until(is_declared)
        return worker

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        self.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_workers(self, kind: str, name: str) -> bool:
        # The agent `default` exists before anybody declares it.
        return bool(self.client.get(kind, name).get("worker")) or kind == "tools"
