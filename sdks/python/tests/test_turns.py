import asyncio
import contextlib
import dataclasses
import datetime
import os
import signal
import subprocess
import sys

import httpx
import pytest

import everturn
from everturn.testing import record_effect, wait_until


@dataclasses.dataclass
class Receipt:
    day: datetime.date
    scan: bytes


def start(project, agent):
    app = everturn.App()
    app.add("default", agent)
    return project.start(app)


def waits_for(client, turn, kind):
    """A turn is also `waiting` while no worker has claimed it, so its status does not tell."""
    turn = client.turn("c", turn)
    assert turn["status"] != "failed", turn
    return any(wait["kind"] == kind for wait in turn.get("waiting_for", []))


def send_and_wake(project):
    """Lets a turn park on the signal `go`, so that it is replayed, and returns it once it has ended."""
    client = project.client
    turn = client.send("c", "Go")["id"]
    wait_until(lambda: waits_for(client, turn, "signal"))
    client.signal("c", "go")
    return client.wait("c", turn, timeout=60)


def test_a_doubt_inside_a_group_of_exceptions_makes_the_step_uncertain(everturn_project):
    class Group(Exception):
        exceptions = (ValueError("first"), everturn.Uncertain("The bank did not answer."))

    def pay():
        raise Group

    async def agent(turn):
        with pytest.raises(everturn.Uncertain):
            await turn.step("pay", pay)
        return "unknown"

    start(everturn_project, agent)
    assert everturn_project.client.ask("c", "Go")["text"] == "unknown"


def test_a_dangerous_step_that_gives_up_after_a_cancel_is_uncertain(everturn_project):
    def pay():
        record_effect("begun")
        everturn.current_step().cancelled.wait()
        raise RuntimeError("stopped halfway")

    async def agent(turn):
        await turn.step("pay", pay)

    start(everturn_project, agent)
    client = everturn_project.client
    turn = client.send("c", "Go")["id"]
    wait_until(lambda: everturn_project.effects)
    client.cancel("c", turn)
    wait_until(lambda: [call["status"] for call in client.calls("c")] == ["uncertain"])


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_step_that_is_not_awaited_fails_its_turn(everturn_project):
    async def agent(turn):
        turn.step("pay", record_effect, "paid")
        return "Paid."

    start(everturn_project, agent)
    client = everturn_project.client
    ended = client.wait("c", client.send("c", "Go")["id"], timeout=60)
    assert (ended["error"]["code"], everturn_project.effects) == ("step_not_awaited", [])


def test_a_result_has_its_annotated_type_on_the_first_run_and_in_a_replay(everturn_project):
    def typed() -> "list[Receipt]":
        return [Receipt(datetime.date(2027, 1, 4), b"\xff\x00")]

    async def agent(turn):
        results = [await turn.step("typed", typed), await turn.step("plain", lambda: {1: (2, 3)})]
        record_effect(repr(results))
        await turn.wait_for("go")

    start(everturn_project, agent)
    assert send_and_wake(everturn_project)["status"] == "succeeded"
    assert everturn_project.effects == [repr([typed(), {"1": [2, 3]}])] * 2


def test_a_result_that_does_not_fit_its_annotation_ends_the_turn_whatever_the_code_catches(everturn_project):
    def charge() -> int:
        record_effect("charge")
        return "receipt"

    async def agent(turn):
        while True:
            with contextlib.suppress(BaseException):
                return await turn.step("charge", charge)

    start(everturn_project, agent)
    with pytest.raises(everturn.TurnFailed, match="result_not_decoded: The step 'charge' ran.*annotation"):
        everturn_project.client.ask("c", "Go")
    assert everturn_project.effects == ["charge"]


