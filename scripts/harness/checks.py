"""Assertions, and waits that have a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

DEADLINE_SECONDS = 120


class Failure(Exception):
    """A release did not do what the manual says."""


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Failure(f"{what}: expected {expected!r}, and found {found!r}")


def require_text(what: str, text: str, part: str) -> None:
    if part not in text:
        raise Failure(f"{what}: expected {part!r} in {text!r}")


def until(what: str, find: Callable[[], T | None], seconds: float = DEADLINE_SECONDS) -> T:
    """Returns the first result of `find` that is true."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(0.1)
    return found
