"""An evaluation runs an agent's code again, and none of its steps."""

import json

from harness import World, until


def evaluate(world: World, **options: object):
    run = world.api("POST", "/evaluations", {"dataset": "d", "agent": "script", **options})
    path = f"/evaluations/{run['id']}"
    until(lambda: world.api("GET", path)["status"] == "completed", "the end of the run")
    return [result["trials"][0]["report"] for result in world.api("GET", f"{path}/results")["items"]]


def test_a_trial_gets_the_recorded_results_of_steps_and_runs_none(world: World) -> None:
    world.start()
    turn = world.run({"step": "a", "does": "data"}, {"step": "b"}, {"call": "act", "arguments": {"name": "c"}})
    reply = turn.ended()["text"]
    world.api("POST", "/datasets/d/cases", {"conversation": "c", "turn": turn.id, "expect": {"equals": reply}})
    unseen = [{"step": "x", "approval": True}, {"sleep": 3600}, {"call": "act", "arguments": {"name": "y"}}]
    world.api("POST", "/datasets/d/cases", {"input": json.dumps(unseen)})

    recorded, diverged = evaluate(world)
    assert all(check["passed"] for check in recorded["checks"]), recorded
    assert [call["answered_by"] for call in recorded["calls"]] == ["recording"] * 3
    assert [call["answered_by"] for call in diverged["calls"]] == ["nobody"] * 2
    assert world.counts("a", "b", "c", "x", "y") == [1, 1, 1, 0, 0]


def test_a_read_only_function_runs_in_a_trial_only_if_the_run_allows_it(world: World) -> None:
    world.start()
    world.api("PUT", "/agents/declared", {"tools": ["look", "act"]})
    for tool in ["look", "act"]:
        world.api("POST", "/datasets/d/cases", {"input": f"call {tool} {json.dumps({'name': tool})}"})
    evaluate(world, agent="declared")
    assert world.counts("look", "act") == [0, 0]
    evaluate(world, agent="declared", run_read_only=True)
    assert world.counts("look", "act") == [1, 0]
