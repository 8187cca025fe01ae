"""Turns a conversation into a framework's input, and a framework's output into a reply."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from .._turn import REQUEST_BYTES, Message, Turn
from .._values import PastTurn, Reply

T = TypeVar("T")

# The history is bounded, so attachments beyond this are shown to the model only in their own turn.
MAX_SAVED_ATTACHMENT_BYTES = 256 * 1024
TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")
BINARY_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


@dataclass(frozen=True)
class Attachment:
    """An image or a PDF."""

    name: str
    media_type: str
    data: bytes

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()


Content = list[str | Attachment]


async def read_message(message: Turn | Message) -> tuple[Content, Content]:
    """Returns a turn's message, or one that steers it, as the model gets it now and as later turns get it."""
    text = "\n\n".join(
        filter(None, [message.text, _of_handoff(message) if isinstance(message, Turn) else ""])
    )
    now: Content = [text] if text or not message.files else []
    later = list(now)
    room = MAX_SAVED_ATTACHMENT_BYTES
    for file in message.files:
        media_type = file.media_type.partition(";")[0].strip().lower()
        label = f"The user attached the file {_json(file.name)} ({media_type})"
        part: str | Attachment = f"{label}, which cannot be shown here."
        data = await file.read() if media_type.startswith(TEXT_TYPES + BINARY_TYPES) else b""
        if media_type in BINARY_TYPES:
            part = Attachment(file.name, media_type, data)
        elif media_type.startswith(TEXT_TYPES):
            part = f"{label}:\n\n{data.decode(errors='replace')}"
        now.append(part)
        fits = len(data) <= room
        later.append(part if fits else f"{label}, which is no longer shown.")
        room -= len(data) if fits else 0
    return now, later


def _of_handoff(turn: Turn) -> str:
    """Returns a note if the conversation has passed to this agent, whose model would take all the replies for its own."""
    earlier = turn.handoff or next((past for past in reversed(turn.history) if past.agent), None)
    if earlier is None or earlier.agent == turn.agent:
        return ""
    notes = [
        f"The agent {_json(earlier.agent)} wrote the latest replies. You, {_json(turn.agent)}, answer from here on."
    ]
    if turn.handoff and turn.handoff.reply:
        notes.append(f"Its reply to this message so far was: {_json(turn.handoff.reply)}")
    if turn.handoff:
        notes.append(f"Its tool calls for this message were: {_json(turn.handoff.calls)}")
    return f"[{' '.join(notes)}]"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def instructions(turn: Turn) -> str:
    """Returns what follows the agent's own system prompt, which may be nothing."""
    return "\n\n".join(filter(None, [turn.instructions, turn.skill_instructions]))


def after_note(note: str, content: str | Sequence[T], text_part: Callable[[str], T]) -> str | list[T]:
    """Returns the content of the first user's message, with the note of that user's memory before it.

    There the note is data and not instructions, and the provider's cache holds until the memory changes. It is no
    message of its own, because some servers refuse two of the user's in a row.
    """
    return f"{note}\n\n{content}" if isinstance(content, str) else [text_part(note), *content]


def read_history(
    turn: Turn,
    format: str,
    load: Callable[[list[Any]], Sequence[T]],
    convert: Callable[[str, str], Sequence[T]],
) -> list[T]:
    """Returns the earlier turns. Those that are not saved in this format are converted from a message and an answer."""
    items: list[T] = []
    for past in turn.history:
        if past.format != format or not past.items:
            items += convert(_with_notes(past), past.reply or "(no reply)")
            continue
        items += load(past.items)
        if resolved := [call for call in past.calls if call["status"] != "uncertain"]:
            note = f"[The outcome of these tool calls is now known: {_json(resolved)}]"
            items += convert(note, "(no reply)")
    return items


def save_history(turn: Turn, format: str, items: list[Any], *, replaces: bool = False) -> None:
    """Saves the turn's items unless they are too large to send. Later turns then get its reply and its calls instead."""
    if len(_json(items).encode(errors="replace")) <= REQUEST_BYTES:
        turn.save_history(format, items, replaces)


def _with_notes(past: PastTurn) -> str:
    """The notes go with the user's message, because a model imitates what it seems to have written itself."""
    notes = [] if past.status == "succeeded" else [f"[This turn ended with the status {past.status}.]"]
    if past.person is not None:
        name = f", {_json(past.person['name'])}," if "name" in past.person else ""
        notes.append(f"[A human operator{name} wrote the next reply in your place.]")
    if past.calls:
        notes.append(f"[The tool calls of this turn were: {_json(past.calls)}]")
    return "\n\n".join([past.text or "(no text)", *notes])


def reply(output: object, said: str, *, shown: bool) -> Reply:
    """Returns the reply for an agent's output, given the text of its last model call and whether readers saw that."""
    if isinstance(output, str) or output is None:
        return Reply(output or "")
    data = to_jsonable_python(output)
    # If the model wrote the output as its text, readers already have it.
    with suppress(ValueError):
        json.loads(said if shown else "")
        return Reply(said, data)
    return Reply(_json(data), data)
