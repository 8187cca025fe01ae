"""What holds for the agents of all three frameworks."""

import asyncio
import base64
import itertools
import json

import pytest
from chat import Chat
from openai import OpenAI
from sample_agents import SYSTEM, shop_of
from scripted_model import call, results, script, text_of

import everturn
from everturn.testing import Project, wait_until

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@pytest.fixture(scope="module")
def project(everturn_dev, framework, warehouse):
    def make_app():
        app = everturn.App()
        app.add("shop", framework.shop(), **{framework.context: shop_of})
        app.add("whole", framework.agent("whole"))
        app.add("refusing", framework.agent("refusing"))
        app.add("quiet", framework.agent(), stream=False)
        app.add("screened", framework.screened())
        app.add("retrying", framework.retrying())
        app.add("structured", framework.structured())
        app.add("warehouse", framework.with_mcp(warehouse[0]))
        app.add("other", lambda turn: "I am another agent.")
        return app

    with Project(everturn_dev) as project:
        project.start(make_app)
        yield project


@pytest.fixture
def chat(project):
    return Chat(project, "shop")


def test_the_reply_has_each_model_calls_text_once_and_the_calls_are_listed(chat, model):
    message = script({"say": "One moment.", "calls": [call("charge", cents=5)]}, "Paid.")
    assert chat.ask(message) == "One moment.\n\nPaid."
    assert results(model.requests(message)[-1]) == ["receipt 5"]
    [listed] = chat.client.calls(chat.id)
    assert (listed["tool"], listed["arguments"], listed["result"]) == ("charge", {"cents": 5}, "receipt 5")


def test_readers_see_text_before_the_model_has_finished(chat, model):
    model.release.clear()
    chat.send(script({"say": "Hello there.", "hold": True}))
    events = chat.client.stream(chat.id, chat.turn, timeout=30)
    assert next(event.text for event in events if event.text) == "Hel"
    model.release.set()
    assert chat.reply() == "Hello there."


@pytest.mark.parametrize("agent", ["whole", "refusing"])
def test_a_server_that_cannot_stream_is_asked_to_only_once(project, model, agent):
    message = script(call("charge", cents=5), "Paid.")
    assert Chat(project, agent).ask(message) == "Paid."
    assert [bool(request.get("stream")) for request in model.requests(message)] == [True, False, False]


def test_without_streaming_readers_get_only_the_final_output(project, model):
    message = script({"say": "One moment.", "calls": [call("look_up", number=7)]}, "Hello.")
    assert Chat(project, "quiet").ask(message) == "Hello."
    assert not any(request.get("stream") for request in model.requests(message))


def test_readers_never_see_text_that_the_agent_blocks_or_rewrites(project, model):
    chat = Chat(project, "screened")
    assert chat.ask(script("Hello.")) == "Hello."
    chat.send(message := script("Write to ada@example.com today."))
    assert "ada@" not in json.dumps(chat.wait())
    assert [bool(request.get("stream")) for request in model.requests(message)] == [False]


def test_tools_run_in_parallel(chat, model):
    chat.ask(message := script([call("meet"), call("meet")], "Done."))
    assert results(model.requests(message)[-1]) == ["met", "met"]


def test_an_approval_parks_the_turn_and_the_replay_repeats_nothing(chat, model):
    message = script(
        [call("charge", cents=5), call("look_up", number=7), call("reserve", item="tea")],
        call("refund", cents=3),
        "Done.",
    )
    chat.send(message)
    approval = chat.approval()
    assert sorted(chat.effects) == ["charge 5", "look_up 7", "reserve tea"]
    chat.client.approve(approval)
    assert chat.reply() == "Done."
    assert chat.effects[3:] == ["refund 3"]
    _, before, after = model.requests(message)
    # The last prompt was built by the replay, from the stored results and the stored exception.
    assert after["messages"][: len(before["messages"])] == before["messages"]
    assert results(after)[2:] == ["No tea left.", "refunded 3"]
    assert ("reserve", "failed") in chat.calls


