"""A turn, as an agent's code sees it."""

import asyncio
import hashlib
import inspect
import itertools
import json
import logging
from collections import Counter
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any, Literal, ParamSpec, TypeVar, overload

from pydantic import TypeAdapter, ValidationError

from . import _codec
from ._context import STEP, TURN, ModelStep, Principal
from ._errors import StepFailed
from ._lease import Ending, Lease, Work
from ._outcomes import NotStorable, fault, fault_of
from ._threads import in_thread, invoke
from ._values import JSON, BuiltInTool, PastTurn, Reply, Resolved, Skill, Step, is_repeatable

log = logging.getLogger("everturn")

P = ParamSpec("P")
T = TypeVar("T")
KEY_BYTES = 200
REQUEST_BYTES = 6 << 20


@dataclass(frozen=True)
class Attachment:
    """A file that came with the message."""

    name: str
    media_type: str
    size: int
    _lease: Lease = field(repr=False)
    _path: str = field(repr=False)

    async def read(self) -> bytes:
        return await self._lease.gateway.ask(f"{self._lease.path}{self._path}")


@dataclass(frozen=True)
class Message:
    """A message that the user sent to steer the running turn."""

    turn: str
    text: str
    files: list[Attachment]


class Turn:
    """One message to an agent, and the means to answer it durably.

    If the worker dies or the turn waits, the agent's function runs again from the top, and each step that has an
    outcome returns it without running. So keep everything that has an effect, or may differ between runs, in a step.
    """

    def __init__(self, lease: Lease) -> None:
        offer = lease.offer
        self.id: str = str(offer.get("turn", ""))
        self.agent: str = offer["name"]
        self.conversation: str = offer["conversation"]
        self.channel: JSON = offer.get("channel")
        self.principal: Principal | None = lease.principal
        self.text: str = offer.get("text", "")
        self.instructions: str | None = offer.get("instructions")
        self.timezone: str | None = offer.get("timezone")
        self.has_memory: bool = "memory" in offer
        """The agent has memory, and the conversation is one person's."""
        self.memory: list[str] = offer.get("memory", [])
        """The lines of that person's memory that belong in a prompt, as they were when the turn began."""
        self.memory_note: str | None = offer.get("memory_note")
        """A text for a user's message, which shows those lines to a model as data."""
        self.skills = [Skill(skill["name"], skill["description"]) for skill in offer.get("skills", ())]
        self.skill_instructions: str | None = offer.get("skill_instructions")
        """A text for the system prompt, which lists the skills."""
        self.tools = [
            BuiltInTool(tool["name"], tool["description"], tool["parameters"])
            for tool in offer.get("tools", ())
        ]
        self.response_schema: JSON = offer.get("response_schema")
        self.files = _attachments(offer, lease, "")
        self.history = [_past_turn(past) for past in offer.get("history", ())]
        self.handoff = _past_turn(offer["handoff"]) if "handoff" in offer else None
        """What another agent said and did in this turn, if it handed the turn to this one."""
        self._handoffs: dict[str, str] = offer.get("handoffs", {})
        self._lease = lease
        self._counts: Counter[str] = Counter()
        self._saved: JSON = None
        self._steps: list[tuple[str, Coroutine[Any, Any, Any]]] = []

    @overload
    def step(
        self, name: str | Step, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self, name: str | Step, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    def step(
        self, name: str | Step, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Coroutine[Any, Any, Any]:
        """Runs a sync or async function at most once, and records its outcome.

        The result is read back from JSON, as the function's return annotation if it has one. This raises `StepFailed`
        if the function raised or a person rejected it, and `Uncertain` if it was cut off.
        """
        options = Step(name) if isinstance(name, str) else name
        if not callable(function):
            raise TypeError(
                f"The step {options.name!r} needs a function. Pass it uncalled, before its arguments."
            )
        key = self.key(options.name if options.key is None else f"{options.name}:{options.key}")
        arguments = self._arguments(options.name, lambda: _codec.arguments_of(function, args, kwargs))
        adapter = _codec.result_adapter(function)
        repeatable = options.repeatable or is_repeatable(function)
        begin = _begin(
            key,
            "step",
            options.name,
            arguments=arguments,
            repeatable=repeatable,
            approval=options.approval,
            editable=True,
        )

        async def run(_: ModelStep) -> JSON:
            context = STEP.get()
            if context is None or context.edited_arguments is None:
                return storable(await invoke(function, *args, **kwargs), adapter)
            try:
                edited = _codec.with_arguments(function, args, kwargs, context.edited_arguments)
            except (TypeError, ValueError) as error:
                message = f"The step {options.name!r} did not run, because its approver's arguments do not fit: {error}"
                raise StepFailed("invalid_arguments", message) from None
            return storable(await invoke(edited), adapter)

        return self._to_await(options.name, self._decoded(Work(begin, run, repeatable=repeatable), adapter))

    def sleep(self, seconds: float | timedelta) -> Coroutine[Any, Any, None]:
        """Waits for a time, without holding a process."""
        return self._to_await(
            "sleep", self._lease.step(Work(_begin(self.key("sleep"), "sleep", "", seconds=_seconds(seconds))))
        )

    def wait_for(self, signal: str, *, timeout: float | timedelta | None = None) -> Coroutine[Any, Any, JSON]:
        """Waits for the conversation's next signal of this name, and returns its data.

        After `timeout` seconds, it raises `StepFailed` with the code `timeout`.
        """
        seconds = None if timeout is None else _seconds(timeout)
        return self._to_await(
            signal,
            self._lease.step(Work(_begin(self.key(f"signal:{signal}"), "signal", signal, seconds=seconds))),
        )

    def call(self, tool: str, /, **arguments: Any) -> Coroutine[Any, Any, str]:
        """Has Everturn call one of the project's tools, which the agent must name in its `tools`."""
        return self._to_await(tool, self.run_call(self.key(f"call:{tool}"), tool, arguments))

    def search(
        self, query: str, *, only: Literal["documents", "memory", "conversations"] | None = None
    ) -> Coroutine[Any, Any, list[dict[str, JSON]]]:
        """Searches the agent's knowledge, and with memory also the user's memory and past conversations.

        It returns the best results first. Each has a `passage`, and a `path`, a `memory` or a `conversation`.
        """
        key, arguments = self.key("call:search"), {"query": query, **({"in": only} if only else {})}

        async def search() -> list[dict[str, JSON]]:
            return list(json.loads(await self.run_call(key, "search", arguments))["results"])

        return self._to_await("search", search())

    def remember(self, text: str) -> Coroutine[Any, Any, str]:
        """Adds to the user's memory, for later turns. It raises `StepFailed` unless `has_memory` is true."""
        return self.call("remember", text=text)

    def read_skill(self, name: str, path: str | None = None) -> Coroutine[Any, Any, str]:
        """Returns a skill's instructions, or another file in its directory."""
        return self.call("read_skill", name=name, **({"path": path} if path else {}))

    def ask(self, agent: str, task: str) -> Coroutine[Any, Any, str]:
        """Hands a task to another agent, and returns its reply."""
        stored = self._arguments(agent, lambda: {"task": task})
        return self._to_await(
            agent, self._lease.step(Work(_begin(self.key(f"ask:{agent}"), "agent", agent, arguments=stored)))
        )

    @overload
    def ask_user(
        self, question: str, *, choices: Sequence[str] = (), schema: None = None
    ) -> Coroutine[Any, Any, str]: ...

    @overload
    def ask_user(
        self, question: str, *, choices: Sequence[str] = (), schema: type[T]
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def ask_user(
        self, question: str, *, choices: Sequence[str] = (), schema: dict[str, JSON]
    ) -> Coroutine[Any, Any, JSON]: ...

    def ask_user(
        self, question: str, *, choices: Sequence[str] = (), schema: Any = None
    ) -> Coroutine[Any, Any, Any]:
        """Asks the user, waits without holding a process, and returns the answer. It may be none of the `choices`.

        With a JSON Schema or a type such as a pydantic model, it returns a value of that shape. It raises `StepFailed`
        with the code `answer_invalid` if the answer has another, and with `question_expired` if none comes.
        """
        arguments: dict[str, JSON] = {"question": question, **({"choices": choices} if choices else {})}
        adapter = _codec.ANY if schema is None or isinstance(schema, dict) else _codec.adapter_of(schema)
        if schema is not None:
            arguments["schema"] = schema if isinstance(schema, dict) else adapter.json_schema()
        key = self.key("call:ask_user")

        async def ask() -> Any:
            text = await self.run_call(key, "ask_user", arguments)
            try:
                return text if schema is None else adapter.validate_json(text)
            except ValidationError as error:
                raise StepFailed(
                    "answer_invalid", f"the user's answer does not fit the schema: {text}"
                ) from error

        return self._to_await("ask_user", ask())

    def take_messages(self) -> Coroutine[Any, Any, list[Message]]:
        """Returns the messages that have been sent to steer this turn, each once. This turn then answers them too."""
        return self._to_await("take_messages", self._take_messages(self.key("call:take_messages")))

    def hand_off(self, agent: str, reason: str | None = None) -> Coroutine[Any, Any, None]:
        """Hands the conversation to one of the agent's `handoffs`, who goes on with this turn once your function returns."""
        if agent not in self._handoffs:
            raise ValueError(f"The agent {self.agent!r} has no handoff to {agent!r}. Name it in `handoffs`.")
        tool = self._handoffs[agent]
        key = self.key(f"call:{tool}")

        async def hand_off() -> None:
            await self.run_call(key, tool, {"reason": reason} if reason else {})

        return self._to_await(tool, hand_off())

    def say(self, text: str) -> Coroutine[Any, Any, None]:
        """Adds to the reply now. A replay does not say it again."""

        async def run(step: ModelStep) -> None:
            step.write(text)

        return self._to_await("say", self.run_model(self.key("say"), run, "say"))

    def stream(
        self,
        name: str,
        function: Callable[P, AsyncIterable[str] | Iterable[str]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Coroutine[Any, Any, str]:
        """Adds to the reply each text that a generator yields, and returns them joined.

        If it is cut off, it runs again and readers start over, so it must be safe to repeat.
        """

        def write_all(step: ModelStep, texts: Iterable[str]) -> None:
            context = STEP.get()
            for text in texts:
                if context and context.cancelled.is_set():
                    return
                step.write(text)

        async def run(step: ModelStep) -> str:
            is_async = inspect.isasyncgenfunction(function)
            texts = function(*args, **kwargs) if is_async else await invoke(function, *args, **kwargs)
            if isinstance(texts, AsyncIterable):
                async for text in texts:
                    step.write(text)
            else:
                await in_thread(lambda: write_all(step, texts))
            return step.text

        return self._to_await(name, self.run_model(self.key(name), run, name))

    def save_history(self, format: str, items: list[JSON], replaces: bool = False) -> None:
        """Keeps what this turn adds to the history, in a form of your own, for the `history` of later turns."""
        self._saved = {"format": format, "items": items, "replaces": replaces}

    def key(self, name: str) -> str:
        """Returns the key of the next step of this name, which is the same in each replay."""
        outer = STEP.get()
        name = f"{outer.key}/{name}" if outer else name
        self._counts[name] += 1
        return f"{name}#{self._counts[name]}"

    async def run_model(
        self,
        key: str,
        fn: Callable[[ModelStep], Awaitable[JSON]],
        name: str = "",
        *,
        on_message: Callable[[Message], Any] | None = None,
    ) -> JSON:
        """Runs a model call that has no outcome yet, and returns its JSON as stored.

        With `on_message`, each steering message that waits is first given to that function, in every replay too.
        """
        for count in itertools.count(1):
            steering_key = _stored_key(f"{key}/messages#{count}") if on_message else None
            try:
                return await self._lease.step(Work(_begin(key, "model", name, steering_key=steering_key), fn))
            except StepFailed as failure:
                if not (on_message and steering_key and failure.code == "steered"):
                    raise
            for message in await self._take_messages(steering_key):
                if inspect.isawaitable(adding := on_message(message)):
                    await adding

    async def run_tool(
        self,
        key: str,
        name: str,
        arguments: dict[str, JSON],
        fn: Callable[[], Awaitable[JSON]],
        *,
        repeatable: bool = False,
        approval: bool = False,
        user_may_approve: bool = False,
        editable: bool = False,
        show: Callable[[JSON], str] | None = None,
    ) -> JSON:
        """Runs a tool that a model chose and that has no outcome yet, and returns its JSON as stored.

        People are shown what `show` makes of the result. `editable` promises that `fn` uses its context's
        `edited_arguments` if there are any. Without it, a call whose arguments have been changed fails.
        """
        begin = _begin(
            key,
            "tool",
            name,
            arguments=self._arguments(name, lambda: _codec.stable_json(arguments)),
            repeatable=repeatable,
            approval=approval,
            user_may_approve=user_may_approve,
            editable=editable,
        )
        return await self._lease.step(Work(begin, lambda _: fn(), show, repeatable))

    def run_call(self, key: str, name: str, arguments: dict[str, JSON]) -> Coroutine[Any, Any, str]:
        """Works like `call` under a key of your own, for a call that a model chose."""
        stored = self._arguments(name, lambda: _codec.stable_json(arguments))
        return self._lease.step(Work(_begin(key, "call", name, arguments=stored)))

    async def _take_messages(self, key: str) -> list[Message]:
        return [
            Message(it["turn"], it["text"], _attachments(it, self._lease, f"/messages/{it['turn']}"))
            for it in json.loads(await self.run_call(key, "take_messages", {}))
        ]

    def _to_await(self, name: str, step: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        self._steps.append((name, step))
        return step

    def _check_awaited(self) -> None:
        """Without this, a forgotten `await` would give a turn that succeeds and has done nothing."""
        for name, step in self._steps:
            if inspect.getcoroutinestate(step) == inspect.CORO_CREATED:
                raise StepFailed("step_not_awaited", f"The step {name!r} never ran. Write `await` before it.")

    def _arguments(self, name: str, make: Callable[[], JSON]) -> JSON:
        try:
            return _codec.as_stored(make(), self._lease.offer["result_bytes"])
        except (TypeError, ValueError, RecursionError) as error:
            message = (
                f"The step {name!r} did not run, because its arguments cannot be stored: {error}. Pass only data, "
                "and bind anything else to the function with functools.partial."
            )
            raise StepFailed("arguments_not_stored", message) from error

    async def _decoded(self, work: Work, adapter: TypeAdapter[Any]) -> Any:
        result = await self._lease.step(work)
        if adapter is _codec.ANY:
            return result
        try:
            return adapter.validate_json(result if isinstance(result, Resolved) else json.dumps(result))
        except ValidationError as error:
            if isinstance(result, Resolved):
                return result
            # This ends the turn, because code that caught an exception here might run the step again.
            message = (
                f"The step {work.begin['name']!r} ran, but its result does not fit the function's return annotation. "
                f"Correct the annotation or the function. {error}"
            )
            log.error("%s", message)
            self._lease.fail("result_not_decoded", message)
            raise asyncio.CancelledError from error


async def answer(lease: Lease, agent: Callable[[Turn], Any]) -> Ending:
    """Runs an agent's function, and returns the body of the request that ends its turn."""
    turn = Turn(lease)
    TURN.set(turn)
    try:
        reply = await invoke(agent, turn)
        turn._check_awaited()
    except (Exception, SystemExit) as error:
        log.error("The agent %r failed in %r.", turn.agent, turn.conversation, exc_info=error)
        ending: dict[str, JSON] = {"error": fault_of(error)}
    else:
        ending = {}
    try:
        ending = ending or _reply_body(reply)
        if turn._saved:
            ending["history"] = _codec.as_stored(turn._saved, REQUEST_BYTES)
    except (TypeError, ValueError, RecursionError) as error:
        message = (
            f"The reply or the history of the agent {turn.agent!r} cannot be stored: {error}. "
            "Return a text, JSON data, a dataclass or a pydantic model."
        )
        log.error("%s", message)
        return {"error": fault("reply_not_stored", message)}
    return ending


def _reply_body(reply: object) -> dict[str, JSON]:
    if reply is None or isinstance(reply, str):
        return {"text": reply or ""}
    if isinstance(reply, Reply) and reply.output is None:
        return {"text": reply.text}
    output = _codec.as_stored(
        _codec.to_json(reply.output if isinstance(reply, Reply) else reply), REQUEST_BYTES
    )
    return {
        "text": reply.text if isinstance(reply, Reply) else json.dumps(output, ensure_ascii=False),
        "output": output,
    }


def storable(result: object, adapter: TypeAdapter[Any] = _codec.ANY) -> JSON:
    try:
        return _codec.to_json(result, adapter)
    except Exception as error:
        raise NotStorable(str(error)) from error


def _attachments(message: JSON, lease: Lease, path: str) -> list[Attachment]:
    return [
        Attachment(file.get("name", ""), file["media_type"], file["bytes"], lease, f"{path}/files/{index}")
        for index, file in enumerate(message.get("files", ()))
    ]


def _past_turn(past: JSON) -> PastTurn:
    return PastTurn(**{it.name: past[it.name] for it in fields(PastTurn) if past.get(it.name) is not None})


def _stored_key(key: str) -> str:
    data = key.encode(errors="replace")
    return hashlib.sha256(data).hexdigest() if len(data) > KEY_BYTES or not key.isprintable() else key


def _begin(key: str, kind: str, name: str, **options: JSON) -> dict[str, JSON]:
    given = {option: value for option, value in options.items() if value is not None and value is not False}
    return {"key": _stored_key(key), "kind": kind, **({"name": name} if name else {}), **given}


def _seconds(length: float | timedelta) -> float:
    return max(length.total_seconds() if isinstance(length, timedelta) else length, 0)
