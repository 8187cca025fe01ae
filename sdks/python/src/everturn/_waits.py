"""The steps of one lease that were told to wait."""

import asyncio
import json
from collections.abc import Callable

from ._errors import ApiError
from ._gateway import LONG_POLL_SECONDS, Gateway


class Waits:
    """Keeps one request open for all of them, and wakes each when it can go on."""

    def __init__(self, gateway: Gateway, path: str, on_lost: Callable[[Exception | None], None]) -> None:
        self._gateway = gateway
        self._path = f"{path}/wait"
        self._on_lost = on_lost
        self._ready: dict[str, asyncio.Future[None]] = {}
        self._poll: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return sum(not ready.done() for ready in self._ready.values())

    def add(self, key: str) -> asyncio.Future[None]:
        ready = self._ready[key] = asyncio.get_running_loop().create_future()
        self._poll_again()
        return ready

    async def park(self) -> None:
        """Gives the lease up, unless one of the steps can go on."""
        self.close()
        await self._ask(may_park=True)
        self._poll_again()

    def close(self) -> None:
        if self._poll:
            self._poll.cancel()

    def _poll_again(self) -> None:
        async def poll() -> None:
            while await self._ask(may_park=False):
                pass

        self.close()
        self._poll = asyncio.create_task(poll())

    async def _ask(self, *, may_park: bool) -> bool:
        self._ready = {key: ready for key, ready in self._ready.items() if not ready.done()}
        if not self._ready:
            return False
        body = {"keys": list(self._ready), "may_park": may_park}
        try:
            answer = json.loads(await self._gateway.ask(self._path, body, LONG_POLL_SECONDS))
        except (ApiError, ValueError) as error:
            self._on_lost(error)
            return False
        if answer["status"] == "parked":
            self._on_lost(None)
            return False
        for key in answer.get("keys", ()):
            if (ready := self._ready.get(key)) and not ready.done():
                ready.set_result(None)
        return True
