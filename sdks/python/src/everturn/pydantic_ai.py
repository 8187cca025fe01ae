"""Makes a pydantic-ai agent durable.

```python
agent = Agent("openai:gpt-5", tools=[refund], capabilities=[everturn.pydantic_ai.Durable()])
app.add("support", agent)
```
"""

from __future__ import annotations

import inspect
import json
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Literal
from weakref import WeakValueDictionary

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, StructuredDict
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    ReinjectSystemPrompt,
    WrapperCapability,
    WrapRunHandler,
)
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    BoundDurableOperation,
    DurabilityEngineSpec,
    DurableOperation,
    DurableOperationBackend,
    JournalOperationNamer,
    ModelRequestId,
    ToolsetCallToolParams,
    durable_unit_scope,
)
from pydantic_ai.exceptions import (
    ApprovalRequired,
    ModelEmptyResponseError,
    ModelRetry,
    ToolFailed,
    UserError,
)
from pydantic_ai.messages import (
    AgentStreamEvent,
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    SystemPromptPart,
    TextPart,
    TextPartDelta,
    ToolReturn,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.run import AgentRunResult
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import AgentDepsT, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, ValidationError, core_schema

from ._context import ModelStep
from ._frameworks import conversation, steps
from ._frameworks.streaming import EmptyStream, stream_or_ask
from ._turn import Message, Turn
from ._values import Reply

__all__ = ["Durable", "adapt"]

FORMAT = "pydantic-ai"
SCREENING_HOOKS = (
    "after_model_request",
    "after_output_validate",
    "before_output_process",
    "after_output_process",
    "after_run",
)

# Everturn checks a built-in tool's arguments against its schema.
ANY_OBJECT = SchemaValidator(core_schema.dict_schema())

# This is set while a model call runs whose text is for the reader.
_speaking: ContextVar[ModelStep | None] = ContextVar("everturn_speaking", default=None)


class Durable(BaseDurabilityCapability[AgentDepsT]):
    """Makes each model call and tool call of the agent a step. Outside a turn it changes nothing.

    Other engines run a step in another process, so their agents, toolsets and models need names to be found by.
    A step of Everturn's runs where the agent does, so this class needs none, and overrides the methods that ask for them.
    """

    engine_spec: ClassVar[DurabilityEngineSpec] = DurabilityEngineSpec(
        engine_name="Everturn", durable_unit_noun="step", durable_container_noun="turn", codec=JSON_CODEC
    )

    def __init__(self) -> None:
        super().__init__(name="agent")
        self._live_models: WeakValueDictionary[str, Model] = WeakValueDictionary()

    @property
    def in_durable_context(self) -> bool:
        return steps.current_scope() is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[Any]:
        return _Backend()

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if (scope := steps.current_scope()) is None:
            return await handler()
        with steps.entered(scope.run()) as run:
            run.screen(_screens(ctx))
            return await super().wrap_run(ctx, handler=handler)

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT] | None:
        return _Tools(toolset, self._recorder) if self.in_durable_context else None

    def get_wrapper_model(self, model: Model) -> Model | None:
        step = _speaking.get()
        return _Streaming(model, step) if step is not None and self.in_durable_context else None

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Lets the calls that need approval go on to their steps, which then wait for a person."""
        if (scope := steps.current_scope()) is None or not requests.approvals:
            return None
        scope.gated.update(call.tool_call_id for call in requests.approvals)
        return requests.build_results(approve_all=True)

    def _bind_to_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> None:
        # The base class's wrapper also records what a tool emits and enqueues, so every call is passed through one.
        self._recorder: AbstractToolset[AgentDepsT] = self._build_function_toolset(_Forwarder(id="tools"))

    def _companion_capabilities(self) -> list[AbstractCapability[AgentDepsT]]:
        return [_AddedTools(self._recorder), *super()._companion_capabilities()]

    def _bind_models(self, agent: AbstractAgent[AgentDepsT, Any]) -> None:
        if agent.model is not None:
            super()._bind_models(agent)

    def _model_id_for_request(self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext) -> str:
        return self._find_model_id(request_context.model)

    def _find_model_id(self, model: Model) -> str:
        self._live_models[model_id := f"everturn:{id(model)}"] = model
        return model_id

    @property
    def _registered_models(self) -> dict[str, Model]:
        return {**super()._registered_models, **self._live_models}

    def _model_stream_event_handler(self) -> EventStreamHandler[AgentDepsT] | None:
        """Shows readers the text of a run that streams of its own accord, because something listens to its events."""
        step = _speaking.get()
        return None if step is None else lambda _, events: _write(step, events)


@dataclass
class _AddedTools(AbstractCapability[Any]):
    """Makes steps of the tools that other capabilities add outside `Durable`, which is the innermost."""

    recorder: AbstractToolset[Any]

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return toolset.visit_and_replace(self) if steps.current_scope() else None

    def __call__(self, leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Tools(leaf, self.recorder)


class _Backend(DurableOperationBackend[Any]):
    def bind(self, operation: DurableOperation[Any, Any, Any]) -> BoundDurableOperation[Any, Any, Any]:
        return _Operation(operation)

    def config_for_tool(
        self, operation: DurableOperation[Any, Any, Any], *, tool: object | None, tool_name: str
    ) -> dict[str, Any] | Literal[False]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


class _Operation(BoundDurableOperation[Any, Any, Any]):
    """Runs one of pydantic-ai's durable operations as a step."""

    def __init__(self, operation: DurableOperation[Any, Any, Any]) -> None:
        self._operation = operation

    @property
    def operation(self) -> DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        if (scope := steps.current_scope()) is None:
            return await self._operation.handler(params)
        identity = self._operation.operation_id
        if isinstance(params, ToolsetCallToolParams):
            stored = await self._call_tool(scope, params)
        elif isinstance(identity, ModelRequestId):
            # A request that goes on from a suspended response has no place for another message.
            has_place = isinstance(params.messages[-1], ModelRequest)
            stored = await scope.model(
                partial(self._ask_model, scope, params),
                name=identity.model_name,
                on_message=partial(_steer, params) if has_place else None,
            )
        else:
            name = JournalOperationNamer("").operation_name(identity).lstrip("_").partition(".everturn:")[0]
            # The hooks of parallel tool calls run in any order, so each call counts its own operations.
            call_id = getattr(getattr(params, "run_context", None), "tool_call_id", None)
            key = f"{name}:{call_id}" if call_id else name
            stored = await scope.model(lambda _: self._encoded(params), name=name, key=key)
        return self._operation.result_codec.load(stored)

    async def _run(self, params: Any) -> Any:
        with durable_unit_scope():
            return await self._operation.handler(params)

    async def _encoded(self, params: Any) -> Any:
        return self._operation.result_codec.dump(await self._run(params))

    async def _ask_model(self, scope: steps.Scope, params: Any, step: ModelStep) -> Any:
        token = _speaking.set(step if scope.speaks else None)
        try:
            result = await self._run(params)
        finally:
            _speaking.reset(token)
        response: ModelResponse = result if isinstance(result, ModelResponse) else result.response
        step.text = _text(response) if scope.speaks else ""
        step.model = "/".join(filter(None, [response.provider_name, response.model_name]))
        usage = response.usage
        step.usage = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cached_input_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "reasoning_tokens": usage.output_reasoning_tokens,
        }
        stored = self._operation.result_codec.dump(result)
        return _compact(result, stored) if result is response else stored

    async def _call_tool(self, scope: steps.Scope, params: ToolsetCallToolParams) -> Any:
        assert isinstance(params.tool, _Forwarded)

        async def call() -> Any:
            result = await self._run(params)
            # These three are raised again, so that people do not see a call that succeeded.
            if result.kind == "approval_required" and result.side_effects is None:
                raise ApprovalRequired(result.metadata)
            failure = {"model_retry": ModelRetry, "tool_failed": ToolFailed}.get(result.kind)
            if failure is not None and result.side_effects is None:
                raise failure(result.message)
            return steps.or_as_it_is(self._operation.result_codec.dump, result)

        call_id = params.ctx.tool_call_id or ""
        arguments = _arguments(params.ctx, params.name, params.tool_args)
        return await scope.tool(
            params.name,
            call_id,
            arguments,
            call,
            repeatable=_repeatable(params.tool.tool),
            approval=_is_gated(params.ctx),
            show=_show,
        )


