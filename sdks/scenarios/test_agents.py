"""An agent that is written as code answers turns."""

import base64

from harness import World, until


def test_steps_give_their_results_and_errors_alike_in_a_replay(world: World) -> None:
    world.start()
    orders = [
        {"step": "a"},
        {"step": "a", "does": "data"},
        {"step": "b", "does": "fail"},
        {"step": "c", "does": "unknown"},
    ]
    plain = world.run(*orders, conversation="plain", principal={"user": "ann"}).results()
    assert plain[:2] == ["did a", {"name": "a", "list": [1, 2.5, None, "é😀"]}]
    assert ("failed" in plain[2], plain[2]["message"]) == (True, "no b")
    assert ("uncertain" in plain[3], plain[3]["message"]) == (True, "maybe c")
    assert world.effects("a")[0]["user"] == "ann"

    replayed = world.run(*orders, {"wait_for": "go"})
    replayed.waiting("signal")
    replayed.signal("go")
    assert replayed.results() == [*plain, None]
    assert world.counts("script", "a", "b", "c") == [3, 4, 2, 2]
    assert len({effect["key"] for effect in world.effects("a")}) == 4


def test_a_sleep_and_a_signal_are_awaited_with_no_process(world: World) -> None:
    worker = world.start()
    sleeper = world.run({"step": "a"}, {"sleep": 8}, {"step": "b"}, conversation="sleeper")
    wakes_at = sleeper.waiting("sleep")["until"]
    assert world.counts("a", "b") == [1, 0]
    worker.kill()
    worker = world.start()
    listener = world.run({"step": "c"}, {"wait_for": "paid"}, {"wait_for": "never", "timeout": 0.1})
    assert listener.waiting("signal")["name"] == "paid"
    assert sleeper.results() == ["did a", None, "did b"]
    assert sleeper.calls()[1]["created_at"] >= wakes_at
    world.parked()
    worker.kill()

    listener.signal("other", "ignored")
    listener.signal("paid", {"cents": 500})
    world.start()
    done, paid, never = listener.results()
    assert (done, paid, never["failed"]) == ("did c", {"cents": 500}, "timeout")
    assert world.counts("a", "b", "c") == [1, 1, 1]


def test_a_step_waits_for_approval_while_its_sibling_finishes(world: World) -> None:
    world.start()
    branches = [[{"step": "pay", "approval": True}], [{"step": "slow", "does": "hold"}, {"step": "next"}]]
    turn = world.run({"parallel": branches}, {"step": "refund", "approval": True})
    world.reached("slow")
    turn.waiting("approval")
    assert world.counts("pay") == [0]
    world.decide("approve")
    assert world.reached("pay")["approved"]
    world.open("slow")
    until(lambda: len(turn.calls()) == 4, "the last step")
    world.decide("reject")

    together, refund = turn.results()
    assert (together, refund["failed"]) == ([["did pay"], ["did slow", "did next"]], "rejected")
    assert world.counts("pay", "slow", "next", "refund") == [1, 1, 1, 0]


def test_code_that_swallows_every_error_still_parks(world: World) -> None:
    world.start()
    turn = world.run({"stubborn": [{"step": "before"}, {"wait_for": "go"}]}, {"step": "after"})
    turn.waiting("signal")
    world.run({"step": "other"}, conversation="other").ended()
    assert world.counts("before", "after") == [1, 0]
    turn.signal("go", 7)
    assert turn.results() == [["did before", 7], "did after"]
    assert world.counts("before", "after") == [1, 1]


def test_code_calls_everturns_tools_and_agents(world: World) -> None:
    # With one slot, the turn must give its own up for the call and the task to run.
    world.start(slots=1)
    world.api("PUT", "/tools/sum", {"kind": "script", "source": "return 1"})
    world.api("PUT", "/agents/helper", {})
    turn = world.run(
        {"call": "act", "arguments": {"name": "pay"}},
        {"call": "sum", "arguments": {}},
        {"ask": "helper", "task": "Count the sheep"},
        {"ask": "script", "task": '[{"step": "task"}]'},
        principal={"user": "ann"},
    )
    paid, not_offered, declared, code = turn.results()
    assert (paid, code) == ("did pay", '["did task"]')
    assert "no such tool" in not_offered["message"]
    assert "Count the sheep" in declared
    assert [effect["user"] for effect in world.effects("pay")] == ["ann"]


def test_a_cancelled_turn_finishes_its_running_step_and_starts_no_other(world: World) -> None:
    world.start()
    turn = world.run({"say": "So far."}, {"stubborn": [{"step": "pay", "does": "watch"}, {"step": "more"}]})
    world.reached("pay")
    turn.cancel()
    assert turn.ended("cancelled")["text"] == "So far."
    assert turn.call_with("succeeded")["result"] == "did pay"
    assert world.run({"step": "next"}).results() == ["did next"]
    assert world.counts("pay", "pay stopped", "more") == [1, 1, 0]


def test_a_turn_that_is_cancelled_while_it_streams_keeps_its_text(world: World) -> None:
    world.start()
    turn = world.run({"stream": "talk"}, {"step": "more"})
    until(lambda: turn.read()["text"], "the first words")
    turn.cancel()
    assert turn.ended("cancelled")["text"] == "é😀 first begins, "
    world.open("talk")
    assert world.run({"step": "next"}).results() == ["did next"]
    assert world.counts("talk", "more") == [1, 0]


def test_a_turn_sees_its_files_and_the_earlier_turns(world: World) -> None:
    world.start()
    file = {"name": "é.txt", "media_type": "text/plain", "data": base64.b64encode(b"Hello").decode()}
    first = world.run({"show": "files"}, {"say": "One."}, {"save": [{"n": 1}]}, attachments=[file])
    assert first.results()[0] == [["é.txt", "Hello"]]
    assert "broken" in world.run({"raise": "broken"}).ended("failed")["error"]["message"]

    assert world.run({"show": "history"}, {"save": ["summary"], "replaces": True}).results()[0] == [
        {"reply": "One.", "status": "succeeded", "items": [{"n": 1}]},
        {"reply": "", "status": "failed", "items": []},
    ]
    assert world.run({"show": "history"}).results() == [[{"reply": "", "status": "succeeded", "items": ["summary"]}]]
