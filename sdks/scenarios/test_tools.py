"""A declared agent calls a worker's functions."""

from harness import World


def test_a_tool_gets_its_principal_and_a_key_and_the_model_reads_its_result(world: World) -> None:
    world.start()
    declared = world.api("GET", "/tools/act")
    assert (declared["description"], declared["parameters"]["required"]) == ("Records an effect.", ["name"])

    assert '"did pay"' in world.call("act", name="pay").ended()["text"]
    assert '"list":[1,2.5,null,"é😀"]' in world.call("act", name="pay", does="data").ended()["text"]

    first, second = world.effects("pay")
    assert (first["user"], first["approved"]) == ("ann", False)
    assert first["key"] and first["key"] != second["key"]


def test_an_exception_is_a_failure_unless_the_tool_says_that_the_outcome_is_unknown(world: World) -> None:
    world.start()
    failed = world.call("act", name="pay", does="fail")
    assert "no pay" in failed.ended()["text"]
    assert [call["status"] for call in failed.calls()] == ["failed"]

    unknown = world.call("act", name="send", does="unknown")
    unknown.ended()
    assert [(call["status"], call["error"]["message"]) for call in unknown.calls()] == [("uncertain", "maybe send")]

    world.call("act", name="again").waiting("approval")
    assert world.counts("pay", "send", "again") == [1, 1, 0]


def test_a_tool_needs_approval_by_its_arguments_and_never_runs_if_rejected(world: World) -> None:
    world.start()
    world.call("act", name="small", cents=5000).ended()

    large = world.call("act", name="large", cents=5001)
    large.waiting("approval")
    assert world.counts("small", "large") == [1, 0]
    assert world.decide("approve")["arguments"] == {"name": "large", "cents": 5001}
    assert "did large" in large.ended()["text"]
    assert [effect["approved"] for effect in world.effects("large")] == [True]

    rejected = world.call("act", name="rejected", cents=9000)
    world.decide("reject")
    rejected.ended()
    assert rejected.calls()[0]["error"]["code"] == "rejected"
    assert world.counts("rejected") == [0]


def test_a_running_tool_is_told_that_its_turn_was_cancelled(world: World) -> None:
    world.start()
    turn = world.call("act", name="pay", does="watch")
    world.reached("pay")
    turn.cancel()
    turn.ended("cancelled")
    world.reached("pay stopped")
    assert turn.call_with("succeeded")["result"] == "did pay"


def test_a_killed_workers_call_runs_again_only_if_it_is_repeatable(world: World) -> None:
    worker = world.start()
    dangerous = world.call("act", "one", name="pay", does="hold")
    repeatable = world.call("look", "two", name="read", does="hold")
    world.reached("pay")
    world.reached("read")
    worker.kill()
    world.open("read")
    world.start()

    assert "did read" in repeatable.ended()["text"]
    dangerous.ended()
    assert [call["status"] for call in dangerous.calls()] == ["uncertain"]
    assert world.counts("pay") == [1]
    first, second = world.effects("read")
    assert first["key"] == second["key"]
