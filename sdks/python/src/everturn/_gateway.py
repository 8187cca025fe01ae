"""A worker's blocking connections to the gateway.

These use `http.client`, because a request lies on the path of every step, and httpx costs several times as much.
"""

import http.client
import json
import logging
import random
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import suppress
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from ._errors import Unavailable, api_error
from ._settings import Settings, is_local
from ._threads import in_thread
from ._values import JSON

log = logging.getLogger("everturn")

CONNECT_SECONDS = 5
ANSWER_SECONDS = 30
LONG_POLL_SECONDS = 70
LONGEST_PAUSE_SECONDS = 1
IDLE_CONNECTIONS = 64


def encode(body: JSON) -> bytes:
    return json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(
        errors="replace"
    )


class Hangup:
    """Lets another thread end a request, and its retries."""

    def __init__(self, event: threading.Event | None = None) -> None:
        self.event = event or threading.Event()
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def __call__(self) -> None:
        with self._lock, suppress(OSError):
            self.event.set()
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)

    def watch(self, connected: socket.socket | None) -> None:
        with self._lock:
            self._socket = None if self.event.is_set() else connected
            if self.event.is_set():
                raise ConnectionAbortedError


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._url = urlsplit(settings.url)
        self._prefix = f"{self._url.path}{settings.project_path}/work"
        self._headers = {"Authorization": f"Bearer {settings.token}", "Content-Type": "application/json"}
        self._tls = ssl.create_default_context() if self._url.scheme == "https" else None
        self._idle: list[http.client.HTTPConnection] = []
        self._away = False

    def post(self, path: str, body: bytes, hangup: Hangup, seconds: float = ANSWER_SECONDS) -> JSON:
        return json.loads(self.request("POST", path, body, hangup, seconds) or b"{}")

    def request(
        self, method: str, path: str, body: bytes | None, hangup: Hangup, seconds: float = ANSWER_SECONDS
    ) -> bytes:
        """Repeats a request until it is answered or refused. It raises `Unavailable` only after a hangup."""
        # The first retry is immediate, because an idle connection may simply have been closed.
        pause = 0.0
        while not hangup.event.is_set():
            try:
                status, answer = self._exchange(method, path, body, hangup, seconds)
            except (OSError, http.client.HTTPException) as error:
                if not hangup.event.is_set():
                    self.close()
                cause: Exception = error
            else:
                if status < 300:
                    if self._away:
                        self._away = False
                        log.info("The gateway answers again.")
                    return answer
                cause = api_error(status, answer)
                if status < 500 and status not in (408, 429):
                    raise cause
            if pause and not self._away and not hangup.event.is_set():
                self._away = True
                log.warning("Waiting for the gateway at %s: %s", self.settings.url, cause)
            hangup.event.wait(pause * random.uniform(0.5, 1))
            pause = min(pause * 2 or 0.05, LONGEST_PAUSE_SECONDS)
        raise Unavailable("The request was given up.")

    async def ask(self, path: str, body: JSON = None, seconds: float = ANSWER_SECONDS) -> bytes:
        """Posts a body, or gets the path if there is none. Cancelling it hangs up."""
        method, data, hangup = ("GET", None, Hangup()) if body is None else ("POST", encode(body), Hangup())
        try:
            return await in_thread(lambda: self.request(method, path, data, hangup, seconds))
        finally:
            hangup()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _exchange(
        self, method: str, path: str, body: bytes | None, hangup: Hangup, seconds: float
    ) -> tuple[int, bytes]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            if connection.sock.gettimeout() != seconds:
                connection.sock.settimeout(seconds)
            hangup.watch(connection.sock)
            # A gateway that refuses a large body may answer and hang up before all of it has been sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self._prefix + path, body, self._headers)
            response = connection.getresponse()
            answer = response.read()
            hangup.watch(None)
        except BaseException:
            connection.close()
            raise
        if connection.sock and len(self._idle) < IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.close()
        return response.status, answer

    def _connect(self) -> http.client.HTTPConnection:
        host, port = self._url.hostname or "", self._url.port or (443 if self._tls else 80)
        address = (
            None if is_local(self.settings.url) or proxy_bypass(host) else getproxies().get(self._url.scheme)
        )
        proxy = urlsplit(address if "//" in address else f"//{address}") if address else None
        peer = (proxy.hostname or "", proxy.port or 80) if proxy else (host, port)
        connection = (
            http.client.HTTPSConnection(*peer, timeout=CONNECT_SECONDS, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(*peer, timeout=CONNECT_SECONDS)
        )
        if proxy:
            login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
            connection.set_tunnel(
                host, port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}
            )
        # This also sets TCP_NODELAY.
        connection.connect()
        return connection
