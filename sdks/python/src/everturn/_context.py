"""What a running function can learn about its step and its turn."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._turn import Turn


@dataclass(frozen=True)
class Principal:
    """The user who is speaking."""

    user: str
    tenant: str | None = None


@dataclass
class Context:
    """The circumstances of a running tool or step. In a test of a tool, you can make one yourself."""

    conversation: str = ""
    principal: Principal | None = None
    idempotency_key: str = ""
    """It is the same each time that this step runs, and for no other step."""
    approved: bool = False
    """A person has approved this step."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """This is set when nobody waits for the result any longer."""
    key: str = ""
    edited_arguments: dict[str, Any] | None = None
    """What a guard or an approver has put in place of the step's arguments, if either has."""
    _on_progress: Callable[[str | None, float | None], None] | None = field(default=None, repr=False)

    def progress(self, message: str | None = None, *, fraction: float | None = None) -> None:
        """Shows the user how far the work is. It returns at once, and any thread may call it as often as it likes."""
        if not (message is None or isinstance(message, str)):
            raise TypeError(f"A report's message must be a text, and this is a {type(message).__name__}.")
        if fraction is not None and not 0 <= fraction <= 1:
            raise ValueError(f"The fraction must be from 0 to 1, and is {fraction}.")
        if self._on_progress:
            self._on_progress(message, None if fraction is None else float(fraction))


StepContext = Context


class ModelStep:
    """A running model call, whose text readers see as it grows."""

    def __init__(self, on_write: Callable[[str], None] = lambda text: None) -> None:
        self.model: str | None = None
        """The model, as `PROVIDER/NAME`."""
        self._on_write = on_write
        self._written: list[str] = []
        self._text: str | None = None
        self._usage: dict[str, Any] | None = None

    def write(self, text: str) -> None:
        """Shows readers some more text. Any thread may call it."""
        if not isinstance(text, str):
            raise TypeError(f"Only text can be streamed, and this is a {type(text).__name__}.")
        if text:
            self._written.append(text)
            self._on_write(text)

    @property
    def text(self) -> str:
        """What the step adds to the turn's text. Unless you set it, it is all that was written."""
        return "".join(self._written) if self._text is None else self._text

    @text.setter
    def text(self, text: str) -> None:
        self._text = text

    @property
    def usage(self) -> dict[str, Any] | None:
        """The call's `input_tokens` and `output_tokens`, and optionally other numbers such as `cost_usd`."""
        return self._usage

    @usage.setter
    def usage(self, usage: dict[str, Any] | None) -> None:
        given = {name: value for name, value in (usage or {}).items() if value is not None}
        has_totals = all(isinstance(given.get(name), int) for name in ("input_tokens", "output_tokens"))
        are_amounts = all(isinstance(it, int | float) and 0 <= it < math.inf for it in given.values())
        if given and not (has_totals and are_amounts):
            raise ValueError(
                f"Usage needs whole input_tokens and output_tokens, and holds only amounts: {usage}"
            )
        self._usage = given or None


TURN: ContextVar[Turn | None] = ContextVar("everturn_turn", default=None)
STEP: ContextVar[Context | None] = ContextVar("everturn_step", default=None)


def current_turn() -> Turn | None:
    """Returns the turn that the calling code answers, if there is one."""
    return TURN.get()


def current_step() -> Context | None:
    """Returns the context of the tool or step that the calling code runs in, if there is one."""
    return STEP.get()
