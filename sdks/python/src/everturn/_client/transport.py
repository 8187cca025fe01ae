"""Requests, retries, paging and resumed streams, written once for both clients.

The logic is async. The sync client gives it I/O that blocks and so never suspends, and steps it without an event loop.
"""

import asyncio
import json
import math
import random
import ssl
import time
from collections.abc import AsyncGenerator, Coroutine, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any, TypeVar

import httpx

from .._errors import ApiError, Unavailable, api_error
from .._settings import Settings, is_local
from .._values import JSON
from .._version import __version__

T = TypeVar("T")

CONNECT_SECONDS = 5
# This is as long as three intervals between the gateway's keep-alive comments.
SILENCE_SECONDS = 45
LONGEST_PAUSE_SECONDS = 2
PASSING_STATUSES = (408, 502, 503, 504)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: JSON = None
    query: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    harmless_twice: bool = False
    wants_bytes: bool = False

    @property
    def repeatable(self) -> bool:
        return (
            self.harmless_twice
            or self.method in ("GET", "PUT", "DELETE")
            or "Idempotency-Key" in self.headers
        )


@dataclass(frozen=True)
class TurnEvent:
    """An event of a turn's stream."""

    type: str
    """It is `text`, `reset`, `tool`, `question` or `done`."""
    data: JSON
    text: str
    """The turn's whole text so far."""

    @property
    def delta(self) -> str:
        """What a `text` event adds."""
        return str(self.data["delta"]) if self.type == "text" else ""


@dataclass(frozen=True)
class ConversationEvent:
    """An event of a conversation's stream."""

    type: str
    """It is `message`, `delta`, `turn`, `call` or `conversation`."""
    data: JSON


