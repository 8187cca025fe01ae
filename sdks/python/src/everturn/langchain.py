"""Makes an agent of LangChain's `create_agent` durable.

```python
agent = create_agent("openai:gpt-5", tools=[refund], middleware=[everturn.langchain.Durable()])
app.add("support", agent)
```
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Annotated, Any
from uuid import UUID, uuid4

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import START, TAG_NOSTREAM
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import Command, interrupt
from pydantic_core import to_jsonable_python
from typing_extensions import NotRequired

from ._context import ModelStep
from ._frameworks import conversation, steps, values
from ._frameworks.streaming import EmptyStream, stream_or_ask
from ._turn import Message, Turn
from ._values import Reply

__all__ = ["Durable", "adapt"]

FORMAT = "langchain"
# A call to `interrupt` that does not ask for a tool's approval waits for the signal of this name.
RESUME = "resume"
# This middleware of LangChain's runs after the model, but leaves its text as it is.
KEEP_THE_TEXT = (
    "HumanInTheLoopMiddleware",
    "ModelCallLimitMiddleware",
    "ToolCallLimitMiddleware",
    "TodoListMiddleware",
)

ToolResult = ToolMessage | Command[Any]


class _State(AgentState[Any]):
    # This channel is never written. It lets `adapt` see that a compiled graph has the middleware.
    everturn_durable: NotRequired[Annotated[bool, PrivateStateAttr]]


class Durable(AgentMiddleware[Any, Any, Any]):
    """Makes each model call and tool call of the agent a step. Outside a turn it changes nothing.

    Put it last. The middleware that comes after it runs inside the steps, and so does not run again in a replay.
    """

    state_schema = _State

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        steps.refuse_sync()
        return handler(request)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        steps.refuse_sync()
        return handler(request)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if (scope := steps.current_scope()) is None:
            return await handler(request)
        if scope.outermost:
            request = _with_sources(_with_senders_wishes(request, scope.turn), scope)
        name = str(getattr(request.model, "model_name", None) or getattr(request.model, "model", None) or "")
        # Under `app.add` a run always starts from the top. Elsewhere it may go on from a checkpoint and skip the
        # earlier calls, so counting alone would give this call the key of one of those.
        key = "model" if scope.depth else f"{_nodes()}model@{len(request.state['messages'])}"
        steering: list[Any] = []

        async def steer(message: Message) -> None:
            nonlocal request
            now, _ = await conversation.read_message(message)
            steering.append(_message(now))
            request = request.override(messages=[*request.messages, steering[-1]])

        stored = await scope.model(
            lambda step: _ask(scope, request, handler, name, step), name=name, key=key, on_message=steer
        )
        # The response is the only way into the agent's state, and so into its history.
        return ModelResponse([*steering, *_load_messages(stored["messages"])], values.load(stored["output"]))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        if (scope := steps.current_scope()) is None:
            return await handler(request)
        tool, name, call_id = request.tool, request.tool_call["name"], request.tool_call["id"] or ""
        arguments = to_jsonable_python(request.tool_call["args"], fallback=str)

        async def call() -> Any:
            try:
                return steps.or_as_it_is(_dump_result, await _call_tool(request, handler))
            except GraphInterrupt as asked:
                _refuse_nested(asked, name)
                return steps.or_as_it_is(values.dump, {"interrupt": asked.args[0][0].value})

        read_only = tool is not None and (tool.metadata or {}).get("readOnlyHint") is True
        repeatable = read_only or steps.is_marked(
            tool, getattr(tool, "func", None), getattr(tool, "coroutine", None)
        )
        try:
            # The graph has a tool for each of the agent's own names.
            if tool is None and any(name == built_in.name for built_in in scope.built_in_tools()):
                text = await scope.built_in(name, call_id, arguments)
                return ToolMessage(text, tool_call_id=call_id, name=name)
            stored = await scope.tool(
                name,
                call_id,
                arguments,
                call,
                repeatable=repeatable,
                approval=call_id in scope.gated,
                show=_show,
            )
        except steps.Notice as notice:
            return ToolMessage(
                notice.text, tool_call_id=call_id, name=name, status="error" if notice.failed else "success"
            )
        # The tool is called again when the graph resumes. In a replay, the answers that it already had come first.
        while "interrupt" in stored:
            interrupt(values.load(stored["interrupt"]))
        result: ToolResult = (
            _load_messages([stored["message"]])[0] if "message" in stored else values.load(stored["command"])
        )
        return result


async def _call_tool(
    request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
) -> ToolResult:
    if (edited := steps.edited_arguments()) is None:
        return await handler(request)
    result = await handler(request.override(tool_call={**request.tool_call, "args": edited}))
    update = result.update if isinstance(result, Command) and isinstance(result.update, dict) else {}
    for message in [result, *update.get("messages", ())]:
        if isinstance(message, ToolMessage):
            content = steps.after_edit_note(edited, message.content)
            if isinstance(content, list):
                content = [_part(part) if isinstance(part, str) else part for part in content]
            message.content = content
    return result


def _refuse_nested(asked: GraphInterrupt, tool: str) -> None:
    """Refuses an interrupt of a graph inside a tool. A replay has no checkpoint of that graph, and would repeat its calls."""
    question = asked.args[0][0]
    try:
        # An interrupt's id is made from its task's, so asking again tells whether it came from this task.
        interrupt(question.value)
    except GraphInterrupt as again:
        if again.args[0][0].id == question.id:
            return
    raise TypeError(
        f"A graph inside the tool {tool} cannot wait for a person. Ask for approval of {tool} itself."
    )


def _nodes() -> str:
    """Returns the names of the enclosing graphs' nodes, without the ids of their tasks, which differ in a replay."""
    path = str(ensure_config().get("metadata", {}).get("langgraph_checkpoint_ns", ""))
    return "".join(f"{node.partition(':')[0]}/" for node in path.split("|")[:-1])


