"""A LangGraph checkpointer that keeps its threads in Everturn."""

import builtins
import hashlib
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import islice
from typing import Any

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from ._checkpoints import ThreadStore
from ._client import Client
from ._context import current_turn
from ._settings import Settings
from ._threads import in_thread
from ._values import JSON

__all__ = ["Checkpointer"]

# A channel's value of this size is stored apart, and shared by the checkpoints in which it is unchanged.
SHARED_BYTES = 16 << 10
CACHED_THREADS = 1000
CACHED_RECORDS = 100_000


class Checkpointer(BaseCheckpointSaver[int]):
    """Stores checkpoints in the streams under `app/checkpoints/`, which a token of the scope `work` may use.

    A thread that is written inside a turn is removed with that turn's conversation.
    """

    def __init__(self, client: Client | None = None, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self._client = client
        self._lock = threading.Lock()
        self._clients: dict[Settings, Client] = {}
        self._threads: dict[tuple[Client, str], ThreadStore] = {}

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace = _place(config)
        store = self._store(thread)
        store.refresh()
        record = store.checkpoint(namespace, get_checkpoint_id(config))
        return self._load(thread, store, record) if record else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        if not config:
            raise ValueError("Checkpoints are listed for one thread, so give a config with a thread_id.")
        thread, _ = _place(config)
        namespace, id = config["configurable"].get("checkpoint_ns"), get_checkpoint_id(config)
        bound = get_checkpoint_id(before) if before else None
        store = self._store(thread)
        store.refresh()
        loaded = (
            self._load(thread, store, record)
            for record in store.checkpoints()
            if namespace in (None, record["namespace"]) and id in (None, record["id"])
            if not bound or record["id"] < bound
        )
        wanted = (filter or {}).items()
        yield from islice(
            (it for it in loaded if all(it.metadata.get(key) == value for key, value in wanted)), limit
        )

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace = _place(config)
        store = self._store(thread, writing=True)
        values = {
            channel: self.serde.dumps_typed(value) for channel, value in checkpoint["channel_values"].items()
        }
        large = {
            channel: values.pop(channel) for channel in [*values] if len(values[channel][1]) >= SHARED_BYTES
        }
        if large:
            store.refresh()
        places, added = {}, {}
        for channel, (form, data) in large.items():
            digest = hashlib.sha256(data).hexdigest()
            if not (offsets := store.shared(digest)):
                offsets = added[digest] = store.add_value(data)
            places[channel] = (form, offsets)
        rest = self.serde.dumps_typed({**checkpoint, "channel_values": {}})
        about = self.serde.dumps_typed(get_checkpoint_metadata(config, metadata))
        record = {
            "namespace": namespace,
            "id": checkpoint["id"],
            "parent": get_checkpoint_id(config),
            "value": store.add_value(ormsgpack.packb([rest, about, values, places])),
            "shared": added,
        }
        store.add_record("checkpoint", record)
        return _config(thread, namespace, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread, namespace = _place(config)
        store = self._store(thread, writing=True)
        numbered = [
            (WRITES_IDX_MAP.get(channel, index), channel, self.serde.dumps_typed(value))
            for index, (channel, value) in enumerate(writes)
        ]
        value = store.add_value(ormsgpack.packb([task_id, task_path, numbered]))
        store.add_record("writes", {"namespace": namespace, "id": get_checkpoint_id(config), "value": value})

    def delete_thread(self, thread_id: str) -> None:
        self._store(str(thread_id)).remove()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await in_thread(lambda: self.get_tuple(config))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while one := await in_thread(lambda: next(found, None)):
            yield one

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await in_thread(lambda: self.put(config, checkpoint, metadata, new_versions))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await in_thread(lambda: self.put_writes(config, writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        await in_thread(lambda: self.delete_thread(thread_id))

    def _store(self, thread: str, *, writing: bool = False) -> ThreadStore:
        turn = current_turn()
        with self._lock:
            if not (client := self._client):
                settings = turn._lease.gateway.settings if turn else Settings.find()
                if settings not in self._clients:
                    self._clients[settings] = Client(settings.url, settings.token, settings.project)
                client = self._clients[settings]
            # The dictionary is in the order of use, so its first thread is the one to forget.
            store = self._threads.pop((client, thread), None) or ThreadStore(client, thread)
            records = sum(other.records for other in self._threads.values())
            while self._threads and (len(self._threads) >= CACHED_THREADS or records > CACHED_RECORDS):
                records -= self._threads.pop(next(iter(self._threads))).records
            self._threads[client, thread] = store
        if turn and writing:
            turn._lease.add_dependents(store.paths)
        return store

    def _load(self, thread: str, store: ThreadStore, record: JSON) -> CheckpointTuple:
        namespace, id, parent = record["namespace"], record["id"], record["parent"]
        rest, about, values, places = ormsgpack.unpackb(store.value(record["value"]))
        values |= {channel: (form, store.value(offsets)) for channel, (form, offsets) in places.items()}
        checkpoint = self._loads(rest)
        checkpoint["channel_values"] = {channel: self._loads(value) for channel, value in values.items()}
        parent_config = _config(thread, namespace, parent) if parent else None
        writes = self._pending_writes(store, namespace, id)
        return CheckpointTuple(
            _config(thread, namespace, id), checkpoint, self._loads(about), parent_config, writes
        )

    def _pending_writes(
        self, store: ThreadStore, namespace: str, id: str
    ) -> builtins.list[tuple[str, str, Any]]:
        kept = {}
        for record in store.writes(namespace, id):
            task, path, numbered = ormsgpack.unpackb(store.value(record["value"]))
            for index, channel, value in numbered:
                # A task's ordinary write is made once. An error or an interrupt replaces the one before it.
                if index < 0 or (task, index) not in kept:
                    kept[task, index] = (path, task, index, channel, value)
        return [(task, channel, self._loads(value)) for _, task, _, channel, value in sorted(kept.values())]

    def _loads(self, typed: Sequence[Any]) -> Any:
        return self.serde.loads_typed((typed[0], typed[1]))


def _place(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")


def _config(thread: str, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}
