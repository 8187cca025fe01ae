"""Plain values that pass between an agent's code and its turn."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

JSON: TypeAlias = Any
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Step:
    """A step's name with its options, to pass to `Turn.step` in place of the name."""

    name: str
    repeatable: bool = False
    """The step is safe to run again if it was cut off."""
    approval: bool = False
    """The step waits until a person approves it."""
    key: str | None = None
    """This tells apart steps of one name that may begin in any order. An order's id is a good one."""


@dataclass(frozen=True)
class Reply:
    """An agent's reply as text for people, and as JSON for programs."""

    text: str
    output: JSON = None


class Resolved(str):
    """What a person wrote when they said that an uncertain step did happen. It stands in for the step's result."""


@dataclass(frozen=True)
class PastTurn:
    """An earlier turn of the conversation."""

    text: str = ""
    reply: str = ""
    status: str = ""
    format: str | None = None
    """The form of `items`, if the turn saved any with `Turn.save_history`."""
    items: list[JSON] = field(default_factory=list)
    calls: list[JSON] = field(default_factory=list)
    """The calls of a turn that saved no items, each with its `name`, `arguments`, `status` and `result`."""
    agent: str | None = None
    """The agent that answered it, if one did."""
    person: dict[str, str] | None = None
    """This is not `None` if a person wrote the reply in the agent's place. It has their `name` if they gave one."""


@dataclass(frozen=True)
class Skill:
    """One of the agent's skills. `Turn.read_skill` reads what it says."""

    name: str
    description: str


@dataclass(frozen=True)
class BuiltInTool:
    """A tool that Everturn offers to the agent's model, such as `search`, `ask_user` or a handoff."""

    name: str
    description: str
    parameters: dict[str, JSON]
    """The JSON Schema of its arguments."""


def repeatable(function: F) -> F:
    """Marks a function as safe to run again, wherever it is used as a tool or a step."""
    try:
        function.__everturn_repeatable__ = True  # type: ignore[attr-defined]
    except (AttributeError, TypeError):
        # A bound method or a built-in function takes no attributes.
        return cast(F, repeatable(functools.update_wrapper(functools.partial(function), function)))
    return function


def is_repeatable(function: object) -> bool:
    return getattr(function, "__everturn_repeatable__", False) is True
