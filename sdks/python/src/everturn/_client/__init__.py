"""The sync and the async client of the API."""

from collections.abc import AsyncGenerator, Coroutine, Iterator
from typing import Any

import httpx
from typing_extensions import Self

from .._settings import Settings
from .._values import JSON
from .api import Api
from .transport import ConversationEvent, Transport, TurnEvent, iterate_blocking, run_blocking

__all__ = ["AsyncClient", "Client", "ConversationEvent", "TurnEvent"]


class Client(Api[JSON, Iterator[JSON], Iterator[TurnEvent]]):
    """The API's client, which threads may share.

    `url`, `token` and `project` default to `EVERTURN_URL`, `EVERTURN_TOKEN` and `EVERTURN_PROJECT`, and then to the
    running `everturn dev`. A request that is safe to repeat is tried for `retry_seconds` while the gateway is away.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        project: str | None = None,
        *,
        retry_seconds: float = 30,
    ) -> None:
        self._transport = Transport(httpx.Client, Settings.find(url, token, project), retry_seconds)

    def close(self) -> None:
        run_blocking(self._transport.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _one(self, coroutine: Coroutine[Any, Any, JSON]) -> JSON:
        return run_blocking(coroutine)

    def _many(self, generator: AsyncGenerator[JSON, None]) -> Iterator[JSON]:
        return iterate_blocking(generator)

    def _events(self, generator: AsyncGenerator[TurnEvent, None]) -> Iterator[TurnEvent]:
        return iterate_blocking(generator)


class AsyncClient(
    Api[Coroutine[Any, Any, JSON], AsyncGenerator[JSON, None], AsyncGenerator[TurnEvent, None]]
):
    """This is `Client` for asyncio: await each call, and read lists and streams with `async for`."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        project: str | None = None,
        *,
        retry_seconds: float = 30,
    ) -> None:
        self._transport = Transport(httpx.AsyncClient, Settings.find(url, token, project), retry_seconds)

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _one(self, coroutine: Coroutine[Any, Any, JSON]) -> Coroutine[Any, Any, JSON]:
        return coroutine

    def _many(self, generator: AsyncGenerator[JSON, None]) -> AsyncGenerator[JSON, None]:
        return generator

    def _events(self, generator: AsyncGenerator[TurnEvent, None]) -> AsyncGenerator[TurnEvent, None]:
        return generator