async def _steer(params: Any, message: Message) -> None:
    """Adds a message to the request that is about to be sent, and to its original in the run's history."""
    now, _ = await conversation.read_message(message)
    part = UserPromptPart(_prompt(now))
    kept = next(each for each in reversed(params.run_context.messages) if isinstance(each, ModelRequest))
    for request in {id(each): each for each in (params.messages[-1], kept)}.values():
        request.parts = [*request.parts, part]


@dataclass(kw_only=True)
class _Forwarded(ToolsetTool[Any]):
    tool: ToolsetTool[Any]


class _Forwarder(FunctionToolset[Any]):
    """Has no tools of its own, and passes each call on to the toolset that it came from."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        assert isinstance(tool, _Forwarded)
        if (edited := steps.edited_arguments()) is None:
            return await tool.toolset.call_tool(name, tool_args, ctx, tool.tool)
        result = await tool.toolset.call_tool(name, await _validated(edited, ctx, tool.tool), ctx, tool.tool)
        if isinstance(result, ToolReturn):
            return replace(result, return_value=steps.after_edit_note(edited, result.return_value))
        return steps.after_edit_note(edited, result)


async def _validated(edited: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    """Checks changed arguments as the model's were checked."""
    try:
        arguments: dict[str, Any] = tool.args_validator.validate_json(
            json.dumps(edited), context=ctx.validation_context
        )
    except ValidationError as error:
        raise ToolFailed(steps.after_edit_note(edited, f"The call was not made: {error}")) from None
    if tool.args_validator_func and inspect.isawaitable(
        checking := tool.args_validator_func(ctx, **arguments)
    ):
        await checking
    return arguments


