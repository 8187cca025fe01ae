"""Claiming work, and holding the leases that come of it."""

import asyncio
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from ._errors import Unavailable
from ._gateway import LONG_POLL_SECONDS, Gateway, Hangup, encode
from ._lease import Ending, Lease
from ._threads import notify, settle
from ._tracing import continued_trace
from ._values import JSON
from ._version import __version__

log = logging.getLogger("everturn")

PROTOCOL = 1
# A claim that names a lease is answered in about 3 seconds, so one that takes this long has met a dead connection.
HEARTBEAT_SECONDS = 8
# The claim that is open when a drain begins would win back the turns that are released. Hanging up on it loses any
# lease that it is being given just then, so on a busy installation it gets this long to be answered.
DRAIN_NOTICE_SECONDS = 0.15

Handler = Callable[[Lease], Coroutine[Any, Any, Ending]]


class Worker:
    """Claims from a thread, because the claim is the heartbeat of every lease, and users block event loops."""

    def __init__(
        self, gateway: Gateway, handlers: dict[tuple[str, str], Handler], build: str, slots: int
    ) -> None:
        self._gateway = gateway
        self._handlers = handlers
        self._slots = slots
        self._identity = {
            "protocol": PROTOCOL,
            "sdk": f"python/{__version__}",
            "worker": f"{socket.gethostname()[:64]}-{secrets.token_hex(6)}",
            "build": build,
            "agents": [name for kind, name in handlers if kind == "turn"],
            "tools": [name for kind, name in handlers if kind == "call"],
        }
        self._loop = asyncio.get_running_loop()
        self._leases: dict[str, Lease] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._done: asyncio.Future[None] = self._loop.create_future()
        # The lock guards the fields below, which the claiming thread shares with the loop.
        self._lock = threading.Lock()
        self._holding: set[str] = set()
        self._busy = 0
        self._draining = False
        self._stopped = False
        self._hangup = Hangup()
        self._asks_for_nothing = False

    async def run(self) -> None:
        """Works until it has drained, or raises the refusal that ended it."""
        threading.Thread(target=self._claim_until_stopped, name="everturn-claims", daemon=True).start()
        try:
            await self._done
        finally:
            with self._lock:
                self._stopped = True
                self._hangup()
            for task in self._tasks:
                task.cancel()

    def drain(self) -> None:
        with self._lock:
            self._draining = True
            self._loop.call_later(DRAIN_NOTICE_SECONDS, self._hangup)
        for lease in self._leases.values():
            lease.drain()
        self._end_if_drained()

    def _end_if_drained(self) -> None:
        with self._lock:
            if self._draining and not self._busy and not self._done.done():
                self._done.set_result(None)

    def _claim_until_stopped(self) -> None:
        while True:
            with self._lock:
                if self._stopped:
                    return
                holding, hangup = list(self._holding), Hangup()
                slots = 0 if self._draining else self._slots - self._busy
                claim = {**self._identity, "slots": slots, "holding": holding, "draining": self._draining}
                self._hangup, self._asks_for_nothing = hangup, slots == 0
            sent = time.monotonic()
            try:
                seconds = HEARTBEAT_SECONDS if holding else LONG_POLL_SECONDS
                answer = self._gateway.post("/claim", encode(claim), hangup, seconds)
            except Unavailable:
                continue
            except Exception as error:
                settle(self._done, error=error)
                return
            offers, ended = answer.get("leases", ()), answer.get("ended", ())
            with self._lock:
                self._busy += len(offers)
                self._holding.update(offer["id"] for offer in offers)
                self._holding.difference_update(ended)
            notify(self._loop, self._on_answer, answer, holding, sent, time.monotonic())

    def _on_answer(self, answer: JSON, holding: list[str], sent: float, arrived: float) -> None:
        seconds = answer["lease_seconds"]
        for id in holding:
            if not (lease := self._leases.get(id)):
                continue
            if id in answer.get("ended", ()):
                lease.lose()
                continue
            lease.renew(sent + seconds)
            if id in answer.get("cancelled", ()):
                lease.cancel()
        for offer in answer.get("leases", ()):
            lease = self._leases[offer["id"]] = Lease(self._gateway, offer, arrived + seconds)
            if self._draining:
                lease.drain()
            task = asyncio.create_task(self._hold(lease))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _hold(self, lease: Lease) -> None:
        offer = lease.offer
        try:
            with continued_trace(offer):
                await lease.hold(self._handlers[offer["kind"], offer["name"]](lease))
        except Exception:
            log.exception("Work on %r in %r has stopped.", offer["name"], offer["conversation"])
        finally:
            del self._leases[offer["id"]]
            with self._lock:
                # The open claim asks for nothing, so hanging up on it cannot lose a lease.
                if self._asks_for_nothing and not self._draining:
                    self._hangup()
                self._busy -= 1
                self._holding.discard(offer["id"])
            self._end_if_drained()
