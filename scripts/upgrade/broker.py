"""Speaks enough of the NATS protocol to list a journal's streams, and to cut a client off after a chosen write."""

import json
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

from harness.checks import DEADLINE_SECONDS, Failure

READ = re.compile(rb"\$JS\.API\.(INFO|DIRECT\.GET|CONSUMER|STREAM\.(INFO|NAMES|LIST|MSG\.GET))")


def connect(url: str) -> socket.socket:
    return socket.create_connection(("127.0.0.1", urlsplit(url).port or 4222), DEADLINE_SECONDS)


def operations(source: BinaryIO) -> Iterator[tuple[list[bytes], bytes, bytes]]:
    """Yields each operation as the words of its first line, that line, and its payload."""
    for line in source:
        words = line.split()
        has_payload = words[0] in (b"PUB", b"HPUB", b"MSG", b"HMSG")
        yield words, line, source.read(int(words[-1]) + 2) if has_payload else b""


def request(url: str, subject: str, body: object) -> Any:
    address, payload = urlsplit(url), json.dumps(body)
    login = {"verbose": False, "user": address.username, "pass": address.password}
    with connect(url) as connection, connection.makefile("rb") as source:
        lines = [f"CONNECT {json.dumps(login)}", "SUB answer 1", f"PUB {subject} answer {len(payload)}", payload, ""]
        connection.sendall("\r\n".join(lines).encode())
        for words, _, answer in operations(source):
            if words[0] == b"MSG":
                return json.loads(answer)
    raise Failure(f"the broker did not answer {subject}")


def stream_paths(url: str) -> list[tuple[str, str]]:
    """Returns the project and the path of every stream in a journal of format 1. The API lists only some kinds."""
    paths = []
    for name in request(url, "$JS.API.STREAM.NAMES", {})["streams"]:
        if "_journal_" in name:
            state = request(url, f"$JS.API.STREAM.INFO.{name}", {"subjects_filter": ">"})["state"]
            for subject in state.get("subjects", {}):
                kind, channel, project, rest = subject.split(".")[3:]
                segments = [kind, *([] if channel == "=" else [channel]), *rest.split("/")]
                path = "/".join(quote(unquote(each.replace("=", "%")), safe="") for each in segments)
                paths.append((unquote(project.replace("=", "%")), path))
    return sorted(paths)


class Tripwire:
    """A proxy for one connection, which records the client's writes, and passes nothing on after `limit` of them."""

    def __init__(self, broker_url: str, limit: int | None = None) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        self.tripped = threading.Event()
        self.writes: list[str] = []
        threading.Thread(target=self.serve, args=(broker_url, limit), daemon=True).start()

    def serve(self, broker_url: str, limit: int | None) -> None:
        with self.listener, self.listener.accept()[0] as client, connect(broker_url) as broker, suppress(OSError):
            threading.Thread(target=self.pass_answers, args=(broker, client), daemon=True).start()
            for words, line, payload in operations(client.makefile("rb")):
                if self.tripped.is_set():
                    continue
                if words[0] in (b"PUB", b"HPUB") and not READ.match(words[1]):
                    self.writes.append(words[1].decode())
                broker.sendall(line + payload)
                if len(self.writes) == limit:
                    self.tripped.set()

    @staticmethod
    def pass_answers(broker: socket.socket, client: socket.socket) -> None:
        with suppress(OSError):
            while data := broker.recv(65536):
                client.sendall(data)
