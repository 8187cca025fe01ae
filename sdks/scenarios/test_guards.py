"""A worker's functions are guards, and what guards and approvers change is what its code is given."""

import json

from harness import World


def test_code_never_sees_a_blocked_message_or_the_first_text_of_a_rewritten_one(world: World) -> None:
    world.start()
    for word, code in [("message-block", "guard_blocked"), ("message-throw", "guard_failed")]:
        assert world.run({"step": word}, agent="guarded").ended("failed")["error"]["code"] == code
    world.api("POST", "/conversations/c/pause")
    world.send("Cancelled before any verdict.", "c").cancel()
    world.api("POST", "/conversations/c/resume")
    for text in ["A message-secret aside.", "A message-block aside."]:
        world.send(text, "c", policy="context")
    assert world.counts("script") == [0]

    turn = world.run({"step": "message-secret"}, {"wait_for": "go"}, agent="guarded")
    turn.waiting("signal")
    turn.signal("go")
    assert turn.results() == ["did hidden", None]
    assert world.run({"show": "speakers"}, agent="guarded").results()[0] == [
        ["A hidden aside.", None, None, []],
        [json.dumps([{"step": "hidden"}, {"wait_for": "go"}]), "guarded", None, ["hidden"]],
    ]


def test_a_reply_is_neither_shown_nor_kept_before_its_verdict(world: World) -> None:
    world.start()
    world.open("reply")
    rewritten = world.run({"save": ["reply-secret"]}, {"stream": "reply"}, {"say": "A reply-secret."}, agent="guarded")
    assert "secret" not in json.dumps(list(rewritten.events()))
    assert rewritten.read()["text"].endswith("ends.\n\nA hidden.")
    blocked = world.run({"save": ["reply-block"]}, {"say": "reply-block"}, agent="guarded")
    assert "reply-block" not in json.dumps(list(blocked.events()))
    world.run({"save": ["kept"]}, {"say": "Fine."}, agent="guarded").ended()

    history = world.run({"show": "history"}).results()[0]
    assert [(past["reply"], past["items"]) for past in history] == [
        (rewritten.read()["text"], []),
        ("Not here.", []),
        ("Fine.", ["kept"]),
    ]


def test_guards_judge_the_calls_that_a_model_chose_and_a_replay_still_fits(world: World) -> None:
    world.start()
    chosen = [{"choose": name, "editable": True} for name in ["plain", "call-secret", "call-block", "call-ask"]]
    fixed, called = {"choose": "call-secret", "editable": False}, {"call": "act", "arguments": {"name": "call-secret"}}
    turn = world.run(fixed, called, *chosen, agent="guarded")
    turn.waiting("approval")
    world.parked()
    assert world.decide("approve", arguments={"name": "edited"})["note"] == "It is odd."

    results = [result["failed"] if isinstance(result, dict) else result for result in turn.results()]
    assert results == ["arguments_not_editable", "did hidden", "did plain", "did hidden", "guard_blocked", "did edited"]
    assert world.counts("plain", "hidden", "edited", "call-secret", "call-block", "call-ask") == [1, 2, 1, 0, 0, 0]


def test_a_tool_runs_with_its_approvers_arguments(world: World) -> None:
    world.start()
    for tool, cents in [("act", 9000), ("export", 100)]:
        turn = world.call(tool, tool, name="asked", cents=cents)
        world.decide("approve", arguments={"name": tool, "cents": cents + 1})
        assert turn.call_with("succeeded")["result"] == f"did {tool}"
    assert world.call("export", name="small", cents=99).call_with("succeeded").get("approval") is None
    assert world.counts("asked") == [0]


def test_a_step_runs_with_its_approvers_arguments_and_a_retry_does_not_repeat_it(world: World) -> None:
    world.start()
    turn = world.run({"step": "asked", "approval": True}, {"raise": "Later."})
    turn.waiting("approval")
    world.decide("approve", arguments={"name": "edited"})
    turn.ended("failed")

    retry = world.api("POST", f"{turn.path}/retry?wait=true")
    assert (retry["status"], world.counts("asked", "edited")) == ("failed", [0, 1])
