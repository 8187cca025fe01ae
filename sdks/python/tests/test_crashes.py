import contextlib
import signal

import pytest

import everturn
from everturn._outbox import Outbox
from everturn.testing import record_effect, wait_until


def shop():
    app = everturn.App()

    @app.agent
    async def checkout(turn):
        await turn.step("look", everturn.repeatable(lambda: record_effect("look")))
        try:
            await turn.step(everturn.Step("charge", approval=True), record_effect, "charge")
        except everturn.Uncertain:
            return "Checking."
        await turn.say("Paid.")

    return app


def test_a_kill_at_any_step_charges_once(crash_at_every_step):
    runs = crash_at_every_step(shop(), "checkout", "Buy")
    assert [run.point and (run.point.name, run.point.moment) for run in runs] == [
        None,
        *((name, moment) for name in ("look", "charge", "say") for moment in ("before", "inside", "after")),
    ]
    for run in runs:
        cut_off = run.point.name if run.point and run.point.moment == "inside" else None
        assert run.effects == ["look"] * (2 if cut_off == "look" else 1) + ["charge"], run.point
        assert run.turn["text"] == ("Checking." if cut_off == "charge" else "Paid."), run.point


def test_a_frozen_worker_that_wakes_late_starts_nothing_and_reports_what_it_did(crash_at_every_step):
    _, *runs = crash_at_every_step(
        shop(), "checkout", "Buy", freeze=True, where=lambda point: point.name == "charge"
    )
    assert len(runs) == 3
    for run in runs:
        assert run.effects == ["look", "charge"], run.point
        assert [call["status"] for call in run.calls] == ["succeeded", "succeeded"], run.point


def test_an_effect_outside_a_step_is_seen_to_double(crash_at_every_step):
    app = everturn.App()

    @app.agent
    async def careless(turn):
        record_effect("charge")
        await turn.sleep(0)

    runs = crash_at_every_step(app, "careless", "Buy")
    assert [len(run.effects) for run in runs] == [1, 2, 2]


def crash_a_tool(crash_at_every_step, **options):
    app = everturn.App()

    @app.tool
    def charge() -> None:
        record_effect("charge")

    return crash_at_every_step(
        app,
        "default",
        "call charge {}",
        setup=lambda client: client.put("agents", "default", {"tools": ["charge"]}),
        **options,
    )


def test_a_declared_agents_tool_can_be_crashed_too(crash_at_every_step):
    runs = crash_a_tool(crash_at_every_step)
    assert [run.effects for run in runs] == [["charge"]] * 4
    assert [run.calls[0]["status"] for run in runs] == ["succeeded", "succeeded", "uncertain", "succeeded"]


@pytest.mark.parametrize("freeze", [False, True])
def test_a_worker_still_crashes_if_its_tools_outcome_has_ended_the_turn(
    crash_at_every_step, monkeypatch, freeze
):
    flush = Outbox.flush

    async def flush_until_the_turn_has_ended(outbox):
        await flush(outbox)
        # The test drains a worker only once it has seen the turn end, and a drain resets this handler.
        wait_until(lambda: signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)

    monkeypatch.setattr(Outbox, "flush", flush_until_the_turn_has_ended)
    first, late = crash_a_tool(crash_at_every_step, freeze=freeze, where=is_after)
    assert (late.effects, late.calls[0]["status"]) == (first.effects, "succeeded")


def is_after(point):
    return point.moment == "after"


def test_a_run_that_skips_its_step_does_not_pass_for_a_crashed_one(crash_at_every_step, tmp_path):
    app, has_run = everturn.App(), tmp_path / "has_run"

    @app.agent
    async def fickle(turn):
        if not has_run.exists():
            await turn.step("once", has_run.touch)

    with pytest.raises(AssertionError, match="never reached"):
        crash_at_every_step(app, "fickle", "Hi", where=is_after)


def test_a_turn_without_steps_does_not_pass_for_a_tested_one(crash_at_every_step):
    app = everturn.App()
    app.add("idle", lambda turn: "Hello")
    with pytest.raises(AssertionError, match="no step to crash at"):
        crash_at_every_step(app, "idle", "Hi")


def test_no_kill_asks_twice_skips_a_guard_or_loses_a_handoff(crash_at_every_step):
    app = everturn.App()
    app.add("billing", lambda turn: f"Billing has it from {turn.handoff.agent}.")

    @app.guard
    def limit(arguments: dict) -> everturn.Verdict:
        return everturn.Verdict.rewrite({"cents": min(arguments["cents"], 100)})

    @app.agent(handoffs=["billing"], guards=[everturn.Guard("limit", on="call", tools=["pay"])])
    async def desk(turn):
        async def pay():
            record_effect(f"pay {everturn.current_step().edited_arguments['cents']}")

        cents = await turn.ask_user("How much?", schema=int)
        with contextlib.suppress(everturn.Uncertain):
            await turn.run_tool(turn.key("pay"), "pay", {"cents": cents}, pay, editable=True)
        await turn.hand_off("billing")

    def answer(client, conversation, turn):
        for wait in turn["waiting_for"]:
            if wait["kind"] == "question":
                client.send(conversation, "500", answers=wait["id"], idempotency_key=wait["id"])

    runs = crash_at_every_step(app, "desk", "A refund.", on_waiting=answer)
    assert {run.point.name for run in runs[1:]} == {"ask_user", "pay", "limit", "transfer_to_billing"}
    for run in runs:
        assert (run.turn["text"], run.effects) == ("Billing has it from desk.", ["pay 100"]), run
        assert [call["tool"] for call in run.calls] == ["ask_user", "pay", "limit", "transfer_to_billing"], (
            run
        )
