"""The API's calls, written once for both clients."""

import base64
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Coroutine, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any, Generic, TypeVar

from .._context import Principal
from .._errors import TurnFailed
from .._settings import segment
from .._values import JSON
from .transport import Request, Transport, TurnEvent

One = TypeVar("One")
Many = TypeVar("Many")
Events = TypeVar("Events")

# This file of a user's memory is the one that agents get in their prompts.
NOTES = "notes.md"


class Api(ABC, Generic[One, Many, Events]):
    """Each call returns the API's JSON. One that lists gives an iterator, which fetches pages as it needs them."""

    _transport: Transport

    @abstractmethod
    def _one(self, coroutine: Coroutine[Any, Any, JSON]) -> One: ...

    @abstractmethod
    def _many(self, generator: AsyncGenerator[JSON, None]) -> Many: ...

    @abstractmethod
    def _events(self, generator: AsyncGenerator[TurnEvent, None]) -> Events: ...

    @property
    def url(self) -> str:
        return self._transport.settings.url

    @property
    def project(self) -> str:
        return self._transport.settings.project

    def request(
        self,
        method: str,
        path: str,
        body: JSON = None,
        *,
        query: dict[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> One:
        """Makes any call. The path is under the project unless it begins with `/`, and the body is JSON or bytes.

        A POST that may have arrived is repeated only if it has an idempotency key.
        """
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._call(Request(method.upper(), path, body, query or {}, headers))

    def items(self, path: str, **query: Any) -> Many:
        """Lists anything, through all its pages."""
        return self._many(self._transport.items(Request("GET", path, query=query)))

    def send(
        self,
        conversation: str,
        text: str,
        *,
        agent: str | None = None,
        principal: Principal | dict[str, str] | None = None,
        files: Sequence[tuple[str, str, bytes]] = (),
        uploads: Sequence[str] = (),
        idempotency_key: str | None = None,
        **fields: JSON,
    ) -> One:
        """Stores a message, and returns its turn at once.

        Each file is a name, a media type and the data, and `uploads` are ids that `upload` gave. `fields` are the
        message's others, such as `policy="steer"`, or `answers` with the id of a question.
        """
        return self._call(
            _message(conversation, text, agent, principal, files, uploads, idempotency_key, **fields)
        )

    def upload(self, conversation: str, name: str, media_type: str, data: bytes) -> One:
        """Stores a file that is too large to send with a message. Give its `id` to `send` or `reply`."""
        path, headers = _path("conversations", conversation, "uploads"), {"Content-Type": media_type}
        return self._call(Request("POST", path, bytes(data), {"name": name}, headers, harmless_twice=True))

    def ask(self, conversation: str, text: str, *, timeout: float | None = None, **options: Any) -> One:
        """Sends a message with the options of `send`, and returns its turn once that has succeeded or asks a question.

        It raises `TurnFailed` if the turn fails or is cancelled.
        """

        async def ask() -> JSON:
            turn = await self._transport.call(_message(conversation, text, **options))
            turn = await self._ended(conversation, turn["id"], timeout)
            if turn["status"] not in ("succeeded", "waiting"):
                raise TurnFailed(turn)
            return turn

        return self._one(ask())

    def wait(self, conversation: str, turn: str, *, timeout: float | None = None) -> One:
        """Returns a turn once it has ended in any way or has a question in its `waiting_for`, or raises `TimeoutError`."""
        return self._one(self._ended(conversation, turn, timeout))

    def stream(self, conversation: str, turn: str, *, timeout: float | None = None) -> Events:
        """Follows a turn until it ends. If the connection breaks, it goes on from the last event."""
        return self._events(self._follow(conversation, turn, timeout))

    def messages(self, conversation: str, **options: Any) -> Many:
        """Lists the transcript, oldest first."""
        return self.items(_path("conversations", conversation, "messages"), **options)

    def latest_messages(
        self, conversation: str, *, limit: int | None = None, cursor: str | None = None, **options: Any
    ) -> One:
        """Returns the transcript's newest `items`, with the `position` for `follow` and the `next` cursor for earlier ones."""
        query = {"latest": True, "limit": limit, "cursor": cursor, **options}
        return self._call(Request("GET", _path("conversations", conversation, "messages"), query=query))

    def follow(
        self, conversation: str, *, after: str | None = None, timeout: float | None = None, **options: Any
    ) -> Many:
        """Yields a `ConversationEvent` for each change after a position, until you stop or `timeout` raises `TimeoutError`.

        If the connection breaks, it goes on from the last event.
        """
        path = _path("conversations", conversation, "messages", "stream")
        request = Request("GET", path, query={"after": after, **options})
        return self._many(self._transport.conversation_events(request, timeout))

    def message_file(self, conversation: str, message: str, index: int) -> One:
        """Returns the bytes of one of a message's `files`."""
        path = _path("conversations", conversation, "messages", message, "files", str(index))
        return self._call(Request("GET", path, wants_bytes=True))

    def reply(
        self,
        conversation: str,
        text: str,
        *,
        name: str | None = None,
        files: Sequence[tuple[str, str, bytes]] = (),
        uploads: Sequence[str] = (),
        idempotency_key: str | None = None,
    ) -> One:
        """Answers in the agent's place, as the person `name`. Call `pause` first to keep the agent from answering."""
        body = _given(text=text, name=name, attachments=_attachments(files, uploads))
        path = _path("conversations", conversation, "replies")
        return self._call(Request("POST", path, body, headers=_keyed(idempotency_key)))

    def pause(self, conversation: str) -> One:
        """Keeps the agent from going on. Messages are still stored."""
        return self._post_again(_path("conversations", conversation, "pause"))

    def resume(self, conversation: str) -> One:
        return self._post_again(_path("conversations", conversation, "resume"))

    def hand_off(self, conversation: str, agent: str) -> One:
        """Has another agent answer from the next turn on."""
        return self._post_again(_path("conversations", conversation, "handoffs"), {"agent": agent})

    def turn(self, conversation: str, turn: str) -> One:
        return self._call(Request("GET", _path("conversations", conversation, "turns", turn)))

    def turns(self, conversation: str, **filters: Any) -> Many:
        """Lists a conversation's turns, newest first."""
        return self.items(_path("conversations", conversation, "turns"), **filters)

    def cancel(self, conversation: str, turn: str) -> One:
        return self._post_again(_path("conversations", conversation, "turns", turn, "cancel"))

    def signal(
        self, conversation: str, name: str, data: JSON = None, *, idempotency_key: str | None = None
    ) -> One:
        """Ends one `Turn.wait_for` of this name, now or when the conversation's agent reaches it."""
        path = _path("conversations", conversation, "signals")
        return self._call(
            Request("POST", path, {"name": name, "data": data}, headers=_keyed(idempotency_key))
        )

    def conversation(self, conversation: str) -> One:
        return self.get("conversations", conversation)

    def conversations(self, **filters: Any) -> Many:
        """Lists conversations, latest activity first.

        The filters are `user`, `tenant`, `channel`, `agent`, `status`, `since`, `until` and `search`.
        """
        return self.items("conversations", **filters)

    def set_conversation(
        self,
        conversation: str,
        *,
        instructions: str | None = None,
        timezone: str | None = None,
        principal: Principal | dict[str, str] | None = None,
        **fields: JSON,
    ) -> One:
        """Creates or changes a conversation. What is left out stays, and an empty text removes either of the first two.

        `fields` are the conversation's others, such as `title`.
        """
        given = _given(instructions=instructions, timezone=timezone, principal=_speaker(principal))
        return self.put("conversations", conversation, given | fields)

    def search(self, query: str, *, folder: str | None = None, **filters: Any) -> Many:
        """Lists the best passages of a folder, or else of the conversations, or with `memory=True` of a user's memory.

        The filters are `user`, `tenant`, `channel`, `since`, `until` and `limit`.
        """
        return self.items("search", query=query, folder=folder, **filters)

    def folder_index(self, folder: str) -> One:
        """Says how much of a folder can be searched, and which of its files cannot be read."""
        return self._call(Request("GET", _path("folders", folder, "index")))

    def skills(self, folder: str) -> One:
        """Returns a folder's `skills`, and the `problems` of those that cannot be used."""
        return self._call(Request("GET", _path("folders", folder, "skills")))

    def memory(self, user: str, *, tenant: str | None = None) -> One:
        """Returns the `files` of a user's memory. Each line names the turns that wrote it."""
        return self._call(_on_memory("GET", user, tenant))

    def write_memory(self, user: str, text: str, *, tenant: str | None = None, file: str = NOTES) -> One:
        """Replaces one file of a user's memory."""
        return self._call(_on_memory("PUT", user, tenant, file, {"text": text}))

    def edit_memory(
        self, user: str, old: str, new: str, *, tenant: str | None = None, file: str = NOTES
    ) -> One:
        """Replaces a text in one file of a user's memory. An empty `new` deletes it."""
        return self._call(_on_memory("PATCH", user, tenant, file, {"old": old, "new": new}))

    def delete_memory(self, user: str, *, tenant: str | None = None, file: str | None = None) -> One:
        """Deletes all of a user's memory, or one file."""
        return self._call(_on_memory("DELETE", user, tenant, file))

    def approvals(self, status: str = "pending", **filters: Any) -> Many:
        return self.items("approvals", status=status, **filters)

    def approve(
        self,
        approval: str,
        *,
        arguments: dict[str, JSON] | None = None,
        comment: str | None = None,
        by: str | None = None,
    ) -> One:
        """Lets a call go on, with `arguments` in place of its own if you give any."""
        return self._post_again(
            _path("approvals", approval),
            _given(verdict="approve", arguments=arguments, comment=comment, by=by),
        )

    def reject(self, approval: str, *, comment: str | None = None, by: str | None = None) -> One:
        return self._post_again(
            _path("approvals", approval), _given(verdict="reject", comment=comment, by=by)
        )

    def calls(self, conversation: str, **filters: Any) -> Many:
        """Lists a conversation's tool calls and steps, oldest first."""
        return self.items(_path("conversations", conversation, "calls"), **filters)

    def uncertain_calls(self, **filters: Any) -> Many:
        return self.items("calls", status="uncertain", **filters)

    def resolve(
        self, conversation: str, call: str, *, happened: bool, result: JSON = None, by: str | None = None
    ) -> One:
        """Says what became of an uncertain call."""
        path = _path("conversations", conversation, "calls", call, "resolve")
        return self._post_again(path, _given(happened=happened, result=result, by=by))

    def issue_token(
        self, scope: str, *, principal: Principal | dict[str, str] | None = None, **fields: JSON
    ) -> One:
        """Issues a token. Its secret is the answer's `token`, which is never shown again.

        A `chat` token that has a principal and no `conversation` reaches all of that user's own conversations.
        """
        return self._call(
            Request("POST", "tokens", _given(scope=scope, principal=_speaker(principal)) | fields)
        )

    def revoke_token(self, id: str) -> One:
        return self.delete("tokens", id)

    def put(self, kind: str, name: str, definition: JSON) -> One:
        """Declares a definition of a kind such as `agents`, `tools` or `schedules`."""
        return self._call(Request("PUT", _path(kind, name), definition))

    def get(self, kind: str, name: str) -> One:
        return self._call(Request("GET", _path(kind, name)))

    def delete(self, kind: str, name: str) -> One:
        return self._call(Request("DELETE", _path(kind, name)))

    def _call(self, request: Request) -> One:
        return self._one(self._transport.call(request))

    def _post_again(self, path: str, body: JSON = None) -> One:
        return self._call(Request("POST", path, body, harmless_twice=True))

    def _follow(self, conversation: str, turn: str, timeout: float | None) -> AsyncGenerator[TurnEvent, None]:
        path = _path("conversations", conversation, "turns", turn, "stream")
        return self._transport.turn_events(Request("GET", path), timeout)

    async def _ended(self, conversation: str, turn: str, timeout: float | None) -> JSON:
        async with aclosing(self._follow(conversation, turn, timeout)) as events:
            async for event in events:
                last = event
                # The stream begins with the turn's past, so its question may have been answered since.
                if event.type in ("tool", "question") and event.data.get("question"):
                    path = _path("conversations", conversation, "turns", turn)
                    now = await self._transport.call(Request("GET", path))
                    if any(wait["kind"] == "question" for wait in now.get("waiting_for", ())):
                        return now
        return last.data


def _message(
    conversation: str,
    text: str,
    agent: str | None = None,
    principal: Principal | dict[str, str] | None = None,
    files: Sequence[tuple[str, str, bytes]] = (),
    uploads: Sequence[str] = (),
    idempotency_key: str | None = None,
    **fields: JSON,
) -> Request:
    attachments = _attachments(files, uploads)
    body = _given(text=text, agent=agent, principal=_speaker(principal), attachments=attachments) | fields
    return Request(
        "POST", _path("conversations", conversation, "messages"), body, headers=_keyed(idempotency_key)
    )


def _attachments(files: Sequence[tuple[str, str, bytes]], uploads: Sequence[str]) -> list[JSON] | None:
    inline = [
        {"name": name, "media_type": media_type, "data": base64.b64encode(data).decode()}
        for name, media_type, data in files
    ]
    return [*inline, *({"upload": id} for id in ([uploads] if isinstance(uploads, str) else uploads))] or None


def _speaker(principal: Principal | dict[str, str] | None) -> JSON:
    return _given(**asdict(principal)) if isinstance(principal, Principal) else principal


def _on_memory(
    method: str, user: str, tenant: str | None, file: str | None = None, body: JSON = None
) -> Request:
    path = _path("users", user, "memory", *(() if file is None else ("files", file)))
    return Request(method, path, body, {"tenant": tenant})


def _keyed(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key or uuid.uuid4().hex}


def _path(*segments: str) -> str:
    return "/".join(map(segment, segments))


def _given(**fields: JSON) -> dict[str, JSON]:
    return {name: value for name, value in fields.items() if value is not None}