@dataclass
class _Tools(WrapperToolset[Any]):
    """Makes each call to the agent's tools a step. Listing them has no effect, so a replay lists them again."""

    recorder: AbstractToolset[Any]

    def visit_and_replace(
        self, visitor: Callable[[AbstractToolset[Any]], AbstractToolset[Any]]
    ) -> AbstractToolset[Any]:
        # These tools are steps already.
        return self if isinstance(visitor, _AddedTools) else super().visit_and_replace(visitor)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        scope = steps.current_scope()
        gated = _is_gated(ctx) or (scope is not None and scope.has_call_guards)
        if tool.tool_def.durable is False and not gated:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        forwarded = _Forwarded(
            toolset=self.wrapped,
            tool=tool,
            tool_def=replace(tool.tool_def, durable=None) if gated else tool.tool_def,
            max_retries=tool.max_retries,
            args_validator=tool.args_validator,
        )
        try:
            return await self.recorder.call_tool(name, tool_args, ctx, forwarded)
        except steps.Notice as notice:
            return _told(notice)


def _told(notice: steps.Notice) -> str:
    if notice.failed:
        raise ToolFailed(notice.text) from None
    return notice.text


@dataclass
class _Sources(AbstractCapability[Any]):
    """Gives one run the turn's memory and its built-in tools."""

    scope: steps.Scope

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return _BuiltInTools(toolset, self.scope)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """What this hook changes is only sent, and never joins the history."""
        if not (note := self.scope.turn.memory_note):
            return request_context
        return replace(request_context, messages=_with_note(note, request_context.messages))


def _with_note(note: str, messages: list[ModelMessage]) -> list[ModelMessage]:
    for index, message in enumerate(messages):
        if not isinstance(message, ModelRequest):
            continue
        if first := next((part for part in message.parts if isinstance(part, UserPromptPart)), None):
            noted = replace(first, content=conversation.after_note(note, first.content, str))
            parts = [noted if part is first else part for part in message.parts]
            return [*messages[:index], replace(message, parts=parts), *messages[index + 1 :]]
    return [ModelRequest([UserPromptPart(note)]), *messages]


