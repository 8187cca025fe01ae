"""Showing readers the text of a model step while it runs."""

import threading

from ._errors import EverturnError
from ._gateway import Gateway, Hangup, encode
from ._threads import spawn

DELTA_CHARACTERS = 16_384
# Text gathers for this long between two requests, which bounds what a fast model costs the gateway.
PAUSE_SECONDS = 0.02


class Deltas:
    """Sends text from a thread. It is best effort, because the step's finish has the whole text."""

    def __init__(self, gateway: Gateway, path: str, key: str) -> None:
        self._gateway = gateway
        self._path = f"{path}/deltas"
        self._key = key
        self._lock = threading.Lock()
        self._unsent = ""
        self._at = 0
        # Text is held back until the gateway has said that the step runs.
        self._busy = True
        self._closed = threading.Event()

    def write(self, text: str) -> None:
        with self._lock:
            self._unsent += text
            if self._busy:
                return
            self._busy = True
        spawn(self._send)

    def open(self) -> None:
        with self._lock:
            self._busy = bool(self._unsent)
            if not self._busy:
                return
        spawn(self._send)

    def close(self) -> None:
        self._closed.set()

    def _send(self) -> None:
        while not self._closed.is_set():
            with self._lock:
                text, self._unsent = self._unsent[:DELTA_CHARACTERS], self._unsent[DELTA_CHARACTERS:]
                if not text:
                    self._busy = False
                    return
            body = encode({"key": self._key, "at": self._at, "text": text})
            try:
                self._at = self._gateway.post(self._path, body, Hangup(self._closed))["at"]
            except EverturnError:
                return
            self._closed.wait(PAUSE_SECONDS)