def _with_senders_wishes(request: ModelRequest[Any], turn: Turn) -> ModelRequest[Any]:
    if added := conversation.instructions(turn):
        own = request.system_message.content if request.system_message else ""
        if isinstance(own, str):
            system = SystemMessage("\n\n".join(filter(None, [own, added])))
        else:
            system = SystemMessage([*own, {"type": "text", "text": added}])
        request = request.override(system_message=system)
    if turn.response_schema:
        request = request.override(
            response_format=ProviderStrategy({"title": "reply", **turn.response_schema})
        )
    return request


def _with_sources(request: ModelRequest[Any], scope: steps.Scope) -> ModelRequest[Any]:
    """Adds the built-in tools and the memory to one request. The agent's state, and so the history, gets neither."""
    taken = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
    offered = [
        StructuredTool(name=tool.name, description=tool.description, args_schema=tool.parameters)
        for tool in scope.built_in_tools(taken)
    ]
    messages = list(request.messages)
    if note := scope.turn.memory_note:
        index = next((index for index, each in enumerate(messages) if isinstance(each, HumanMessage)), None)
        if index is None:
            messages.insert(0, HumanMessage(note))
        else:
            content = conversation.after_note(note, messages[index].content, _part)
            messages[index] = messages[index].model_copy(update={"content": content})
    return request.override(tools=[*request.tools, *offered], messages=messages)


class _Writer(BaseCallbackHandler):
    """Shows readers the text of a model call. A chat model streams if a handler has the two `tap` methods."""

    run_inline = True

    def __init__(self, step: ModelStep) -> None:
        self._step = step
        self.began = False

    def on_llm_new_token(
        self, token: Any, *, chunk: Any = None, tags: list[str] | None = None, **_: Any
    ) -> None:
        self.began = True
        if isinstance(chunk, ChatGenerationChunk) and TAG_NOSTREAM not in (tags or ()):
            self._step.write(chunk.message.text)

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[Any]) -> Iterator[Any]:
        return output


