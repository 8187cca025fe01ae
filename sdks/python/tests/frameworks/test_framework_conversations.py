"""The agents of all three frameworks are steered and guarded, ask questions, and hand conversations over."""

import json

import pytest
from chat import Chat
from sample_agents import charge, look_up
from scripted_model import call, results, script, text_of

import everturn
from everturn.testing import Project, wait_until


def pack(box: int) -> str:
    """Is the step during which the user corrects the agent."""
    step = everturn.current_step()
    with everturn.Client() as client:
        client.send(step.conversation, f"Also wrap {box}.", policy="steer", idempotency_key=f"steer-{box}")
    return "packed"


def transfer_to_billing(reason: str) -> str:
    """Lets the second agent follow the first one's script from its start."""
    return reason


def make_app(framework):
    app = everturn.App()
    agent = framework.agent(tools=[framework.tool(each) for each in (charge, look_up, pack)])
    app.add("shop", agent, tools=["ask_user"], handoffs=["billing"], repeatable=["pack"])
    app.add("billing", framework.agent(tools=[framework.tool(transfer_to_billing)]))
    app.add("guarded", framework.shop(), guards=[everturn.Guard("limit", on="call")])

    @app.guard
    def limit(tool: str, arguments: dict) -> everturn.Verdict:
        if tool == "ask_clerk" or arguments["cents"] > 1000:
            return everturn.Verdict.block("That is too much.")
        return (
            everturn.Verdict.rewrite({"cents": 100}) if arguments["cents"] > 100 else everturn.Verdict.allow()
        )

    return app


@pytest.fixture(scope="module")
def project(everturn_dev, framework):
    with Project(everturn_dev) as project:
        project.start(lambda: make_app(framework))
        yield project


def after_script(request):
    """Returns what users and tools said after the first message."""
    return [text_of(each) for each in request["messages"] if each["role"] in ("user", "tool")][1:]


def test_a_steering_message_reaches_the_next_model_call_and_stays_in_its_place(project, model):
    chat = Chat(project, "shop")
    message = script(call("pack", box=1), call("ask_user", question="Gift?"), call("pack", box=2), "Done.")
    chat.send(message)
    assert chat.wait()["waiting_for"][0]["question"] == "Gift?"
    wait_until(chat.is_parked)
    assert chat.ask("Yes.", policy="steer") == "Done."
    seen = ["packed", "Also wrap 1.", "Yes.", "packed", "Also wrap 2."]
    assert after_script(model.requests(message)[-1]) == seen

    chat.ask(later := script("Again."))
    assert after_script(model.requests(later)[-1]) == [*seen, later]
    assert [tool for tool, _ in chat.calls] == ["pack", "take_messages", "ask_user", "pack", "take_messages"]


def test_no_crash_loses_or_doubles_a_steering_message(framework, crash_at_every_step, model):
    message = script(call("pack", box=1), call("look_up", number=7), "Done.")
    runs = crash_at_every_step(
        lambda: make_app(framework),
        "shop",
        message,
        where=lambda point: (
            point.name == "take_messages" or (point.index in (2, 4) and point.moment == "inside")
        ),
    )
    assert {run.point.name for run in runs[1:]} >= {"take_messages", "look_up"}
    for run in runs:
        assert (run.turn["text"], [call["tool"] for call in run.calls]) == (
            "Done.",
            ["pack", "take_messages", "look_up"],
        ), run
    last = [after_script(request) for request in model.requests(message) if len(results(request)) == 2]
    assert len(last) >= len(runs)
    assert all(seen[:-1] == ["packed", "Also wrap 1."] for seen in last), last


def test_guards_and_approvers_decide_what_a_tool_is_called_with(project, model):
    chat = Chat(project, "guarded")
    calls = [*(call("charge", cents=cents) for cents in (5, 500, 5000)), call("ask_clerk", input="Hi.")]
    chat.send(message := script(*calls, call("refund", cents=50), "Done."))
    chat.client.approve(chat.approval(), arguments={"cents": 20})
    assert chat.reply() == "Done."
    assert chat.effects == ["charge 5", "charge 100", "refund 20"]
    plain, lowered, blocked, delegated, edited = results(model.requests(message)[-1])
    assert plain == "receipt 5"
    assert lowered.endswith('arguments to {"cents": 100}]\nreceipt 100')
    assert edited.endswith('arguments to {"cents": 20}]\nrefunded 20')
    assert "That is too much." in blocked and "That is too much." in delegated


def test_a_model_hands_the_turn_over_and_the_next_one_is_told_who_said_what(project, model):
    chat = Chat(project, "shop")
    chat.ask(script("Hello."))
    chat.client.reply(chat.id, "I will pass you on.", name="Ann")
    message = script(
        {"say": "One moment.", "calls": [call("transfer_to_billing", reason="A bill.")]}, "Paid."
    )
    assert chat.ask(message) == "One moment.\n\nOne moment.\n\nPaid."

    first, second, _ = model.requests(message)
    assert chat.wait()["agent"] == "billing"
    assert {"ask_user", "transfer_to_billing"} <= {tool["function"]["name"] for tool in first["tools"]}
    assert "ask_user" not in json.dumps(second["tools"])
    *_, noted, replied, asked = map(text_of, second["messages"])
    assert ('A human operator, "Ann",' in noted, replied) == (True, "I will pass you on.")
    assert all(part in asked.removeprefix(message) for part in ['"shop"', "One moment.", "A bill."])
