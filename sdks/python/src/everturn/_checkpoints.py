"""The two streams that hold one LangGraph thread.

The stream `values` holds compressed parts, which are read one at a time by their offsets. The stream `index` holds a small
record for each checkpoint and each task's writes. A process reads the index once, and from then on only what is new.
"""

import base64
import hashlib
import threading
import uuid
import zlib
from collections import defaultdict

from ._client import Client
from ._errors import EverturnError
from ._values import JSON

# In base64, a part stays well below the limit on a request.
PART_BYTES = 1 << 20
PAGE_ITEMS = 1000

Offsets = list[int]


class ThreadStore:
    def __init__(self, client: Client, thread: str) -> None:
        # A digest fits in a path whatever the thread's id is.
        folder = f"app/checkpoints/{hashlib.sha256(thread.encode()).hexdigest()[:40]}"
        self.paths = [f"{folder}/index", f"{folder}/values"]
        self._index, self._values = (f"streams/{path}" for path in self.paths)
        self._client = client
        self._lock = threading.Lock()
        self._offset = 0
        self._forget()

    def _forget(self) -> None:
        self.records = 0
        self._checkpoints: dict[str, dict[str, JSON]] = defaultdict(dict)
        self._latest: dict[str, str] = {}
        self._writes: dict[tuple[str, str], list[JSON]] = defaultdict(list)
        self._shared: dict[str, Offsets] = {}

    def refresh(self) -> None:
        with self._lock:
            for event in self._client.items(self._index, cursor=self._offset, limit=PAGE_ITEMS):
                self._offset, record = event["offset"], event["payload"]
                self.records += 1
                if event["type"] == "stream/removed":
                    self._forget()
                elif event["type"] == "langgraph/writes":
                    self._writes[record["namespace"], record["id"]].append(record)
                elif event["type"] == "langgraph/checkpoint":
                    namespace, id = record["namespace"], record["id"]
                    self._checkpoints[namespace][id] = record
                    self._latest[namespace] = max(id, self._latest.get(namespace, ""))
                    self._shared |= record["shared"]

    def checkpoint(self, namespace: str, id: str | None) -> JSON:
        """Returns a checkpoint's record, or the latest if there is no id, or None."""
        with self._lock:
            return self._checkpoints.get(namespace, {}).get(id or self._latest.get(namespace, ""))

    def checkpoints(self) -> list[JSON]:
        with self._lock:
            records = [record for namespace in self._checkpoints.values() for record in namespace.values()]
        return sorted(records, key=lambda record: record["id"], reverse=True)

    def writes(self, namespace: str, id: str) -> list[JSON]:
        with self._lock:
            return list(self._writes.get((namespace, id), ()))

    def shared(self, digest: str) -> Offsets | None:
        """Returns where an earlier checkpoint stored the large value that has this digest."""
        return self._shared.get(digest)

    def add_record(self, kind: str, record: JSON) -> None:
        self._append(self._index, kind, record)

    def add_value(self, data: bytes) -> Offsets:
        packed = zlib.compress(data, 1)
        parts = (packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES))
        return [self._append(self._values, "part", base64.b64encode(part).decode()) for part in parts]

    def value(self, offsets: Offsets) -> bytes:
        parts = []
        for offset in offsets:
            events = self._client.request("GET", self._values, query={"after": offset - 1, "limit": 1})[
                "items"
            ]
            if not events or (events[0]["offset"], events[0]["type"]) != (offset, "langgraph/part"):
                raise EverturnError(f"The checkpoint cannot be read, because {self.paths[1]} was removed.")
            parts.append(base64.b64decode(events[0]["payload"]))
        return zlib.decompress(b"".join(parts))

    def remove(self) -> None:
        for path in (self._index, self._values):
            self._client.request("DELETE", path)

    def _append(self, path: str, kind: str, payload: JSON) -> int:
        key = uuid.uuid4().hex
        body = {"events": [{"type": f"langgraph/{kind}", "payload": payload, "idempotency_key": key}]}
        offset: int = self._client.request("POST", path, body, idempotency_key=key)["items"][0]["offset"]
        return offset
