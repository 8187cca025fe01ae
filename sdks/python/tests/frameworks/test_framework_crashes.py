"""No crash of the worker doubles an effect of a framework's agent."""

import os
import signal
from importlib import import_module

from chat import Chat
from scripted_model import call, results, script

import everturn
from everturn.testing import wait_until


def test_the_agent_survives_a_kill_at_every_step(framework, crash_at_every_step):
    def make_app():
        app = everturn.App()
        app.add("shop", framework.agent())
        return app

    message = script(
        {"say": "One moment.", "calls": [call("charge", cents=5), call("look_up", number=7)]}, "Paid."
    )
    runs = crash_at_every_step(make_app, "shop", message)
    assert len(runs) == 1 + 4 * 3
    for run in runs:
        assert (run.turn["status"], run.turn["text"]) == ("succeeded", "One moment.\n\nPaid."), run
        statuses = {call["tool"]: call["status"] for call in run.calls}
        assert len(run.calls) == 2 and statuses["look_up"] == "succeeded", run
        # A kill can fall between a charge's begin and its effect, and then nobody can know that it did not happen.
        charges = run.effects.count("charge 5")
        assert (statuses["charge"], charges) in [("succeeded", 1), ("uncertain", 1), ("uncertain", 0)], run
        if run.point and (run.point.name, run.point.moment) == ("charge", "inside"):
            assert (statuses["charge"], charges) == ("uncertain", 1), run


def test_the_model_reads_what_a_person_found_out_about_a_cut_off_call(framework, everturn_project, model):
    def charge(cents: int) -> str:
        """Takes money."""
        os.kill(os.getpid(), signal.SIGKILL)

    def make_app():
        app = everturn.App()
        app.add("shop", framework.agent(tools=[framework.tool(charge)]))
        return app

    everturn_project.start(make_app)
    chat = Chat(everturn_project, "shop")
    chat.send(message := script(call("charge", cents=5), "Paid."))
    wait_until(lambda: chat.calls == [("charge", "uncertain")])
    [cut_off] = chat.client.calls(chat.id)
    chat.client.resolve(chat.id, cut_off["id"], happened=True, result="The bank has it.")
    everturn_project.start(make_app)
    assert chat.reply() == "Paid."
    assert results(model.requests(message)[-1]) == ["The bank has it."]


def test_a_frozen_worker_that_wakes_late_doubles_nothing(frameworks, crash_at_every_step):
    """One turn runs each framework's agent in its turn, so that they all share the wait for a lease to lapse."""
    tasks = {name: script(call("charge", cents=cents), "Paid.") for cents, name in enumerate(frameworks)}

    def make_app():
        app = everturn.App()
        adapted = {
            name: import_module(f"everturn.{name}").adapt(each.agent()) for name, each in frameworks.items()
        }

        @app.agent
        async def shop(turn):
            for name, answer in adapted.items():
                turn.text = tasks[name]
                await answer(turn)

        return app

    # A worker that is frozen with a model's answer in hand wakes up about to charge, with an id that nobody has seen.
    runs = crash_at_every_step(
        make_app,
        "shop",
        "Go.",
        freeze=True,
        where=lambda point: point.moment == "inside" and point.index % 3 < 2,
    )
    assert len(runs) == 1 + 2 * len(frameworks)
    for run in runs:
        assert run.turn["status"] == "succeeded", run
        assert run.effects == ["charge 0", "charge 1", "charge 2"], run
        # The late finish has resolved the call that was uncertain.
        assert [call["status"] for call in run.calls] == ["succeeded"] * 3, run
