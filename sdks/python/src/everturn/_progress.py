"""Showing the user how far a running tool is."""

import threading

from ._errors import EverturnError
from ._gateway import Gateway, Hangup, encode
from ._threads import spawn
from ._values import JSON

MESSAGE_BYTES = 512
# The gateway records a call's progress no more often than this.
PAUSE_SECONDS = 1


class Progress:
    """Sends the latest report from a thread, so a tool may report as often as it likes."""

    def __init__(self, gateway: Gateway, path: str, key: str) -> None:
        self._gateway = gateway
        self._path = f"{path}/progress"
        self._key = key
        self._lock = threading.Lock()
        self._unsent: JSON = None
        self._closed = threading.Event()

    def report(self, message: str | None, fraction: float | None) -> None:
        if message is not None:
            message = message.encode(errors="replace")[:MESSAGE_BYTES].decode(errors="ignore")
        with self._lock:
            is_sending = self._unsent is not None
            self._unsent = {"key": self._key, "message": message, "fraction": fraction}
        if not is_sending:
            spawn(self._send)

    def close(self) -> None:
        self._closed.set()

    def _send(self) -> None:
        while not self._closed.is_set():
            report = self._unsent
            try:
                is_recorded = self._gateway.post(self._path, encode(report), Hangup(self._closed))["recorded"]
            except EverturnError:
                return
            self._closed.wait(PAUSE_SECONDS)
            with self._lock:
                if is_recorded and self._unsent is report:
                    self._unsent = None
                    return