def test_a_rejection_reaches_the_model_and_spares_the_other_calls(chat, model):
    chat.send(message := script([call("refund", cents=3), call("charge", cents=5)], "Sorry."))
    chat.client.reject(chat.approval(parked=False), comment="Too much.")
    assert chat.reply() == "Sorry."
    [told] = set(results(model.requests(message)[-1])) - {"receipt 5"}
    assert "A person rejected this call" in told and "Too much." in told
    assert chat.effects == ["charge 5"]


def test_an_uncertain_call_is_explained_and_repeating_it_needs_approval(chat, model):
    chat.send(message := script(call("wire", cents=5), call("wire", cents=5), "Done."))
    approval = chat.approval()
    [told] = results(model.requests(message)[-1])
    assert "outcome of this call is unknown" in told and "Do not just call it again" in told
    chat.client.reject(approval)
    chat.reply()
    assert chat.effects == ["wire 5"]


def test_a_cancelled_turn_keeps_its_text_and_makes_no_further_call(chat, model):
    model.release.clear()
    chat.send(script({"say": "Hello there.", "hold": True, "calls": [call("charge", cents=5)]}, "Paid."))
    next(event for event in chat.client.stream(chat.id, chat.turn, timeout=30) if event.text)
    chat.client.cancel(chat.id, chat.turn)
    turn = chat.wait()
    model.release.set()
    wait_until(chat.is_parked)
    assert (turn["status"], turn["text"], chat.effects) == ("cancelled", "Hel", [])


def test_a_model_error_is_retried_in_a_replay_as_it_was_at_first(project, model):
    chat = Chat(project, "retrying")
    chat.send(message := script({"fail": [503], "calls": [call("refund", cents=3)]}, "Done."))
    chat.client.approve(chat.approval())
    assert chat.reply() == "Done."
    assert len(model.requests(message)) == 3


def test_the_next_turn_knows_what_a_failed_turn_did(chat, model):
    chat.send(script(call("charge", cents=5), {"fail": [401]}))
    turn = chat.wait()
    assert turn["status"] == "failed" and "The model is resting." in turn["error"]["message"]
    chat.ask(message := script("Sorry."))
    system, asked, answer, _ = map(text_of, model.requests(message)[0]["messages"])
    assert system == SYSTEM
    assert "failed" in asked and "receipt 5" in asked and answer == "(no reply)"


def test_history_has_each_turn_once_whichever_agent_answered(chat, model):
    chat.ask(first := script(call("charge", cents=5), "Paid."))
    chat.ask("Who are you?", agent="other")
    chat.ask(second := script("Two."))
    chat.ask(third := script("Three."))
    assert [(message["role"], text_of(message)) for message in model.requests(third)[0]["messages"]] == [
        ("system", SYSTEM),
        ("user", first),
        ("assistant", ""),
        ("tool", "receipt 5"),
        ("assistant", "Paid."),
        ("user", "Who are you?"),
        ("assistant", "I am another agent."),
        (
            "user",
            f'{second}\n\n[The agent "other" wrote the latest replies. You, "shop", answer from here on.]',
        ),
        ("assistant", "Two."),
        ("user", third),
    ]


def test_stored_bytes_are_linear_in_the_steps_and_the_turns(chat):
    def stored():
        return len(
            json.dumps(chat.client.request("GET", f"streams/conversations/{chat.id}", query={"limit": 1000}))
        )

    sizes = [0]
    for steps in (2, 2, 8):
        chat.ask(script(*[call("look_up", number=7)] * steps, "Done."))
        sizes.append(stored())
    first, second, long = (after - before for before, after in itertools.pairwise(sizes))
    assert second < 1.1 * first and 2 * first < long < 4 * first