@pytest.mark.parametrize(
    "argument", [object(), iter([1]), float("nan"), "\ud800"], ids=lambda it: type(it).__name__
)
def test_a_step_whose_arguments_cannot_be_stored_does_not_run(everturn_project, argument):
    async def agent(turn):
        await turn.step("charge", lambda card: record_effect("charge"), argument)

    start(everturn_project, agent)
    with pytest.raises(
        everturn.TurnFailed, match="arguments_not_stored: The step 'charge'.*functools.partial"
    ):
        everturn_project.client.ask("c", "Go")
    assert everturn_project.effects == []


def test_a_set_is_the_same_argument_in_every_process():
    code = "from everturn._codec import stable_json; print(stable_json({'tags': set('abcdefgh')}))"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in "12"
    }
    assert outputs == {f"{ {'tags': list('abcdefgh')} }\n"}


@pytest.mark.parametrize("reply", [object(), "x" * (8 << 20)], ids=["opaque", "huge"])
def test_a_reply_that_cannot_be_stored_fails_the_turn_and_keeps_its_steps(everturn_project, reply):
    async def agent(turn):
        await turn.step("charge", lambda: "receipt")
        return reply

    start(everturn_project, agent)
    with pytest.raises(everturn.TurnFailed, match="reply_not_stored: .*'default'"):
        everturn_project.client.ask("c", "Go")
    assert [call["result"] for call in everturn_project.client.calls("c")] == ["receipt"]


def test_a_step_that_exits_the_process_fails_only_itself(everturn_project):
    async def agent(turn):
        try:
            await turn.step("quit", sys.exit, 3)
        except everturn.StepFailed as error:
            return f"{error} after {error.__cause__!r}"

    start(everturn_project, agent)
    assert everturn_project.client.ask("c", "Go")["text"] == "SystemExit: 3 after SystemExit(3)"


def test_a_replay_gives_up_on_the_step_that_the_first_run_gave_up_on(everturn_project):
    async def agent(turn):
        started = asyncio.Event()

        async def slow():
            record_effect("slow")
            started.set()
            await asyncio.Future()

        racing = asyncio.create_task(turn.step("slow", everturn.repeatable(slow)))
        await turn.step("quick", started.wait)
        racing.cancel()
        await turn.wait_for("go")
        return f"cancelled: {racing.cancelled()}"

    start(everturn_project, agent)
    assert send_and_wake(everturn_project)["text"] == "cancelled: True"
    assert everturn_project.effects == ["slow"]


def test_steps_inside_a_step_do_not_shift_the_keys_of_later_ones(everturn_project):
    async def agent(turn):
        async def outer():
            return await turn.step("note", record_effect, "inner")

        await turn.step("outer", outer)
        await turn.step("note", record_effect, "later")
        await turn.wait_for("go")

    start(everturn_project, agent)
    assert send_and_wake(everturn_project)["status"] == "succeeded"
    assert everturn_project.effects == ["inner", "later"]


@pytest.mark.parametrize(
    ("written", "returned"), [("17", "int 17"), ("It went through.", "Resolved It went through.")]
)
def test_a_persons_resolution_is_the_result_of_a_step_that_was_cut_off(everturn_project, written, returned):
    def charge() -> int:
        os.kill(os.getpid(), signal.SIGKILL)

    async def agent(turn):
        receipt = await turn.step("charge", charge)
        return f"{type(receipt).__name__} {receipt}"

    start(everturn_project, agent)
    client = everturn_project.client
    turn = client.send("c", "Go")["id"]
    [call] = wait_until(lambda: list(client.uncertain_calls()))
    client.resolve("c", call["id"], happened=True, result=written)
    start(everturn_project, agent)
    assert client.wait("c", turn, timeout=60)["text"] == returned


def test_a_sync_generator_streams_and_a_model_step_reports_its_usage(everturn_project):
    seen = everturn_project.folder / "seen"

    def words():
        yield "Good "
        wait_until(seen.exists)
        yield "morning."

    async def model(step):
        step.usage, step.model = {"input_tokens": 9, "output_tokens": 2}, "shop/small"

    async def agent(turn):
        await turn.run_model(turn.key("think"), model)
        return await turn.stream("greet", words)

    start(everturn_project, agent)
    client = everturn_project.client
    for event in client.stream("c", client.send("c", "Go")["id"], timeout=60):
        if event.text == "Good ":
            seen.touch()
    assert (event.text, event.data["usage"]["input_tokens"]) == ("Good morning.", 9)