async def _ask(
    scope: steps.Scope,
    request: ModelRequest[Any],
    handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    name: str,
    step: ModelStep,
) -> Any:
    model, writer = request.model, _Writer(step)

    async def ask(config: RunnableConfig, **changes: object) -> ModelResponse[Any]:
        changed = model.model_copy(update=changes) if changes and isinstance(model, BaseChatModel) else model
        token = var_child_runnable_config.set(merge_configs(ensure_config(), config))
        try:
            return await handler(request.override(model=changed))
        finally:
            var_child_runnable_config.reset(token)

    async def stream() -> ModelResponse[Any]:
        # Servers other than OpenAI's report a stream's usage only when they are asked to.
        changes = {"stream_usage": True} if getattr(model, "stream_usage", False) is None else {}
        try:
            return await ask({"callbacks": [writer]}, **changes)
        except ValueError as error:
            if "No generation" in str(error):
                raise EmptyStream from error
            raise

    if scope.speaks:
        where = getattr(model, "openai_api_base", None) or type(model).__qualname__
        response = await stream_or_ask(
            f"{where} {name}", stream, lambda: handler(request), lambda: writer.began
        )
    else:
        response = await handler(request)
    step.text = ""
    for message in response.result:
        if isinstance(message, AIMessage):
            _report(step, message, name, speaks=scope.speaks)
    return {"messages": _dump_messages(response.result), "output": values.dump(response.structured_response)}


def _report(step: ModelStep, message: AIMessage, name: str, *, speaks: bool) -> None:
    step.text = str(message.text) if speaks else ""
    about = message.response_metadata
    step.model = "/".join(filter(None, [about.get("model_provider"), about.get("model_name") or name]))
    if usage := message.usage_metadata:
        step.usage = {
            "input_tokens": usage["input_tokens"],
            "output_tokens": usage["output_tokens"],
            "cached_input_tokens": usage.get("input_token_details", {}).get("cache_read") or 0,
            "cache_write_tokens": usage.get("input_token_details", {}).get("cache_creation") or 0,
            "reasoning_tokens": usage.get("output_token_details", {}).get("reasoning") or 0,
        }


def _dump_messages(messages: Iterable[BaseMessage]) -> list[Any]:
    """Stores messages in LangChain's own form, which outlives the moves of its classes between modules."""
    stored = messages_to_dict(list(messages))
    for item in stored:
        item["data"] = {
            name: value
            for name, value in item["data"].items()
            if name == "content" or value not in (None, {}, [])
        }
    return list(values.dump(stored))


def _load_messages(stored: list[Any]) -> list[Any]:
    return messages_from_dict(values.load(stored))


def _dump_result(result: ToolResult) -> Any:
    return (
        {"message": _dump_messages([result])[0]}
        if isinstance(result, ToolMessage)
        else {"command": values.dump(result)}
    )


def _show(stored: Any) -> str:
    if "message" in stored:
        return str(_load_messages([stored["message"]])[0].text)
    if "interrupt" in stored:
        return "The tool asked a person, and is called again once it has the answer."
    return str(values.load(stored["command"]))


