"""Guards: tools that judge a message, a call or a reply before it takes effect."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ._values import JSON

FACTS = ("on", "text", "files", "tool", "arguments")


@dataclass(frozen=True)
class Guard:
    """One of an agent's guards. `tool` names the tool that judges, which may be of any kind."""

    tool: str
    on: Literal["message", "call", "reply"]
    tools: Sequence[str] = ()
    """The tools whose calls it judges. The default is all tools."""


@dataclass(frozen=True)
class Verdict:
    """What a guard answers. Make one with `allow`, `rewrite`, `block` or `ask`."""

    verdict: Literal["allow", "rewrite", "block", "ask"]
    reason: str | None = None
    text: str | None = None
    arguments: dict[str, JSON] | None = None

    @classmethod
    def allow(cls) -> Verdict:
        return cls("allow")

    @classmethod
    def rewrite(cls, replacement: str | dict[str, JSON]) -> Verdict:
        """Puts a text in the place of a message or a reply, or arguments in the place of a call's."""
        if isinstance(replacement, str):
            return cls("rewrite", text=replacement)
        return cls("rewrite", arguments=replacement)

    @classmethod
    def block(cls, reason: str | None = None, *, text: str | None = None) -> Verdict:
        """Fails the turn or the call. The user is shown `text` in place of a reply."""
        return cls("block", reason, text)

    @classmethod
    def ask(cls, reason: str | None = None) -> Verdict:
        """Leaves the decision to a person, who is shown the reason."""
        return cls("ask", reason)


def check_parameters(name: str, function: Callable[..., Any]) -> None:
    """Refuses a guard that could never be called, because it would block everything that it judges."""
    parameters = inspect.signature(function).parameters.values()
    if not any(each.name in FACTS for each in parameters):
        raise TypeError(f"The guard {name!r} must take at least one of {', '.join(FACTS)}.")
    for each in parameters:
        if each.name not in FACTS and each.default is each.empty and "Context" not in str(each.annotation):
            raise TypeError(f"The guard {name!r} takes {each.name!r}, but is given only {', '.join(FACTS)}.")
