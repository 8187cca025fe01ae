"""Streams a model's answer where the model can, and otherwise asks for it whole."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

# These are what a server answers to a request whose form it does not support.
REFUSALS = frozenset({400, 404, 405, 406, 415, 422, 501})
# A refusal can have a passing cause, so streaming is tried again after this long.
RETRY_SECONDS = 300

_whole_until: dict[str, float] = {}


class EmptyStream(Exception):
    """The stream ended with nothing in it, as it does when a server ignores the request to stream."""


async def stream_or_ask(
    model: str, stream: Callable[[], Awaitable[T]], ask: Callable[[], Awaitable[T]], began: Callable[[], bool]
) -> T:
    """Calls `stream`, and `ask` in its place if it turns out before anything `began` that this model cannot stream."""
    if _whole_until.get(model, 0) > time.monotonic():
        return await ask()
    try:
        return await stream()
    except Exception as error:
        # Test models refuse with an assertion.
        unable = isinstance(error, EmptyStream | NotImplementedError | AssertionError)
        if began() or not (unable or getattr(error, "status_code", None) in REFUSALS):
            raise
    answer = await ask()
    _whole_until[model] = time.monotonic() + RETRY_SECONDS
    return answer