class Transport:
    def __init__(
        self, kind: type[httpx.Client | httpx.AsyncClient], settings: Settings, retry_seconds: float
    ) -> None:
        self.settings = settings
        self._retry_seconds = retry_seconds
        self._http = kind(
            headers={
                "Authorization": f"Bearer {settings.token}",
                "User-Agent": f"everturn-python/{__version__}",
            },
            limits=httpx.Limits(max_connections=None),
            trust_env=not is_local(settings.url),
            # Loading the certificates is slow, and plain HTTP has no use for them, since no redirect is followed.
            verify=settings.url.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    async def close(self) -> None:
        if isinstance(self._http, httpx.Client):
            self._http.close()
        else:
            await self._http.aclose()

    async def call(self, request: Request) -> JSON:
        """Returns the answer's JSON, its bytes if it is not JSON, or None if it is empty."""
        retries = _Retries(self._retry_seconds)
        while True:
            response = None
            try:
                response = await self._open(request, None if request.query.get("wait") else SILENCE_SECONDS)
                body = await self._checked_body(response)
            except (httpx.TransportError, ApiError) as error:
                await self._pause(retries, request, error, response)
                continue
            if request.wants_bytes:
                return body
            is_json = response.headers.get("Content-Type", "").startswith("application/json")
            return json.loads(body) if is_json else body or None

    async def items(self, request: Request) -> AsyncGenerator[JSON, None]:
        while True:
            page = await self.call(request)
            for item in page["items"]:
                yield item
            if page.get("next") is None:
                return
            request = replace(request, query={**request.query, "cursor": page["next"]})

    async def turn_events(self, request: Request, timeout: float | None) -> AsyncGenerator[TurnEvent, None]:
        text = ""
        async with aclosing(self._resumed(request, timeout)) as events:
            async for kind, data in events:
                if kind in ("text", "reset", "done"):
                    text = text + data["delta"] if kind == "text" else data["text"]
                yield TurnEvent(kind, data, text)
                if kind == "done":
                    return
        raise TimeoutError(
            f"The turn has not ended after {timeout} seconds. It goes on unless you cancel it."
        )

    async def conversation_events(
        self, request: Request, timeout: float | None
    ) -> AsyncGenerator[ConversationEvent, None]:
        async with aclosing(self._resumed(request, timeout)) as events:
            async for kind, data in events:
                yield ConversationEvent(kind, data)
        raise TimeoutError(f"The conversation has been followed for {timeout} seconds.")

    async def _resumed(
        self, request: Request, timeout: float | None
    ) -> AsyncGenerator[tuple[str, JSON], None]:
        """Yields a stream's events until the time is up, and connects again whenever it ends."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # A read cannot be shortened once it has begun, so short reads keep the deadline.
        silence = SILENCE_SECONDS if timeout is None else min(SILENCE_SECONDS, max(timeout / 10, 1))
        retries = _Retries(self._retry_seconds)
        while time.monotonic() <= deadline:
            response = None
            try:
                response = await self._open(request, silence)
                if not response.is_success:
                    await self._checked_body(response)
                async with aclosing(self._messages(response)) as messages:
                    async for message in messages:
                        if time.monotonic() > deadline:
                            break
                        if "data" not in message:
                            continue
                        kind, data = message.get("event", ""), json.loads(message["data"])
                        if kind == "error":
                            raise api_error(data["status"], message["data"].encode())
                        if "id" in message:
                            request = replace(request, headers={"Last-Event-ID": message["id"]})
                        yield kind, data
                raise httpx.ReadError("The stream ended early.")
            except (httpx.TransportError, ApiError) as error:
                if response is not None and response.is_success and not isinstance(error, ApiError):
                    retries = _Retries(self._retry_seconds)
                await self._pause(retries, request, error, response)

    async def _messages(self, response: httpx.Response) -> AsyncGenerator[dict[str, str], None]:
        # httpx also splits lines at Unicode's separators, which JSON may hold, so the bytes are split here.
        rest = b""
        async with aclosing(self._chunks(response)) as chunks:
            async for chunk in chunks:
                *blocks, rest = (rest + chunk.replace(b"\r", b"")).split(b"\n\n")
                for block in blocks:
                    fields = (line.partition(":") for line in block.decode().split("\n"))
                    yield {name: value.removeprefix(" ") for name, _, value in fields}

    async def _open(self, request: Request, seconds: float | None) -> httpx.Response:
        under = "" if request.path.startswith("/") else f"{self.settings.project_path}/"
        is_raw = isinstance(request.body, bytes)
        built = self._http.build_request(
            request.method,
            f"{self.settings.url}{under}{request.path}",
            params={name: _parameter(value) for name, value in request.query.items() if value is not None}
            or None,
            headers=request.headers,
            json=None if is_raw else request.body,
            content=request.body if is_raw else None,
            timeout=httpx.Timeout(seconds, connect=CONNECT_SECONDS),
        )
        if isinstance(self._http, httpx.Client):
            return self._http.send(built, stream=True)
        return await self._http.send(built, stream=True)

    async def _chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        if isinstance(self._http, httpx.Client):
            with closing(response):
                for chunk in response.iter_bytes():
                    yield chunk
        else:
            async with aclosing(response):
                async for chunk in response.aiter_bytes():
                    yield chunk

    async def _checked_body(self, response: httpx.Response) -> bytes:
        body = b"".join([chunk async for chunk in self._chunks(response)])
        if not response.is_success:
            raise api_error(response.status_code, body)
        return body

    async def _pause(
        self, retries: "_Retries", request: Request, error: Exception, response: httpx.Response | None
    ) -> None:
        """Waits before the next try, or raises if there is to be none."""
        if isinstance(error, ApiError):
            # A 502 with a code is the gateway's own report of a failure, and not a proxy's.
            is_passing = error.status in PASSING_STATUSES and (error.status != 502 or error.code == "unknown")
            may_retry = error.status == 429 or (is_passing and request.repeatable)
        else:
            may_retry = request.repeatable or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        asked = response.headers.get("Retry-After", "") if response is not None else ""
        seconds = retries.next_pause(int(asked) if asked.isdecimal() else 0) if may_retry else None
        if seconds is None:
            if isinstance(error, ApiError):
                raise error
            raise Unavailable(f"The gateway at {self.settings.url} did not answer: {error!r}") from error
        if isinstance(self._http, httpx.Client):
            time.sleep(seconds)  # noqa: ASYNC251
        else:
            await asyncio.sleep(seconds)


def _parameter(value: Any) -> Any:
    """Writes a date or a time as the API reads it. A time with no zone is a local one, as it is elsewhere in Python."""
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    return value.isoformat() if isinstance(value, date) else value


class _Retries:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline: float | None = None
        self._pause = 0.025

    def next_pause(self, least: float) -> float | None:
        self._deadline = self._deadline or time.monotonic() + self._seconds
        self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)
        pause = max(self._pause * random.uniform(0.5, 1), least)
        return pause if time.monotonic() + pause < self._deadline else None


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as returned:
        result: T = returned.value
        return result
    raise AssertionError("Blocking I/O never suspends.")


def iterate_blocking(generator: AsyncGenerator[T, None]) -> Iterator[T]:
    try:
        while True:
            yield run_blocking(generator.asend(None))
    except StopAsyncIteration:
        return
    finally:
        run_blocking(generator.aclose())