def test_a_paused_conversation_holds_back_a_model_step_until_it_is_resumed(everturn_project):
    paused = everturn_project.folder / "paused"

    async def agent(turn):
        await turn.step("wait", lambda: record_effect("began") or wait_until(paused.exists))
        await turn.say("Hello.")

    start(everturn_project, agent)
    client = everturn_project.client
    turn = client.send("c", "Go")["id"]
    wait_until(lambda: everturn_project.effects)
    client.request("POST", "conversations/c/pause")
    paused.touch()
    wait_until(lambda: waits_for(client, turn, "resume"))
    assert client.turn("c", turn)["text"] == ""
    client.request("POST", "conversations/c/resume")
    assert client.wait("c", turn, timeout=60)["text"] == "Hello."


def test_the_senders_trace_continues_in_a_step(everturn_project):
    from opentelemetry import trace

    async def agent(turn):
        return await turn.step("look", lambda: f"{trace.get_current_span().get_span_context().trace_id:032x}")

    start(everturn_project, agent)
    dev, trace_id = everturn_project.dev, "4bf92f3577b34da6a3ce929d0e0e4736"
    answer = httpx.post(
        f"{dev.url}/v1/projects/{everturn_project.name}/conversations/c/messages?wait=true",
        json={"text": "Go"},
        headers={"Authorization": f"Bearer {dev.token}", "traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"},
        timeout=60,
        trust_env=False,
    )
    assert answer.json()["text"] == trace_id


@pytest.mark.parametrize(
    "usage", [{"prompt_tokens": 9}, {"input_tokens": 9, "output_tokens": 2, "cost_usd": float("nan")}]
)
def test_usage_that_the_gateway_would_refuse_is_refused_where_it_is_set(usage):
    with pytest.raises(ValueError, match="input_tokens and output_tokens"):
        everturn.ModelStep().usage = usage


@dataclasses.dataclass
class Booking:
    seats: int
    day: datetime.date


def test_an_answer_and_an_approvers_arguments_are_read_as_their_types(everturn_project):
    def book(booking: Booking, scan: bytes, note: str = "none") -> str:
        return f"{booking.seats} on {booking.day:%A}, {scan!r}, {note}"

    async def agent(turn):
        booking = await turn.ask_user("For whom?", schema=Booking)
        for _ in range(2):
            try:
                return await turn.step(everturn.Step("book", approval=True), book, booking, b"\xff", note="x")
            except everturn.StepFailed as error:
                await turn.say(error.code)

    def approve(**changes):
        [approval] = wait_until(lambda: list(client.approvals()))
        client.approve(approval["id"], arguments={"scan": approval["arguments"]["scan"], **changes})

    start(everturn_project, agent)
    client = everturn_project.client
    [question] = client.ask("c", "A table, please.", timeout=60)["waiting_for"]
    assert question["schema"]["required"] == ["seats", "day"]
    turn = client.send("c", "seats: 4\nday: 2027-01-04")["id"]
    approve(booking={"seats": "many"})
    approve(booking={"seats": 2, "day": "2027-01-05"})
    assert client.wait("c", turn, timeout=60)["text"] == "invalid_arguments\n\n2 on Tuesday, b'\\xff', none"


def test_a_wait_returns_at_each_of_two_questions_that_were_asked_at_once(everturn_project):
    async def agent(turn):
        return " ".join(await asyncio.gather(turn.ask_user("Who?"), turn.ask_user("When?")))

    start(everturn_project, agent)
    turns = [everturn_project.client.ask("c", text, timeout=60) for text in ["Go", "Ann", "today"]]
    assert [turn["waiting_for"][0]["question"] for turn in turns[:2]] == ["Who?", "When?"]
    assert turns[2]["text"] == "Ann today"
