"""Workers die, freeze, block and stop, and answers are lost."""

import signal
import time
from collections.abc import Iterator
from typing import Any

import httpx
from harness import LEASE_SECONDS, World, until
from proxy import proxy

# A lease is renewed this often, so a killed worker's would lapse by itself no sooner than its length less this.
HEARTBEAT_SECONDS = 3


def test_a_frozen_workers_late_finish_resolves_its_step_and_it_starts_nothing_more(world: World) -> None:
    frozen = world.start()
    turn = world.run({"stubborn": [{"step": "pay", "does": "hold"}, {"step": "after"}]})
    world.reached("pay")
    frozen.send(signal.SIGSTOP)
    second = world.start()
    [[pay, after]] = turn.results()
    assert (pay["uncertain"], after) == ("worker_lost", "did after")

    world.open("pay")
    frozen.send(signal.SIGCONT)
    until(lambda: turn.calls()[0]["status"] == "succeeded", "the late finish")
    assert turn.calls()[0]["result"] == "did pay"
    second.kill()
    assert world.run({"step": "fresh"}).results() == ["did fresh"]
    assert world.counts("pay", "after") == [1, 1]


def test_a_blocked_event_loop_loses_no_lease(world: World) -> None:
    world.start()
    turn = world.run({"step": "busy", "does": "block"}, {"step": "after"})
    world.reached("busy")
    # Nothing is to happen, so there is no condition to wait for.
    time.sleep(LEASE_SECONDS + HEARTBEAT_SECONDS)
    world.open("busy")
    assert turn.results() == ["did busy", "did after"]
    assert world.counts("script", "busy") == [1, 1]


def test_a_replay_after_a_kill_repeats_only_the_repeatable_step_that_was_cut_off(world: World) -> None:
    worker = world.start()
    turn = world.run(
        {"step": "done"}, {"step": "pay", "does": "hold"}, {"step": "read", "does": "hold", "repeatable": True}
    )
    for name in ["pay", "read"]:
        world.reached(name)
        worker.kill()
        world.open(name)
        worker = world.start()

    done, pay, read = turn.results()
    assert (done, pay["uncertain"], read) == ("did done", "worker_lost", "did read")
    assert world.counts("done", "pay", "read") == [1, 1, 2]
    assert len({effect["key"] for effect in world.effects("read")}) == 1
    assert [call["status"] for call in turn.calls()] == ["succeeded", "uncertain", "succeeded"]


def test_a_second_worker_takes_over_from_a_killed_one_before_the_lease_would_lapse(world: World) -> None:
    workers = [world.start(), world.start()]
    turn = world.run({"step": "read", "does": "hold", "repeatable": True})
    holder = world.reached("read")["pid"]
    first, second = sorted(workers, key=lambda worker: worker.pid != holder)
    # Only a hang-up on an open claim shows a death. This claim has just begun, and stays open for a heartbeat.
    until(lambda: any(listed["running"] for listed in world.roster()), "a claim that names the lease")
    first.kill()
    killed_at = time.monotonic()
    assert world.reached("read", times=2)["pid"] == second.pid
    assert time.monotonic() - killed_at < LEASE_SECONDS - HEARTBEAT_SECONDS
    world.open("read")
    assert turn.results() == ["did read"]


def test_parallel_steps_are_replayed_in_another_order(world: World) -> None:
    worker = world.start("first")
    branches = [[{"step": f"{name}1"}, {"step": f"{name}2"}] for name in "abc"]
    turn = world.run({"parallel": branches}, {"step": "read", "does": "hold", "repeatable": True})
    world.reached("read")
    worker.kill()
    world.open("read")
    world.start("second")
    assert turn.results() == [[[f"did {name}1", f"did {name}2"] for name in "abc"], "did read"]
    assert world.counts("a1", "a2", "b1", "b2", "c1", "c2") == [1] * 6


def texts(events: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yields each event's name, and the text that a reader has after it."""
    text = ""
    for name, data in events:
        text = text + data["delta"] if name == "text" else data["text"] if name == "reset" else text
        yield name, text


def test_readers_start_over_when_a_streaming_worker_is_killed(world: World) -> None:
    worker = world.start("first")
    turn = world.run({"say": "Hello."}, {"stream": "talk"})
    reader = texts(turn.events())
    assert any(text.endswith("é😀 first begins, ") for _, text in reader)
    worker.kill()
    world.start("second")
    assert next(text for name, text in reader if name == "reset").strip() == "Hello."
    assert any(text.endswith("é😀 second begins, ") for _, text in reader)

    world.open("talk")
    *_, (_, text) = reader
    assert text == turn.ended()["text"] == "Hello.\n\né😀 second begins, and ends."


def test_sigterm_finishes_the_running_steps_and_hands_the_turn_over(world: World) -> None:
    first = world.start()
    turn = world.run({"step": "pay", "does": "hold"}, {"step": "after"})
    call = world.call("act", "other", name="send", does="hold")
    world.reached("pay")
    world.reached("send")
    first.send(signal.SIGTERM)
    until(lambda: any(listed["draining"] for listed in world.roster()), "the drain")
    world.open("pay")
    world.open("send")
    assert first.exit_code() == 0
    assert "did send" in call.ended()["text"]

    second = world.start()
    assert turn.results() == ["did pay", "did after"]
    assert [effect["pid"] for effect in world.effects("pay") + world.effects("after")] == [first.pid, second.pid]
    second.send(signal.SIGTERM)
    assert second.exit_code() == 0


def test_a_lost_answer_to_any_request_doubles_nothing(world: World) -> None:
    seen: set[tuple[str, bytes]] = set()

    def loses_each_once(path: str, request: bytes, answer: httpx.Response) -> bool:
        if path.endswith("/claim"):
            if not answer.json()["leases"]:
                return False
            request = b""
        is_new = (path, request) not in seen
        seen.add((path, request))
        return is_new

    world.start(url=proxy(world, loses=loses_each_once))
    world.open("talk")
    turn = world.run(
        {"step": "a"},
        {"stream": "talk"},
        {"wait_for": "go"},
        {"call": "act", "arguments": {"name": "b"}},
        {"step": "c"},
    )
    turn.waiting("signal")
    turn.signal("go", 1)
    assert turn.results() == ["did a", "é😀 first begins, and ends.", 1, "did b", "did c"]
    assert turn.read()["text"] == "é😀 first begins, and ends."
    assert world.counts("a", "talk", "b", "c") == [1, 1, 1, 1]
    assert {path.rpartition("/")[2] for path, _ in seen} >= {"declare", "claim", "steps", "wait", "end"}
