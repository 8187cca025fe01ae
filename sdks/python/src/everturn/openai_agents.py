"""Makes an agent of the OpenAI Agents SDK durable, with no change to it.

```python
app.add("support", Agent(name="Support", tools=[refund]))
```

An agent that is used as a tool, or in a guardrail, is started by the SDK's `Runner` and cannot be reached from outside.
So this module puts its own runner in front of the SDK's. In a turn it runs durable copies of the agents that it is
given, and outside a turn it changes nothing.
"""

from __future__ import annotations

import asyncio
import contextvars
import copy
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import cache
from typing import Any, cast

from agents import (
    Agent,
    AgentOutputSchemaBase,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    Handoff,
    ItemHelpers,
    LocalShellTool,
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    ShellTool,
    Tool,
    Usage,
    UserError,
    handoff,
)
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.usage import deserialize_usage, serialize_usage
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputItemDoneEvent,
    ResponseTextDeltaEvent,
)

from ._context import ModelStep
from ._errors import StepFailed
from ._frameworks import conversation, steps, values
from ._frameworks.streaming import EmptyStream, stream_or_ask
from ._turn import Message, Turn
from ._values import BuiltInTool, Reply

__all__ = ["adapt", "enable"]

FORMAT = "openai-agents"


def enable() -> None:
    """Makes `Runner.run` durable inside turns. `app.add` does this, so call it only to use `Runner` in an `@app.agent`."""
    if not isinstance(runner := get_default_agent_runner(), _Runner):
        set_default_agent_runner(_Runner(runner))