def test_usage_is_reported(chat):
    chat.send(script(call("look_up", number=7), "Done."))
    usage = chat.wait()["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (22, 14)
    wait_until(lambda: "openai/scripted" in json.dumps(list(chat.client.items("usage", group_by="model"))))


def test_structured_output_becomes_the_replys_output(project):
    chat = Chat(project, "structured")
    assert chat.ask(script('{"number": 7}')) == '{"number": 7}'
    assert chat.wait()["output"] == {"number": 7}


def test_the_sender_may_ask_for_a_schema(chat, framework, model):
    schema = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
    answer = call("final_result", sum=3) if framework.name == "pydantic_ai" else '{"sum": 3}'
    assert json.loads(chat.ask(message := script(answer), response_schema=schema)) == {"sum": 3}
    assert chat.wait()["output"] == {"sum": 3}
    assert '"sum": {"type": "integer"}' in json.dumps(model.requests(message)[0])


def test_attachments_reach_the_model_and_later_turns_keep_the_small_ones(chat, model):
    large = b"x" * 300_000
    files = [
        ("dot.png", "image/png", PNG),
        ("a.txt", "text/plain", b"Buy tea."),
        ("b.txt", "text/plain", large),
    ]
    chat.ask(first := script("Oui."), files=files)
    chat.ask(second := script("Non."))
    for message, shows_large in [(first, True), (second, False)]:
        prompt = json.dumps(model.requests(message)[0]["messages"])
        assert f"data:image/png;base64,{base64.b64encode(PNG).decode()}" in prompt and "Buy tea." in prompt
        assert (large.decode() in prompt) == shows_large


def test_the_senders_instructions_join_the_agents_own(project, model):
    url = f"{project.dev.url}/v1/projects/{project.name}/openai"
    messages = [
        {"role": "system", "content": "Answer in French."},
        {"role": "user", "content": script("Oui.")},
    ]
    with OpenAI(base_url=url, api_key=project.dev.token) as client:
        assert (
            client.chat.completions.create(model="shop", messages=messages).choices[0].message.content
            == "Oui."
        )
    [request] = model.requests(messages[1]["content"])
    system = "".join(text_of(each) for each in request["messages"] if each["role"] == "system")
    assert system.count(SYSTEM) == system.count("Answer in French.") == 1


def test_a_tool_gets_the_context_that_the_app_makes_for_the_turn(chat, model):
    chat.ask(message := script(call("whoami"), "Done."), principal={"user": "ada"})
    assert results(model.requests(message)[-1]) == ["ada"]


def test_agents_used_as_tools_have_steps_of_their_own_and_do_not_speak(chat, model):
    tasks = [script(call("charge", cents=cents), f"Took {cents}.") for cents in (1, 2)]
    chat.send(
        message := script([call("ask_clerk", input=task) for task in tasks], call("refund", cents=3), "Done.")
    )
    chat.client.approve(chat.approval())
    assert chat.reply() == "Done."
    assert results(model.requests(message)[-1]) == ["Took 1.", "Took 2.", "refunded 3"]
    assert sorted(chat.effects) == ["charge 1", "charge 2", "refund 3"]
    assert chat.calls.count(("charge", "succeeded")) == 2


def test_after_a_kill_only_a_read_only_mcp_tool_runs_again(framework, warehouse, crash_at_every_step):
    def make_app():
        app = everturn.App()
        app.add("warehouse", framework.with_mcp(warehouse[0]))
        return app

    warehouse[1].clear()
    message = script(call("count", item="tea"), call("ship", item="tea"), "Done.")
    runs = crash_at_every_step(
        make_app, "warehouse", message, where=lambda point: (point.kind, point.moment) == ("tool", "inside")
    )
    assert [[call["status"] for call in run.calls] for run in runs] == [
        ["succeeded", "succeeded"],
        ["succeeded", "succeeded"],
        ["succeeded", "uncertain"],
    ]
    assert "three in stock" in runs[0].calls[0]["result"]
    assert sorted(warehouse[1]) == ["count tea"] * 4 + ["ship tea"] * 3


def test_an_added_agent_works_as_before_outside_a_turn(framework, model):
    agent = framework.shop()
    before = dict(vars(agent))
    everturn.App().add("shop", agent)
    assert (
        asyncio.run(framework.run(agent, message := script([call("meet"), call("meet")], "Done."))) == "Done."
    )
    assert not any(request.get("stream") for request in model.requests(message))
    assert all(vars(agent)[name] is value for name, value in before.items() if name != "_name")
