"""Runs a framework's model calls and tool calls as steps of the current turn."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .._context import ModelStep, current_step, current_turn
from .._errors import StepFailed, Uncertain
from .._turn import Message, Turn
from .._values import BuiltInTool, Resolved, is_repeatable
from . import values

UNCERTAIN = (
    "The outcome of this call is unknown: it was started, and it may or may not have taken effect. "
    "Do not just call it again. Check whether it took effect if you can, and otherwise tell the user."
)
# With these codes Everturn refused the step, so no code of the user's raised anything.
REFUSED = frozenset(
    {"rejected", "approval_expired", "guard_blocked", "guard_failed", "arguments_not_editable"}
)
FATAL = frozenset({"budget_exceeded", "token_budget_exceeded", "model_not_priced", "cancelled"})


class Notice(Exception):
    """The model should read this text in place of a tool's result."""

    def __init__(self, text: str, *, failed: bool = True) -> None:
        super().__init__(text)
        self.text = text
        self.failed = failed


@dataclass
class Settings:
    """What holds for all the steps of one agent's run, and of the agents that it runs."""

    repeatable: frozenset[str] = frozenset()
    stream: bool | None = None
    screened: bool = False
    """The agent has code that may block or rewrite what its model says, such as a guardrail."""
    has_handed_off: bool = False
    steering: tuple[Any, ...] = ()
    """The steering messages so far, for a framework whose run cannot be given any."""

    @property
    def shows_text(self) -> bool:
        """Says whether readers get the model's text. Otherwise they get only the agent's final output."""
        return not self.screened if self.stream is None else self.stream


@dataclass(frozen=True)
class Scope:
    """One run of an agent, or one of its tool calls. Each counts its own steps, so that parallel ones cannot swap keys."""

    turn: Turn
    prefix: str = ""
    outermost: bool = True
    """This is the agent that answers the user, and not one that it runs."""
    settings: Settings = field(default_factory=Settings)
    gated: set[str] = field(default_factory=set)
    """The ids of the calls for which the framework asked for approval."""
    depth: int = 0

    @property
    def speaks(self) -> bool:
        return self.outermost and self.settings.shows_text

    @property
    def has_call_guards(self) -> bool:
        """Says whether even a call that needs no step of its own must have one, for the guards to judge."""
        return bool(self.turn._lease.offer.get("has_call_guards"))

    def built_in_tools(self, taken: Container[str] = ()) -> list[BuiltInTool]:
        """Returns the tools that Everturn offers the model. One of the agent's own keeps a name that it has taken."""
        return [tool for tool in self.turn.tools if self.outermost and tool.name not in taken]

    def key(self, name: str) -> str:
        return self.turn.key(self.prefix + name)

    def child(self, name: str, *, outermost: bool = False) -> Scope:
        outermost = self.outermost and outermost
        return replace(self, prefix=f"{self.key(name)}/", outermost=outermost, depth=self.depth + 1)

    def run(self) -> Scope:
        """Returns the scope of an agent's run that begins here."""
        return self.child("agent", outermost=self.depth == 0)

    def screen(self, screened: object) -> None:
        """Notes whether the running agent screens its model's text, which must then not reach readers first."""
        if screened and self.outermost:
            self.settings.screened = True

    async def model(
        self,
        ask: Callable[[ModelStep], Awaitable[Any]],
        *,
        name: str = "",
        key: str = "model",
        on_message: Callable[[Message], Awaitable[None]] | None = None,
    ) -> Any:
        """Runs repeatable work once. If it raises, every replay raises an exception of the same class.

        `on_message` adds a steering message to what `ask` will send. Only the agent that answers the user is steered.
        """
        if on_message and self.outermost and self.settings.has_handed_off:
            # The next word is the other agent's, and no framework would stop of its own accord.
            self.turn._lease.stop({"text": ""})
            raise asyncio.CancelledError
        key = self.key(key)
        try:
            return await self.turn.run_model(
                key, ask, name, on_message=on_message if self.outermost else None
            )
        except StepFailed as failure:
            error = await self._raised(key, failure) or failure
        raise error

    async def tool(
        self,
        name: str,
        call_id: str,
        arguments: dict[str, Any],
        call: Callable[[], Awaitable[Any]],
        *,
        repeatable: bool,
        approval: bool,
        editable: bool = True,
        show: Callable[[Any], str] | None = None,
    ) -> Any:
        """Runs a tool call once, and raises `Notice` if something other than the tool decided its outcome.

        If it is `editable`, `call` must use `edited_arguments`.
        """
        key = self.key(f"{name}:{call_id}")

        async def run() -> Any:
            with entered(replace(self, prefix="", outermost=False, depth=self.depth + 1)):
                return await call()

        repeatable = repeatable or name in self.settings.repeatable
        step = self.turn.run_tool(
            key, name, arguments, run, repeatable=repeatable, approval=approval, editable=editable, show=show
        )
        return await self._outcome(step, partial(self._raised, key))

    async def built_in(self, name: str, call_id: str, arguments: dict[str, Any]) -> str:
        """Has Everturn call a built-in tool once, and raises `Notice` unless the tool gave a result."""
        result = await self._outcome(self.turn.run_call(self.key(f"{name}:{call_id}"), name, arguments))
        self.settings.has_handed_off |= name in self.turn._handoffs.values()
        return str(result)

    async def _outcome(
        self,
        step: Awaitable[Any],
        raised: Callable[[StepFailed], Awaitable[BaseException | None]] | None = None,
    ) -> Any:
        try:
            result = await step
        except Uncertain as uncertain:
            raise Notice(f"{UNCERTAIN} ({uncertain})") from None
        except StepFailed as failure:
            if failure.code in FATAL:
                raise
            told = f"This call failed. ({failure.message})"
            if failure.code in REFUSED:
                told = f"{failure.message}\nDo not repeat it unless the user asks."
            error = (await raised(failure) if raised else None) or Notice(told)
        else:
            if isinstance(result, Resolved):
                raise Notice(str(result), failed=False)
            return result
        raise error

    async def _raised(self, key: str, failure: StepFailed) -> BaseException | None:
        """Returns the exception that failed the step, if the user's code raised one.

        A failed step stores only a code and a message, but frameworks decide on retries by an exception's class and
        attributes. So a further step stores those.
        """
        if failure.code in FATAL or failure.code in REFUSED:
            return None
        cause = failure.__cause__

        async def describe(_: ModelStep) -> Any:
            return cause and values.dump_error(cause)

        with suppress(StepFailed):
            if stored := await self.turn.run_model(f"{key}/exception", describe, name="exception"):
                return cause or values.load_error(stored)
        return cause