class _Runner(AgentRunner):
    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if (outer := steps.current_scope()) is None:
            return await self._inner.run(starting_agent, input, **options)
        with steps.entered(outer.run()) as scope:
            agent, options = _prepare(starting_agent, options)
            result = await self._inner.run(agent, input, **options)
            # The state that a run goes on from has its context already.
            options.pop("context", None)
            # The calls that need approval go on to their steps, which then wait for a person.
            while result.interruptions:
                state = result.to_state()
                for item in result.interruptions:
                    if getattr(item.raw_item, "type", None) not in ("function_call", "custom_tool_call"):
                        raise UserError(
                            f"Everturn cannot hold {item.name} for approval, because the provider runs it."
                        )
                    scope.gated.add(item.call_id or "")
                    state.approve(item)
                result = await self._inner.run(agent, state, **options)
            return result

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        if (outer := steps.current_scope()) is None:
            return self._inner.run_streamed(starting_agent, input, **options)
        with steps.entered(outer.run()):
            agent, options = _prepare(starting_agent, options)
            return self._inner.run_streamed(agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        steps.refuse_sync()
        return self._inner.run_sync(starting_agent, input, **options)


def _prepare(agent: Agent[Any], options: dict[str, Any]) -> tuple[Agent[Any], dict[str, Any]]:
    given = options.get("run_config") or {}
    config = copy.copy(given) if isinstance(given, RunConfig) else RunConfig(**given)
    config.model = _durable_model(config.model)
    _screen(config)
    if not isinstance(config.model_provider, _Provider):
        config.model_provider = _Provider(config.model_provider)
    _screen(agent)
    return _Copies().of(agent), {**options, "run_config": config}


def _screen(guarded: Agent[Any] | RunConfig) -> None:
    # An input guardrail counts too, because it runs beside the first model call.
    if scope := steps.current_scope():
        scope.screen(guarded.input_guardrails or guarded.output_guardrails)


class _Copies:
    """Makes the durable copy of each agent when a run first reaches it, since handoffs can form a circle."""

    def __init__(self, output_type: AgentOutputSchemaBase | None = None) -> None:
        self._output_type = output_type
        self._made: dict[int, tuple[Agent[Any], Agent[Any]]] = {}

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        if isinstance(agent, _DurableAgent):
            return agent
        if id(agent) not in self._made:
            made = copy.copy(agent)
            made.__class__ = _durable_class(cast(type, type(agent)))
            made.model = _durable_model(agent.model)
            made.output_type = self._output_type or agent.output_type
            made.handoffs = [
                self._handoff(item if isinstance(item, Handoff) else handoff(item)) for item in agent.handoffs
            ]
            self._made[id(agent)] = (agent, made)
        return self._made[id(agent)][1]

    def _handoff(self, original: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            agent = await original.on_invoke_handoff(context, arguments)
            _screen(agent)
            return self.of(agent)

        made = copy.copy(original)
        made.on_invoke_handoff = invoke
        return made


class _DurableAgent(Agent[Any]):
    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        for server in self.mcp_servers:
            await _connect(server)
        own = [_durable_tool(tool) for tool in await super().get_all_tools(run_context)]
        if (scope := steps.current_scope()) is None:
            return own
        return [*own, *(_built_in(scope, tool) for tool in scope.built_in_tools({it.name for it in own}))]


def _built_in(scope: steps.Scope, tool: BuiltInTool) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        try:
            return await scope.built_in(tool.name, context.tool_call_id, _parse(arguments))
        except steps.Notice as notice:
            return notice.text

    return FunctionTool(tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False)


@cache
def _durable_class(base: type) -> type[Agent[Any]]:
    return _DurableAgent if base is Agent else type(base.__name__, (_DurableAgent, base), {})


_connections: dict[int, tuple[asyncio.Task[None], asyncio.Future[None]]] = {}


async def _connect(server: Any) -> None:
    """Connects an MCP server that the user has not connected, and keeps it so while the worker runs."""

    async def hold(connected: asyncio.Future[None]) -> None:
        # A connection must be closed by the task that opened it, so it cannot belong to a turn.
        try:
            await server.connect()
            connected.set_result(None)
            await asyncio.Event().wait()
        except Exception as error:
            connected.set_exception(error)
        finally:
            del _connections[id(server)]
            await server.cleanup()

    if id(server) not in _connections:
        if getattr(server, "session", True) is not None:
            return
        connected = asyncio.get_running_loop().create_future()
        _connections[id(server)] = (
            contextvars.Context().run(asyncio.create_task, hold(connected)),
            connected,
        )
    await asyncio.shield(_connections[id(server)][1])


def _durable_tool(tool: Tool) -> Tool:
    if isinstance(tool, ComputerTool | LocalShellTool | ApplyPatchTool) or (
        isinstance(tool, ShellTool) and tool.executor
    ):
        raise UserError(
            f"Everturn cannot record the calls of a {type(tool).__name__}, so a crash could repeat them. "
            "Offer the same action as a function tool."
        )
    if not isinstance(tool, FunctionTool | CustomTool):
        return tool
    made = copy.copy(tool)
    made.on_invoke_tool = _Invoker(tool)
    return made


class _Invoker:
    """Calls one tool as a step."""

    def __init__(self, tool: FunctionTool | CustomTool) -> None:
        self._tool = tool

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        tool, scope = self._tool, steps.current_scope()
        if scope is None:
            return await tool.on_invoke_tool(context, arguments)
        try:
            if getattr(tool, "_is_agent_tool", False):
                return await self._delegate(scope, context, arguments)
            return await self._call(scope, context, arguments)
        except steps.Notice as notice:
            return notice.text

    async def _delegate(self, scope: steps.Scope, context: ToolContext[Any], arguments: str) -> Any:
        """Runs an agent that is used as a tool. Its own calls are the steps, so that it goes on from where it was cut off."""
        name, call_id = self._tool.name, context.tool_call_id
        if call_id in scope.gated or scope.has_call_guards:
            await scope.tool(
                name,
                call_id,
                _parse(arguments),
                lambda: asyncio.sleep(0, "Approved."),
                repeatable=True,
                approval=call_id in scope.gated,
                editable=False,
            )
        with steps.entered(scope.child(f"{name}:{call_id}/agent")):
            return await self._tool.on_invoke_tool(context, arguments)

    async def _call(self, scope: steps.Scope, context: ToolContext[Any], arguments: str) -> Any:
        tool = self._tool
        # The SDK turns a tool's exception into a text. That is put off until the step has recorded the failure.
        bare = (
            set_function_tool_failure_error_function(copy.copy(tool), None)
            if isinstance(tool, FunctionTool)
            else tool
        )

        async def call() -> Any:
            if (edited := steps.edited_arguments()) is None:
                return _dump_output(await bare.on_invoke_tool(context, arguments))
            changed = copy.copy(context)
            changed.tool_arguments = str(edited["input"]) if _is_raw(tool, arguments) else json.dumps(edited)
            output = await bare.on_invoke_tool(changed, changed.tool_arguments)
            return _dump_output(steps.after_edit_note(edited, output))

        annotations = getattr(tool, "mcp_annotations", None)
        read_only = (
            annotations is not None and annotations.model_dump(by_alias=True).get("readOnlyHint") is True
        )
        repeatable = read_only or steps.is_marked(tool, getattr(tool, "__wrapped__", None))
        try:
            stored = await scope.tool(
                tool.name,
                context.tool_call_id,
                _parse(arguments),
                call,
                repeatable=repeatable,
                approval=context.tool_call_id in scope.gated,
                show=_show,
            )
        except (steps.Notice, StepFailed):
            raise
        except Exception as error:
            if not isinstance(tool, FunctionTool) or not hasattr(
                tool.on_invoke_tool, "__agents_bind_function_tool__"
            ):
                raise
            text = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if text is None:
                raise
            return text
        return values.load(stored)


def _is_raw(tool: FunctionTool | CustomTool, arguments: str) -> bool:
    """Says whether the tool takes a text, which its step shows as the argument `input`."""
    return isinstance(tool, CustomTool) and _parse(arguments) == {"input": arguments}


def _dump_output(output: object) -> Any:
    """Stores a tool's output as an object if that can be rebuilt, and otherwise as the text that the model would read."""
    try:
        stored = values.dump(output)
        json.dumps(stored, allow_nan=False)
        return stored if str(values.load(stored)) == str(output) else str(output)
    except Exception:
        return str(output)


def _show(stored: Any) -> str:
    return str(values.load(stored))


def _parse(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments or "{}", parse_constant=str)
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": arguments}


def _durable_model(model: str | Model | None) -> str | Model | None:
    return _Model(model) if isinstance(model, Model) and not isinstance(model, _Model) else model


class _Provider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Model:
        prefix, slash, _ = (model_name or "").removeprefix("litellm/").partition("/")
        return _Model(self._inner.get_model(model_name), prefix if slash else "openai")


class _Model(Model):
    """Makes each call to a model a step."""

    def __init__(self, inner: Model, provider: str = "openai") -> None:
        self._inner = inner
        self._name = str(getattr(inner, "model", type(inner).__name__))
        self._label = self._name if "/" in self._name else f"{provider}/{self._name}"
        for hook in (
            "get_default_model_settings",
            "get_retry_advice",
            "_get_request_settings",
            "_cleanup_on_run_end",
        ):
            if hasattr(inner, hook):
                setattr(self, hook, getattr(inner, hook))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        if (scope := steps.current_scope()) is None:
            return await self._inner.get_response(*args, **kwargs)
        names = (
            "system_instructions",
            "input",
            "model_settings",
            "tools",
            "output_schema",
            "handoffs",
            "tracing",
        )
        request = {**dict(zip(names, args, strict=False)), **kwargs}
        if scope.outermost and (added := conversation.instructions(scope.turn)):
            request["system_instructions"] = "\n\n".join(
                filter(None, [request["system_instructions"], added])
            )
        given = request["input"]
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given

        def ask(step: ModelStep) -> Awaitable[Any]:
            sent = given
            if scope.outermost and scope.settings.steering:
                sent = _with_steering(items, [(call, now) for call, now, _ in scope.settings.steering])
            if scope.outermost and (note := scope.turn.memory_note):
                sent = _with_note(note, sent)
            return self._ask(scope, {**request, "input": sent}, step)

        async def steer(message: Message) -> None:
            now, later = map(_message, await conversation.read_message(message))
            scope.settings.steering += ((items[-1].get("call_id") if items else None, now, later),)

        stored = await scope.model(ask, name=self._name, on_message=steer)
        return ModelResponse(
            output=Response.model_construct(output=stored["output"]).output,
            usage=deserialize_usage(stored["usage"]),
            response_id=stored["id"],
            end_turn=stored.get("end_turn"),
        )

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Gives a streamed run the recorded response, each item whole."""
        response = await self.get_response(*args, **kwargs)
        for index, item in enumerate(response.output):
            if text := ItemHelpers.extract_text(item):
                yield ResponseTextDeltaEvent.model_construct(
                    type="response.output_text.delta",
                    delta=text,
                    item_id=item.id,
                    output_index=index,
                    content_index=0,
                )
            yield ResponseOutputItemDoneEvent.model_construct(
                type="response.output_item.done", item=item, output_index=index
            )
        usage = serialize_usage(response.usage)
        for details in ("input_tokens_details", "output_tokens_details"):
            usage[details] = getattr(response.usage, details).model_dump()
        whole = Response.model_construct(id=response.response_id, output=response.output, usage=usage)
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=whole)

    async def _ask(self, scope: steps.Scope, request: dict[str, Any], step: ModelStep) -> Any:
        began = False

        async def stream() -> ModelResponse:
            nonlocal began
            # Servers other than OpenAI's report a stream's usage only when they are asked to.
            settings = ModelSettings(include_usage=True).resolve(request["model_settings"])
            completed, items = None, []
            async for event in self._inner.stream_response(**{**request, "model_settings": settings}):
                if event.type == "response.output_text.delta":
                    began = True
                    step.write(event.delta)
                elif event.type == "response.output_item.done":
                    began = True
                    items.append(event.item)
                elif event.type == "response.completed":
                    completed = event
            if not began and not (completed and completed.response.output):
                raise EmptyStream
            if completed is None:
                raise ModelBehaviorError("The model's stream ended before its response was complete.")
            return _collect(completed, items)

        def ask() -> Awaitable[ModelResponse]:
            return self._inner.get_response(**request)

        if scope.speaks:
            where = getattr(getattr(self._inner, "_client", None), "base_url", type(self._inner).__qualname__)
            response = await stream_or_ask(f"{where} {self._name}", stream, ask, lambda: began)
        else:
            response = await ask()
        usage = response.usage
        step.text = _text(response) if scope.speaks else ""
        step.model = self._label
        step.usage = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cached_input_tokens": usage.input_tokens_details.cached_tokens or 0,
            "reasoning_tokens": usage.output_tokens_details.reasoning_tokens or 0,
        }
        output = [
            item.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
            for item in response.output
        ]
        return {
            "output": output,
            "usage": serialize_usage(usage),
            "id": response.response_id,
            "end_turn": response.end_turn,
        }


def _with_steering(items: list[Any], messages: list[tuple[str | None, Any]]) -> list[Any]:
    """Puts in the steering messages, of which the SDK's run knows nothing.

    Each comes with the id of the call whose output it followed. Without such an item, it follows the user's message.
    """
    asked = max((index for index, item in enumerate(items) if item.get("role") == "user"), default=-1)
    places = {item["call_id"]: index for index, item in enumerate(items) if item.get("call_id")}
    placed = [*enumerate(items), *((places.get(call, asked), message) for call, message in messages)]
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]


def _with_note(note: str, given: str | list[Any]) -> list[Any]:
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    for index, item in enumerate(items):
        if item.get("role") == "user":
            noted = {**item, "content": conversation.after_note(note, item["content"], _part)}
            return [*items[:index], noted, *items[index + 1 :]]
    return [{"role": "user", "content": note}, *items]


def _collect(completed: ResponseCompletedEvent, items: list[Any]) -> ModelResponse:
    response = completed.response
    counts = response.usage.model_dump(exclude_none=True) if response.usage else {}
    usage = deserialize_usage({**counts, "requests": 1}) if counts else Usage(requests=1)
    end_turn = getattr(getattr(completed, "_agents_control", None), "end_turn", None)
    return ModelResponse(
        output=response.output or items, usage=usage, response_id=response.id, end_turn=end_turn
    )


def _text(response: ModelResponse) -> str:
    return "".join(ItemHelpers.extract_text(item) or "" for item in response.output)


class _Schema(AgentOutputSchemaBase):
    """The JSON schema that the sender of a message asked the reply to follow."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return "reply"

    def json_schema(self) -> dict[str, Any]:
        return self._schema

    def is_strict_json_schema(self) -> bool:
        return False

    def validate_json(self, json_str: str) -> Any:
        try:
            return json.loads(json_str)
        except ValueError as error:
            raise ModelBehaviorError(f"The model's reply is not JSON: {error}") from error


def adapt(
    agent: Agent[Any],
    *,
    context: Any = None,
    repeatable: Iterable[str] = (),
    stream: bool | None = None,
    **options: Any,
) -> Callable[[Turn], Awaitable[Reply]]:
    """Returns the function that answers a turn with this agent. `app.add` calls this, and `options` go to `Runner.run`."""
    if not isinstance(agent, Agent):
        raise TypeError(f"app.add takes an agents.Agent, and not a {type(agent).__name__}.")
    if kept := sorted(
        {"session", "conversation_id", "previous_response_id", "auto_previous_response_id"} & set(options)
    ):
        raise TypeError(f"Everturn keeps each conversation's history, so leave out {kept[0]}.")
    steps.check_options(Runner.run, options)
    settings = steps.settings(repeatable, stream)
    run = {**options, "run_config": options.get("run_config") or RunConfig()}
    enable()

    async def answer(turn: Turn) -> Reply:
        history = conversation.read_history(turn, FORMAT, list, _exchange)
        now, later = map(_message, await conversation.read_message(turn))
        first = _Copies(_Schema(turn.response_schema) if turn.response_schema else None).of(agent)
        with steps.entered(steps.root(turn, settings)) as scope:
            result = await Runner.run(
                first, [*history, now], context=await steps.for_turn(context, turn), **run
            )
        added = [item.to_input_item() for item in result.new_items if item.type != "tool_approval_item"]
        steering = [(call, kept) for call, _, kept in scope.settings.steering]
        conversation.save_history(turn, FORMAT, _with_steering([later, *added], steering))
        said = _text(result.raw_responses[-1]) if result.raw_responses else ""
        return conversation.reply(result.final_output, said, shown=scope.speaks)

    return answer


def _exchange(message: str, answer: str) -> list[Any]:
    return [{"role": "user", "content": message}, {"role": "assistant", "content": answer}]


def _message(content: conversation.Content) -> Any:
    if len(content) == 1 and isinstance(content[0], str):
        return {"role": "user", "content": content[0]}
    return {"role": "user", "content": [_part(part) for part in content]}


def _part(part: str | conversation.Attachment) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    url = f"data:{part.media_type};base64,{part.base64}"
    if part.is_image:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "filename": part.name, "file_data": url}
