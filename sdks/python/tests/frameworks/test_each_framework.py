"""What is particular to one framework, and the manual's examples."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

import agents
import pydantic_ai
import pytest
from chat import Chat
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_model
from langchain.messages import AIMessage, RemoveMessage, ToolMessage
from langchain.tools import InjectedToolCallId
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic_ai.capabilities import AbstractCapability, ProcessEventStream, ProcessHistory
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as PydanticTestModel
from sample_agents import Order, charge, refund
from scripted_model import call, results, script, text_of

import everturn
from everturn.testing import record_effect, wait_until

GUIDE = Path(__file__).parents[4] / "docs/guides/frameworks.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)


@pytest.fixture
def serve(everturn_project, frameworks):
    def serve(agent, **options):
        app = everturn.App()
        app.add("agent", agent, **options)
        everturn_project.start(app)
        return Chat(everturn_project, "agent")

    return serve


@pytest.fixture
def pydantic(frameworks):
    return frameworks["pydantic_ai"]


@pytest.fixture
def openai(frameworks):
    return frameworks["openai_agents"]


@pytest.fixture
def langchain(frameworks):
    return frameworks["langchain"]


def approve_one_refund(chat, message, reply="Done."):
    chat.send(message)
    approval = chat.approval()
    assert "refund 3" not in chat.effects
    chat.client.approve(approval)
    assert chat.reply() == reply
    assert chat.effects.count("refund 3") == 1


@pytest.mark.parametrize("index", range(3))
def test_the_manuals_agent_asks_before_a_refund(everturn_project, frameworks, model, index):
    def make_app():
        names = {"__name__": "example"}
        exec(EXAMPLES[index], names)  # noqa: S102
        return names["app"]

    everturn_project.start(make_app)
    chat = Chat(everturn_project, "support")
    chat.send(message := script(call("refund", order="A7", cents=900), "Refunded."))
    chat.client.approve(chat.approval())
    assert chat.reply() == "Refunded."
    assert results(model.requests(message)[-1]) == ["Refunded 900 cents of A7."]
    assert chat.wait()["usage"]["input_tokens"] == 22
    assert chat.ask(script("You are welcome.")) == "You are welcome."


def test_the_manuals_options_reach_the_agent(everturn_project, frameworks, model):
    def make_app():
        names = {"__name__": "example"}
        exec(EXAMPLES[0] + EXAMPLES[3], names)  # noqa: S102
        return names["app"]

    assert len(EXAMPLES) == 4
    everturn_project.start(make_app)
    chat = Chat(everturn_project, "orders")
    chat.ask(message := script(call("list_orders"), "One order."), principal={"user": "ada"})
    assert results(model.requests(message)[-1]) == ["ada has the order A7."]


def test_an_agent_without_durable_is_refused_with_the_remedy(model):
    with pytest.raises(TypeError, match=r"capabilities=\[everturn.pydantic_ai.Durable\(\)\]"):
        everturn.App().add("agent", pydantic_ai.Agent("test"))
    with pytest.raises(TypeError, match=r"middleware=\[everturn.langchain.Durable\(\)\]"):
        everturn.App().add("agent", create_agent("openai:scripted"))


def test_a_blocking_run_in_a_turn_is_refused_since_it_would_record_nothing(serve, frameworks):
    runs = {
        "pydantic_ai": lambda agent: agent.run_sync("Hello."),
        "openai_agents": lambda agent: agents.Runner.run_sync(agent, "Hello."),
        "langchain": lambda agent: agent.invoke({"messages": [("user", "Hello.")]}),
    }
    everturn.openai_agents.enable()
    chat = serve(lambda turn: runs[turn.text](frameworks[turn.text].agent()))
    for name in runs:
        chat.send(name)
        assert "Make the agent's function async" in chat.wait()["error"]["message"]


def test_pydantic_ais_test_models_work(serve):
    def respond(messages, info):
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart("From a function.")])

    agent = pydantic_ai.Agent(tools=[charge], capabilities=[everturn.pydantic_ai.Durable()])

    async def answer(turn):
        model = FunctionModel(respond) if turn.text == "function" else PydanticTestModel()
        return (await agent.run("Go.", model=model)).output

    chat = serve(answer)
    assert chat.ask("function") == "From a function."
    assert chat.ask("test") == '{"charge":"receipt 0"}'
    assert chat.calls == [("charge", "succeeded")]


def test_pydantic_ai_asks_for_approval_from_a_tool_in_a_dynamic_toolset(serve, pydantic):
    def large_refund(ctx: pydantic_ai.RunContext, cents: int) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return refund(cents)

    agent = pydantic.agent(tools=[])
    agent.toolset(lambda ctx: pydantic_ai.FunctionToolset([large_refund]).prefixed("shop"))
    chat = serve(agent)
    approve_one_refund(chat, script(call("shop_large_refund", cents=3), "Done."))
    assert [status for _, status in chat.calls] == ["failed", "succeeded"]


def test_pydantic_ai_makes_a_step_of_a_tool_that_a_capability_adds_in_a_wrapper(serve, pydantic):
    class Charging(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return pydantic_ai.CombinedToolset([toolset, pydantic_ai.FunctionToolset([charge])])

    tools = [pydantic_ai.Tool(refund, requires_approval=True)]
    capabilities = [Charging(), everturn.pydantic_ai.Durable()]
    chat = serve(pydantic_ai.Agent(pydantic.agent(tools=[]).model, tools=tools, capabilities=capabilities))
    approve_one_refund(chat, script(call("charge", cents=1), call("refund", cents=3), "Done."))
    assert chat.calls == [("charge", "succeeded"), ("refund", "succeeded")]


def test_a_misspelt_option_is_refused_before_any_turn(pydantic):
    with pytest.raises(TypeError, match="unexpected keyword argument 'dep'"):
        everturn.App().add("shop", pydantic.agent(tools=[]), dep=1)


def test_pydantic_ai_retries_a_tool_and_gives_output_through_one(serve, pydantic, model):
    def picky(cents: int) -> str:
        record_effect("picky")
        raise pydantic_ai.ModelRetry("Try a refund.")

    chat = serve(
        pydantic.agent(tools=[picky, pydantic_ai.Tool(refund, requires_approval=True)], output_type=Order)
    )
    message = script(call("picky", cents=1), call("refund", cents=3), call("final_result", number=7))
    approve_one_refund(chat, message, '{"number": 7}')
    assert chat.wait()["output"] == {"number": 7}
    assert "Try a refund." in results(model.requests(message)[-1])[0]
    assert chat.calls == [("picky", "failed"), ("refund", "succeeded")]


def test_a_result_that_cannot_be_stored_makes_the_call_uncertain(serve, pydantic, model):
    def open_account():
        return object()

    chat = serve(pydantic.agent(tools=[open_account]))
    chat.ask(message := script(call("open_account"), "Done."))
    assert chat.calls == [("open_account", "uncertain")]
    assert "its result cannot be stored" in results(model.requests(message)[-1])[0]


def test_pydantic_ai_streams_to_readers_and_to_its_own_listener(serve, pydantic, model):
    async def listen(ctx, events):
        async for event in events:
            record_effect(event.event_kind)

    chat = serve(pydantic.agent(capabilities=[ProcessEventStream(listen)]))
    model.release.clear()
    chat.send(script({"say": "Hello there.", "hold": True}))
    assert (
        next(event.text for event in chat.client.stream(chat.id, chat.turn, timeout=30) if event.text)
        == "Hel"
    )
    model.release.set()
    assert chat.reply() == "Hello there."
    assert "part_start" in chat.effects


def test_a_history_that_the_agent_shortens_stays_short(everturn_project, pydantic, langchain):
    @before_model
    def shorten(state, runtime):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-3]]}

    app = everturn.App()
    app.add("pydantic", pydantic.agent(capabilities=[ProcessHistory(lambda messages: messages[-3:])]))
    app.add("langchain", langchain.agent(before=[shorten]))
    app.add("count", lambda turn: str([len(past.items) for past in turn.history]))
    everturn_project.start(app)
    for agent in ("pydantic", "langchain"):
        chat = Chat(everturn_project, agent)
        for _ in range(3):
            chat.ask(script("Yes."))
        assert chat.ask("Count.", agent="count") == "[4]"


def test_openai_agents_hand_off_in_a_circle(serve, openai, model):
    billing = openai.agent(
        name="Billing", instructions="Bill.", tools=[agents.function_tool(refund, needs_approval=True)]
    )
    triage = openai.agent(name="Triage", instructions="Sort.", handoffs=[billing])
    billing.handoffs.append(agents.handoff(triage))
    message = script(
        call("transfer_to_billing"), call("refund", cents=3), call("transfer_to_triage"), "Done."
    )
    chat = serve(triage)
    approve_one_refund(chat, message)
    assert [text_of(request["messages"][0]) for request in model.requests(message)] == [
        "Sort.",
        "Bill.",
        "Bill.",
        "Sort.",
    ]
    chat.ask(second := script("Bye."))
    assert results(model.requests(second)[0]) == results(model.requests(message)[-1])


@pytest.mark.parametrize("on_stream", [None, lambda event: None], ids=["plain", "streamed"])
def test_an_approval_inside_an_openai_agent_used_as_a_tool_parks_the_turn(serve, openai, model, on_stream):
    clerk = openai.agent(name="Clerk", tools=[agents.function_tool(refund, needs_approval=True)])
    chat = serve(openai.agent(tools=[clerk.as_tool("ask_clerk", "Asks the clerk.", on_stream=on_stream)]))
    task = script(call("refund", cents=3), "Refunded.")
    approve_one_refund(chat, message := script(call("ask_clerk", input=task), "Done."))
    assert results(model.requests(message)[-1]) == ["Refunded."]
    assert len(model.requests(task)) == 2


def test_an_openai_agent_used_as_a_tool_can_itself_need_approval(serve, openai):
    clerk = openai.agent(name="Clerk", tools=[agents.function_tool(refund)])
    chat = serve(openai.agent(tools=[clerk.as_tool("ask_clerk", "Asks the clerk.", needs_approval=True)]))
    approve_one_refund(
        chat, script(call("ask_clerk", input=script(call("refund", cents=3), "Refunded.")), "Done.")
    )


def test_an_openai_tool_whose_calls_cannot_be_recorded_is_refused(serve, openai):
    chat = serve(openai.agent(tools=[agents.LocalShellTool(lambda request: "")]))
    chat.send("Hello.")
    assert "cannot record the calls of a LocalShellTool" in chat.wait()["error"]["message"]


def test_langchains_test_model_works(serve):
    model = FakeMessagesListChatModel(responses=[AIMessage("From a list.")])
    assert (
        serve(create_agent(model, middleware=[everturn.langchain.Durable()])).ask("Hello.") == "From a list."
    )


@pytest.mark.parametrize(
    ("place", "mode"), [("before", "per_call"), ("after", "per_call"), ("after", "batched")]
)
def test_langchain_asks_for_approval_wherever_its_middleware_stands(serve, langchain, place, mode):
    human = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=mode)
    chat = serve(langchain.agent(tools=[refund, charge], **{place: [human]}))
    approve_one_refund(chat, script([call("refund", cents=3), call("charge", cents=5)], "Done."))
    assert sorted(chat.effects) == ["charge 5", "refund 3"]


def test_langchains_interrupt_waits_for_a_signal(serve, langchain, model):
    def ask_name() -> str:
        """Asks for two names."""
        return f"{interrupt('First name?')} {interrupt('Last name?')}"

    chat = serve(langchain.agent(tools=[ask_name]))
    chat.send(message := script(call("ask_name"), "Done."))

    def waits_after(calls):
        turn = chat.client.turn(chat.id, chat.turn)
        assert turn["status"] != "failed", turn
        return turn["status"] == "waiting" and len(chat.calls) == calls

    for asked, name in enumerate(["Ada", "Lovelace"], 1):
        wait_until(partial(waits_after, asked))
        chat.client.signal(chat.id, "resume", name)
    assert chat.reply() == "Done."
    assert results(model.requests(message)[-1]) == ["Ada Lovelace"]


def test_langchains_state_survives_a_replay_and_lasts_if_it_has_a_checkpointer(serve, langchain):
    class Basket(AgentState):
        order: Order

    def pick(number: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Picks an order."""
        return Command(
            update={"order": Order(number=number), "messages": [ToolMessage("Picked.", tool_call_id=call_id)]}
        )

    @before_model(state_schema=Basket)
    def note(state, runtime):
        record_effect(repr(state.get("order")))

    before = [note, HumanInTheLoopMiddleware({"refund": True})]
    chat = serve(langchain.agent(tools=[pick, refund], before=before, checkpointer=InMemorySaver()))
    approve_one_refund(chat, script(call("pick", number=7), call("refund", cents=3), "Done."))
    assert chat.ask(script("Bye.")) == "Bye."
    assert chat.effects[-3:] == ["refund 3", "Order(number=7)", "Order(number=7)"]


def test_a_langchain_agent_inside_a_tool_is_never_approved_by_default(serve, langchain):
    clerk = langchain.agent(tools=[refund], before=[HumanInTheLoopMiddleware({"refund": True})])

    async def ask_clerk(input: str) -> str:
        """Asks the clerk."""
        return await langchain.run(clerk, input)

    chat = serve(langchain.agent(tools=[ask_clerk]))
    chat.send(script(call("ask_clerk", input=script(call("refund", cents=3), "Refunded.")), "Done."))
    assert "Ask for approval of ask_clerk itself" in chat.wait()["error"]["message"]
    assert chat.effects == []