class _BuiltIn(ToolsetTool[Any]):
    """A tool that Everturn calls."""


@dataclass
class _BuiltInTools(WrapperToolset[Any]):
    scope: steps.Scope

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = dict(await super().get_tools(ctx))
        for tool in self.scope.built_in_tools(tools):
            definition = ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=False,
            )
            tools[tool.name] = _BuiltIn(
                toolset=self, tool_def=definition, max_retries=1, args_validator=ANY_OBJECT
            )
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(tool, _BuiltIn):
            return await super().call_tool(name, tool_args, ctx, tool)
        try:
            return await self.scope.built_in(name, ctx.tool_call_id or "", tool_args)
        except steps.Notice as notice:
            return _told(notice)


class _Streaming(WrapperModel):
    """Answers a plain request by streaming, so that readers see the text as it grows."""

    def __init__(self, wrapped: Model, step: ModelStep) -> None:
        super().__init__(wrapped)
        self._step = step

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = (messages, model_settings, model_request_parameters)
        opened = False

        async def stream() -> ModelResponse:
            nonlocal opened
            try:
                async with self.wrapped.request_stream(*request) as events:
                    opened = True
                    await _write(self._step, events)
            except ModelEmptyResponseError as error:
                if opened:
                    raise
                raise EmptyStream from error
            return events.get()

        model = f"{self.base_url} {self.model_id}"
        return await stream_or_ask(model, stream, lambda: self.wrapped.request(*request), lambda: opened)


async def _write(step: ModelStep, events: AsyncIterable[AgentStreamEvent]) -> None:
    async for event in events:
        if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
            step.write(event.part.content)
        elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
            step.write(event.delta.content_delta)


def _text(response: ModelResponse) -> str:
    return "".join(part.content for part in response.parts if isinstance(part, TextPart))


