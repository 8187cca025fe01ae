"""A worker in a process of its own, which a test can kill or freeze."""

import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from .._app import App
from .._values import JSON

_effects: Path | None = None


def record_effect(label: str) -> None:
    """Notes that something has happened, in a file that outlives the worker. Call it from a test's stand-in tools."""
    if _effects is None:
        raise RuntimeError("Effects can be recorded only in a worker that a test has started.")
    append(_effects, label)


def append(path: Path, value: object) -> None:
    # One unbuffered write appends the whole line, even if several processes share the file.
    with path.open("ab", buffering=0) as file:
        file.write(json.dumps(value).encode() + b"\n")


def read(path: Path) -> list[JSON]:
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


class Worker:
    """It is a fork of the test's process, so it starts at once and has whatever the test has set up."""

    def __init__(self, make_app: Callable[[], App], effects: Path) -> None:
        self.exit_code: int | None = None
        """Once it has ended, this is its exit status, or the negated number of the signal that killed it."""
        self._frozen = False
        parent = os.getpid()
        sys.stdout.flush()
        sys.stderr.flush()
        with warnings.catch_warnings():
            # Python warns if the test has threads. The worker uses none of them, and opens its own connections.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
        if self.pid == 0:
            _work(make_app, effects, parent)

    def kill(self) -> None:
        """Ends it with SIGKILL, and waits until it is gone."""
        self._signal(signal.SIGKILL)
        self._observe(0)

    def drain(self) -> None:
        """Sends it SIGTERM."""
        self._signal(signal.SIGTERM)

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)
        self._observe(os.WUNTRACED)

    def wake(self) -> None:
        self._frozen = False
        self._signal(signal.SIGCONT)

    def has_ended(self) -> bool:
        self._observe(os.WNOHANG | os.WUNTRACED)
        return self.exit_code is not None

    def is_frozen(self) -> bool:
        return not self.has_ended() and self._frozen

    def _signal(self, number: int) -> None:
        if not self.has_ended():
            os.kill(self.pid, number)

    def _observe(self, options: int) -> None:
        if self.exit_code is None:
            changed, status = os.waitpid(self.pid, options)
            if changed and os.WIFSTOPPED(status):
                self._frozen = True
            elif changed:
                self.exit_code = os.waitstatus_to_exitcode(status)


def _work(make_app: Callable[[], App], effects: Path, parent: int) -> NoReturn:
    global _effects
    _effects, code = effects, 1
    try:
        # The test runner's handlers keep records in memory, where they would die with this process.
        logging.basicConfig(force=True, format=f"worker {os.getpid()}: %(message)s")
        threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
        make_app().run()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