def adapt(
    agent: Pregel[Any, Any, Any, Any],
    *,
    context: Any = None,
    config: Any = None,
    repeatable: Iterable[str] = (),
    stream: bool | None = None,
) -> Callable[[Turn], Awaitable[Reply]]:
    """Returns the function that answers a turn with this agent. `app.add` calls this."""
    if "everturn_durable" not in getattr(agent, "channels", ()):
        raise TypeError(
            "This graph is not durable. Give create_agent middleware=[everturn.langchain.Durable()], "
            "or run a graph of your own from an @app.agent function."
        )
    settings = steps.settings(repeatable, stream)
    settings.screened = any(
        node.endswith((".after_model", ".after_agent")) and not node.startswith(KEEP_THE_TEXT)
        for node in agent.nodes
    )

    async def answer(turn: Turn) -> Reply:
        history = conversation.read_history(turn, FORMAT, _load_history, _exchange)
        now, later = map(_message, await conversation.read_message(turn))
        now.id = later.id = str(uuid4())
        # A replay starts from the top, so it must not meet the checkpoints of the attempt that was cut off.
        graph = agent.copy({"checkpointer": InMemorySaver()})
        own = merge_configs(
            await steps.for_turn(config, turn), {"configurable": {"thread_id": turn.conversation}}
        )
        run: dict[str, Any] = {"context": await steps.for_turn(context, turn), "durability": "exit"}
        if state := _saved_state(turn):
            await graph.aupdate_state(own, state, as_node=START)
        before = [(message.type, message.content) for message in history]
        with steps.entered(steps.root(turn, settings).run()) as scope:
            result = await graph.ainvoke({"messages": [*history, now]}, own, **run)
            while asked := result.get("__interrupt__"):
                last = next(
                    message
                    for message in reversed(result["messages"])
                    if not isinstance(message, ToolMessage)
                )
                answers = await asyncio.gather(*(_resume(scope, question.value, last) for question in asked))
                result = await graph.ainvoke(
                    Command(resume={q.id: a for q, a in zip(asked, answers, strict=True)}), own, **run
                )
        messages = result["messages"]
        replaces = [(message.type, message.content) for message in messages[: len(history)]] != before
        added = messages if replaces else messages[len(history) :]
        items = _dump_messages(
            later if message.id == now.id and message.content == now.content else message for message in added
        )
        # An agent that has a checkpointer expects the rest of its state to last from turn to turn.
        if agent.checkpointer:
            final = (await graph.aget_state(own)).values
            rest = {
                name: value
                for name, value in final.items()
                if name not in ("messages", "structured_response")
            }
            items += [{"state": values.dump(rest)}] if rest else []
        conversation.save_history(turn, FORMAT, items, replaces=replaces)
        said = next((str(message.text) for message in reversed(added) if isinstance(message, AIMessage)), "")
        output = result.get("structured_response")
        return conversation.reply(
            str(messages[-1].text) if output is None else output, said, shown=scope.speaks
        )

    return answer


async def _resume(scope: steps.Scope, asked: Any, last: BaseMessage) -> Any:
    """Answers an interrupt. The calls that need approval go on to their steps, which then wait for a person."""
    if isinstance(asked, dict) and "action_requests" in asked:
        for action in asked["action_requests"]:
            calls = last.tool_calls if isinstance(last, AIMessage) else []
            ids = [
                call["id"] or ""
                for call in calls
                if (call["name"], call["args"]) == (action["name"], action["args"])
            ]
            if not ids:
                raise ValueError(f"Approval was asked for {action['name']}, which the model has not called.")
            scope.gated.update(ids)
        return {"decisions": [{"type": "approve"} for _ in asked["action_requests"]]}
    if isinstance(asked, dict) and asked.get("type") == "tool_approval":
        scope.gated.add(asked["tool_call_id"])
        return {"type": "approve"}
    return await scope.turn.wait_for(RESUME)


def _load_history(items: list[Any]) -> list[BaseMessage]:
    return _load_messages([item for item in items if "state" not in item])


def _saved_state(turn: Turn) -> Any:
    saved = (past.items[-1] for past in reversed(turn.history) if past.format == FORMAT and past.items)
    last: dict[str, Any] = next(saved, {})
    return values.load(last.get("state"))


def _exchange(message: str, answer: str) -> list[BaseMessage]:
    return [HumanMessage(message), AIMessage(answer)]


def _message(content: conversation.Content) -> HumanMessage:
    if len(content) == 1 and isinstance(content[0], str):
        return HumanMessage(content[0])
    return HumanMessage([_part(part) for part in content])


def _part(part: str | conversation.Attachment) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    block = {"base64": part.base64, "mime_type": part.media_type}
    return (
        {"type": "image", **block}
        if part.is_image
        else {"type": "file", "extras": {"filename": part.name}, **block}
    )