_scope: ContextVar[Scope | None] = ContextVar("everturn_framework_scope", default=None)


def current_scope() -> Scope | None:
    """Returns the scope for new steps, or nothing where a framework should run as it does without Everturn."""
    turn = current_turn()
    if turn is None:
        return None
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return None
    if loop is not turn._lease._loop:
        refuse_sync()
        return None
    scope = _scope.get()
    return (
        scope if scope is not None and scope.turn is turn else Scope(turn, outermost=current_step() is None)
    )


def edited_arguments() -> dict[str, Any] | None:
    """Returns what a guard or an approver has put in place of the running call's arguments, if either has."""
    step = current_step()
    return step.edited_arguments if step else None


def after_edit_note(edited: dict[str, Any], result: Any) -> Any:
    """Returns a tool's result after a note, without which the model would believe that its own arguments were used."""
    note = (
        f"[A guard or an approver changed this call's arguments to {json.dumps(edited, ensure_ascii=False)}]"
    )
    if isinstance(result, str):
        return f"{note}\n{result}"
    return [note, *result] if isinstance(result, list) else [note, result]


def refuse_sync() -> None:
    """Refuses a blocking run in a turn, where it would record nothing. In a step it may go on, as part of that step."""
    if current_turn() is not None and current_step() is None:
        raise TypeError(
            "A blocking run cannot record its steps. Make the agent's function async, and await the run."
        )


@contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


def root(turn: Turn, settings: Settings) -> Scope:
    """Returns the scope in which an agent that was given to `app.add` answers a turn."""
    return Scope(turn, settings=replace(settings))


def settings(repeatable: Iterable[str], stream: bool | None) -> Settings:
    if isinstance(repeatable, str):
        raise TypeError(f"`repeatable` is a list of tools' names, so write repeatable=[{repeatable!r}].")
    return Settings(frozenset(repeatable), stream)


def check_options(run: Callable[..., Any], options: dict[str, Any]) -> None:
    """Refuses a misspelt option now, and not in each turn."""
    try:
        inspect.signature(run).bind_partial(**options)
    except TypeError as error:
        raise TypeError(f"app.add passes further options to {run.__qualname__}, which {error}.") from None


def is_marked(*candidates: object) -> bool:
    """Says whether `everturn.repeatable` marked any of these, which are a tool and its function."""
    return any(map(is_repeatable, candidates))


async def for_turn(option: Any, turn: Turn) -> Any:
    """Returns an option's value, which the user may give as a function of the turn."""
    if not (inspect.isroutine(option) or isinstance(option, partial)):
        return option
    value = option(turn)
    return await value if inspect.isawaitable(value) else value


def or_as_it_is(encode: Callable[[Any], Any], result: Any) -> Any:
    """Encodes a tool's result. One that cannot be encoded goes on as it is, for the step to report as not stored.

    Raising instead would record a plain failure, and the model would repeat a call that has taken effect.
    """
    try:
        return encode(result)
    except Exception:
        return result
