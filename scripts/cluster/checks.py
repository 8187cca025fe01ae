"""Runs commands, waits, and ends the scenario when an expectation is broken."""

import subprocess
import time
from collections.abc import Callable

BEGAN = time.monotonic()
PATIENCE_SECONDS = 600


class Failure(Exception):
    pass


def report(line: str) -> None:
    print(f"[{time.monotonic() - BEGAN:4.0f} s] {line}")


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise Failure(f"{what}: expected {expected!r}, got {actual!r}")


def expect_text(text: str, part: str, what: str) -> None:
    if part not in text:
        raise Failure(f"{what}: expected {part!r} in {text!r}")


def expect_failure(action: Callable[[], object], cause: str) -> None:
    try:
        action()
    except Failure as failure:
        # The first line is the command or the request.
        if cause not in str(failure).partition("\n")[2]:
            raise
    else:
        raise Failure(f"expected a failure that says {cause}")


def succeeds(action: Callable[[], object]) -> bool:
    try:
        action()
    except (Failure, OSError, subprocess.CalledProcessError):
        return False
    return True


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"timed out waiting for {what}")
        time.sleep(1)


def run(*command: str, stdin: str = "", env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failure(f"{' '.join(command)}:\n{done.stdout}{done.stderr}")
    return done.stdout
