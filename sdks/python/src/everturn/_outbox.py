"""The ordered queue of what one lease has to tell the gateway."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ._errors import ApiError, InvalidRequest, Unavailable
from ._gateway import Gateway, Hangup, encode
from ._threads import notify, settle, spawn
from ._values import JSON

# The gateway stores a batch's long results one after another, and must be done before its deadline.
BATCH_BYTES = 512 << 10
BATCH_ITEMS = 100
# A model step's finish waits this long for the next begin, so that the two share one commit.
LINGER_SECONDS = 0.02

Field = Literal["finish", "begin", "end"]


@dataclass
class _Item:
    field: Field
    data: bytes
    answer: asyncio.Future[JSON]


class Outbox:
    """Has one request under way at a time, from a thread, and sends what has gathered meanwhile with the next.

    An item that the gateway refuses as invalid fails its own future. Any other refusal means that the lease is lost.
    """

    def __init__(self, gateway: Gateway, path: str, on_lost: Callable[[Exception], None]) -> None:
        self.hangup = Hangup()
        self._gateway = gateway
        self._path = path
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._queue: deque[_Item] = deque()
        self._sending = False
        self._unanswered: set[asyncio.Future[JSON]] = set()
        self._linger: asyncio.TimerHandle | None = None

    def add(self, field: Field, body: JSON, *, linger: bool = False) -> asyncio.Future[JSON]:
        """Queues an item. Its future gives a begin's answer, or None for other items and once the lease is lost."""
        item = _Item(field, encode(body), self._loop.create_future())
        self._unanswered.add(item.answer)
        item.answer.add_done_callback(self._unanswered.discard)
        with self._lock:
            self._queue.append(item)
        if not linger:
            self._send_now()
        elif not self._linger:
            self._linger = self._loop.call_later(LINGER_SECONDS, self._send_now)
        return item.answer

    async def flush(self) -> None:
        while self._unanswered:
            self._send_now()
            await asyncio.wait(self._unanswered)

    def _send_now(self) -> None:
        if self._linger:
            self._linger.cancel()
            self._linger = None
        with self._lock:
            if self._sending or not self._queue:
                return
            self._sending = True
        spawn(self._send_all)

    def _send_all(self) -> None:
        while batch := self._take():
            self._send(batch)

    def _take(self) -> list[_Item]:
        batch: list[_Item] = []
        size = 0
        with self._lock:
            while self._queue and len(batch) < BATCH_ITEMS:
                item = self._queue[0]
                size += len(item.data)
                only_finishes_may_join = item.field == "end" and any(
                    other.field != "finish" for other in batch
                )
                if batch and (size > BATCH_BYTES or only_finishes_may_join or batch[-1].field == "end"):
                    break
                batch.append(self._queue.popleft())
            self._sending = bool(batch)
        return batch

    def _send(self, batch: list[_Item]) -> None:
        members = [item.data[1:-1] for item in batch if item.field == "end"]
        path = f"{self._path}/end" if members else f"{self._path}/steps"
        for field in ("finish", "begin"):
            if listed := [item.data for item in batch if item.field == field]:
                members.append(b'"%s":[%s]' % (field.encode(), b",".join(listed)))
        try:
            steps = iter(self._gateway.post(path, b"{%s}" % b",".join(members), self.hangup).get("steps", ()))
        except InvalidRequest as error:
            if len(batch) == 1:
                settle(batch[0].answer, error=error)
            else:
                for item in batch:
                    self._send([item])
            return
        except (ApiError, Unavailable, ValueError) as error:
            notify(self._loop, self._on_lost, error)
            steps = iter(())
        for item in batch:
            settle(item.answer, next(steps, None) if item.field == "begin" else None)