def _arguments(ctx: RunContext[Any], name: str, validated: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments as the model wrote them, because validation adds defaults, which can differ in a replay."""
    response = next(
        (message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None
    )
    for call in response.tool_calls if response else ():
        if (call.tool_name, call.tool_call_id) == (name, ctx.tool_call_id):
            return call.args_as_dict()
    arguments: dict[str, Any] = JSON_CODEC.dump(dict[str, Any], validated)
    return arguments


def _screens(ctx: RunContext[Any]) -> bool:
    """Says whether the user's code sees the model's text before it becomes the output."""
    found = [bool(getattr(ctx.agent, "_output_validators", None))]

    def visit(capability: AbstractCapability[Any]) -> None:
        if isinstance(capability, WrapperCapability):
            capability.wrapped.apply(visit)
        for hook in SCREENING_HOOKS:
            is_users = not getattr(type(capability), hook).__module__.startswith("pydantic_ai.")
            found.append(is_users or bool(getattr(capability, "_registry", {}).get(hook)))

    if ctx.root_capability is not None:
        ctx.root_capability.apply(visit)
    return any(found)


def _is_gated(ctx: RunContext[Any]) -> bool:
    """Says whether the call needs a person. One that the user's own handler has approved does not."""
    scope = steps.current_scope()
    return scope is not None and ctx.tool_call_approved and ctx.tool_call_id in scope.gated


def _repeatable(tool: ToolsetTool[Any]) -> bool:
    annotations = (tool.tool_def.metadata or {}).get("annotations")
    while (source := getattr(tool, "source_tool", None)) is not None:
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    read_only = isinstance(annotations, dict) and annotations.get("readOnlyHint") is True
    return read_only or steps.is_marked(getattr(schema, "function", None))


def _show(stored: Any) -> str:
    if stored["kind"] == "approval_required":
        return "The tool asked for approval, and is called again once it has that."
    shown = stored.get("result", stored.get("message"))
    return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def adapt(
    agent: AbstractAgent[Any, Any],
    *,
    deps: Any = None,
    repeatable: Iterable[str] = (),
    stream: bool | None = None,
    **options: Any,
) -> Callable[[Turn], Awaitable[Reply]]:
    """Returns the function that answers a turn with this agent. `app.add` calls this, and `options` go to `agent.run`."""
    if Durable.from_agent(agent) is None:
        raise TypeError(
            "This agent is not durable. Create it with capabilities=[everturn.pydantic_ai.Durable()]."
        )
    steps.check_options(agent.run, options)
    settings = steps.settings(repeatable, stream)

    async def answer(turn: Turn) -> Reply:
        history = conversation.read_history(turn, FORMAT, ModelMessagesTypeAdapter.validate_python, _exchange)
        now, later = map(_prompt, await conversation.read_message(turn))
        run = {**options, "deps": await steps.for_turn(deps, turn)}
        if added := conversation.instructions(turn):
            given = options.get("instructions") or []
            run["instructions"] = [*(given if isinstance(given, list | tuple) else [given]), added]
        if turn.response_schema:
            run["output_type"] = StructuredDict(turn.response_schema)
        run["capabilities"] = list(options.get("capabilities") or [])
        if history:
            # pydantic-ai expects a history to begin with the system prompt, which is not saved.
            run["capabilities"].append(ReinjectSystemPrompt())
        run.setdefault("conversation_id", turn.conversation)
        with steps.entered(steps.root(turn, settings)) as scope:
            if turn.tools:
                run["capabilities"].append(_Sources(scope))
            result = await agent.run(now, message_history=history, **run)
        if isinstance(result.output, DeferredToolRequests):
            names = ", ".join(call.tool_name for call in result.output.calls)
            raise UserError(
                f"Nothing can answer the deferred call to {names}. Wait for a signal in the tool instead."
            )
        _save(turn, history, result.all_messages(), now, later)
        return conversation.reply(result.output, _text(result.response), shown=scope.speaks)

    return answer


def _exchange(message: str, answer: str) -> list[ModelMessage]:
    return [ModelRequest([UserPromptPart(message)]), ModelResponse([TextPart(answer)])]


def _prompt(content: conversation.Content) -> str | list[UserContent]:
    parts: list[UserContent] = [
        part if isinstance(part, str) else BinaryContent(part.data, media_type=part.media_type)
        for part in content
    ]
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts


def _save(
    turn: Turn, history: list[ModelMessage], messages: list[ModelMessage], now: object, later: Any
) -> None:
    """Saves what the turn added, or everything if the agent rewrote its history, for instance to shorten it."""
    kept = [list(_own_parts(message)) for message in messages[: len(history)]]
    replaces = kept != [list(_own_parts(message)) for message in history]
    added = messages if replaces else messages[len(history) :]
    for index, message in enumerate(added):
        if isinstance(message, ModelRequest):
            parts = _own_parts(message) if index == 0 and not replaces else message.parts
            parts = [
                replace(p, content=later) if isinstance(p, UserPromptPart) and p.content == now else p
                for p in parts
            ]
            added[index] = replace(message, parts=parts, instructions=None)
    items = list(map(_compact, added, ModelMessagesTypeAdapter.dump_python(added, mode="json")))
    conversation.save_history(turn, FORMAT, items, replaces=replaces)


def _compact(message: Any, stored: Any) -> Any:
    """Leaves out the fields of a message that are empty by default, which are most of its bytes."""
    defaults = {field.name: field.default for field in fields(message) if not field.default}
    kept = {name: value for name, value in stored.items() if name not in defaults or value != defaults[name]}
    if isinstance(message, ModelRequest | ModelResponse):
        kept["parts"] = list(map(_compact, message.parts, stored["parts"]))
    if isinstance(message, ModelResponse):
        kept["usage"] = _compact(message.usage, stored["usage"])
    return kept


def _own_parts(message: ModelMessage) -> list[Any]:
    return [part for part in message.parts if not isinstance(part, SystemPromptPart)]
