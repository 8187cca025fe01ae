"""Each mistake gets an error that names the step and the remedy, and no step runs twice."""

import json

from harness import World, until
from proxy import proxy


def test_a_result_that_cannot_be_stored_is_uncertain_and_its_step_does_not_run_again(world: World) -> None:
    world.start()
    turn = world.run({"step": "odd", "does": "opaque"}, {"step": "big", "does": "huge"}, {"wait_for": "go"})
    turn.waiting("signal")
    turn.signal("go")
    for name, result in zip(["odd", "big"], turn.results()[:2], strict=True):
        assert result["uncertain"] == "result_not_stored"
        assert name in result["message"] and "Return" in result["message"]
    assert world.counts("script", "odd", "big") == [2, 1, 1]

    for does in ["opaque", "huge"]:
        call = world.call("act", does, name=does, does=does).call_with("uncertain")
        assert call["error"]["code"] == "result_not_stored" and "act" in call["error"]["message"]
        assert world.counts(does) == [1]


def test_a_turn_whose_step_has_other_arguments_is_held_until_a_build_fits(world: World) -> None:
    worker = world.start("first", build="1")
    turn = world.run({"step": "pay", "first": 500, "second": 600}, {"wait_for": "go"}, {"step": "after"})
    turn.waiting("signal")
    worker.kill()
    changed = world.start("second", build="2")
    turn.signal("go")

    error = until(lambda: turn.waiting("worker").get("error"), "the turn to be held")
    assert error["code"] == "step_changed"
    assert "pay#1" in error["message"] and "Deploy a build" in error["message"]
    assert world.run({"step": "other"}, conversation="other").results() == ["did other"]

    mended = world.start("first", build="3")
    assert turn.results() == ["did pay", None, "did after"]
    assert world.counts("pay") == [1]
    assert [effect["pid"] for effect in world.effects("script")] == [worker.pid, changed.pid, changed.pid, mended.pid]


def test_a_worker_of_another_version_exits_and_says_what_to_upgrade(world: World) -> None:
    url = proxy(world, change=lambda request: json.dumps({**json.loads(request), "protocol": 99}).encode())
    worker = world.launch(url=url)
    assert worker.exit_code() == 1
    said = worker.log.read_text()
    assert "worker_incompatible" in said and "upgrade" in said.lower()
    assert world.roster() == []
