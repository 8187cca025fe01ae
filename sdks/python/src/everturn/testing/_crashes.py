"""Crashing a user's agent at every step."""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from .._app import App
from .._client import Client
from .._context import STEP, ModelStep
from .._lease import Lease, Work
from .._values import JSON
from ._dev import Dev
from ._project import Project
from ._worker import append, read

CONVERSATION = "crash-test"
POLL_SECONDS = 0.1
# A worker stands still for this long before it crashes, so that its next claim is open by then. The gateway then sees
# the death at once, where it would otherwise wait for the lease to lapse.
CLAIM_SECONDS = 0.1
ENDED = ("succeeded", "failed", "cancelled")

Moment = Literal["before", "inside", "after"]


@dataclass(frozen=True)
class CrashPoint:
    index: int
    """The step's place among those of the turn, counted from 0."""
    kind: str
    name: str
    moment: Moment
    """At `inside`, the step's function has returned, and its outcome is not stored yet."""
    repeatable: bool


@dataclass(frozen=True)
class CrashRun:
    point: CrashPoint | None
    """Where the worker crashed. The first run has no crash."""
    turn: JSON
    calls: list[JSON]
    effects: list[str]
    """What the workers passed to `record_effect`, in order."""
    project: str
    conversation: str = CONVERSATION


@dataclass(frozen=True)
class _Plan:
    app: App | Callable[[], App]
    agent: str
    text: str
    freeze: bool
    setup: Callable[[Client], object] | None
    on_waiting: Callable[[Client, str, JSON], object]
    timeout: float


def approve_unless_repeated(client: Client, conversation: str, turn: JSON) -> None:
    """Approves what the turn waits for, except a call that repeats an uncertain one."""
    calls = list(client.calls(conversation))
    uncertain = [(call["tool"], call["arguments"]) for call in calls if call["status"] == "uncertain"]
    for call in calls:
        approval = call.get("approval") or {}
        if approval.get("status") == "pending" and approval.get("id"):
            decide = client.reject if (call["tool"], call["arguments"]) in uncertain else client.approve
            decide(approval["id"])


class CrashTest:
    def __init__(self, dev: Dev) -> None:
        self._dev = dev

    def __call__(
        self,
        app: App | Callable[[], App],
        agent: str,
        text: str,
        *,
        freeze: bool = False,
        where: Callable[[CrashPoint], bool] = lambda point: True,
        setup: Callable[[Client], object] | None = None,
        on_waiting: Callable[[Client, str, JSON], object] = approve_unless_repeated,
        at_once: int = 24,
        timeout: float = 120,
    ) -> list[CrashRun]:
        """Sends `text` to `agent` once undisturbed, and then once for each point before, inside and after a step.

        At that point the worker gets SIGKILL, and a new one ends the turn. With `freeze` it gets SIGSTOP instead, and is
        woken once the turn has ended. The test fails if a turn does not end, or a dangerous step runs twice.

        Each run has a project of its own, which `setup` may prepare, and `at_once` of them overlap. While a turn is
        waiting, `on_waiting` is called again and again with the client, the conversation and the turn.
        """
        plan = _Plan(app, agent, text, freeze, setup, on_waiting, timeout)
        [first] = _interleave([self._run(plan, None)], 1)
        steps = read(self._dev.folder / first.project / "steps")
        moments: tuple[Moment, ...] = ("before", "inside", "after")
        points = [
            CrashPoint(index, step["kind"], step["name"], moment, step["repeatable"])
            for index, step in enumerate(steps)
            for moment in moments
            if moment != "inside" or step["has_function"]
        ]
        if not (points := list(filter(where, points))):
            raise AssertionError(f"There is no step to crash at. The turn ended as {first.turn}.")
        return [first, *_interleave([self._run(plan, point) for point in points], at_once)]

    def _run(self, plan: _Plan, point: CrashPoint | None) -> Generator[None, None, CrashRun]:
        """Yields whenever it waits, so that runs overlap without threads, which are unsafe to fork from."""
        deadline = time.monotonic() + plan.timeout

        def until(condition: Callable[[], object]) -> Iterator[None]:
            while not condition():
                if time.monotonic() > deadline:
                    raise AssertionError(
                        f"The run with a crash at {point} is stuck: {client.turn(CONVERSATION, id)}"
                    )
                yield

        def turn_has_ended() -> bool:
            turn = client.turn(CONVERSATION, id)
            if turn["status"] == "waiting":
                plan.on_waiting(client, CONVERSATION, turn)
            return turn["status"] in ENDED

        def make_app(point: CrashPoint | None) -> App:
            _instrument(project.folder, point, signal.SIGSTOP if plan.freeze else signal.SIGKILL)
            return plan.app if isinstance(plan.app, App) else plan.app()

        def has_crashed() -> bool:
            return first.has_ended() or first.is_frozen()

        with Project(self._dev) as project:
            client = project.client
            first = project.start(lambda: make_app(point))
            if plan.setup:
                plan.setup(client)
            id = client.send(CONVERSATION, plan.text, agent=plan.agent)["id"]
            yield from until(lambda: has_crashed() or turn_has_ended())
            if point:
                # A tool's stored outcome can end the turn before its worker has crashed. A worker that drains first
                # finishes what it is doing, so it exits by itself only if it has no crash ahead of it.
                if not has_crashed():
                    first.drain()
                    yield from until(has_crashed)
                if first.exit_code == 0:
                    raise AssertionError(
                        f"This run never reached {point}. The agent must take the same steps each time."
                    )
                project.start(lambda: make_app(None), wait=False)
                yield from until(turn_has_ended)
            if first.is_frozen():
                first.wake()
                first.drain()
                yield from until(first.has_ended)
            for (name, _), count in Counter(map(tuple, read(project.folder / "dangerous"))).items():
                if count > 1:
                    raise AssertionError(f"The step {name!r} ran {count} times after a crash at {point}.")
            calls = list(client.calls(CONVERSATION))
            return CrashRun(point, client.turn(CONVERSATION, id), calls, project.effects, project.name)


def _interleave(runs: list[Generator[None, None, CrashRun]], at_once: int) -> list[CrashRun]:
    results: dict[int, CrashRun] = {}
    try:
        while len(results) < len(runs):
            for index in [index for index in range(len(runs)) if index not in results][:at_once]:
                try:
                    next(runs[index])
                except StopIteration as ended:
                    results[index] = ended.value
            time.sleep(POLL_SECONDS)
    finally:
        for run in runs:
            run.close()
    return [results[index] for index in range(len(runs))]


def _instrument(folder: Path, point: CrashPoint | None, crash: int) -> None:
    """Wraps every step in this process, which is a worker that a test has forked."""
    step = Lease.step
    indexes: dict[str, int] = {}

    async def instrumented(lease: Lease, work: Work) -> JSON:
        kind, name = work.begin["kind"], work.begin.get("name", lease.offer["name"])
        # A turn that waits comes back under another lease, and so does an approved call.
        identity = json.dumps([lease.offer["name"], lease.offer.get("arguments"), work.begin["key"]])
        if identity not in indexes:
            indexes[identity] = len(indexes)
            append(
                folder / "steps",
                {"kind": kind, "name": name, "repeatable": work.repeatable, "has_function": bool(work.run)},
            )

        has_run = False

        async def reach(moment: Moment) -> None:
            nonlocal point
            if point and (point.index, point.moment) == (indexes[identity], moment):
                point = None
                try:
                    # What came before is stored first, so that a point means the same in every run.
                    await lease.outbox.flush()
                finally:
                    # Storing a tool's outcome ends its lease, which may cancel that wait.
                    time.sleep(CLAIM_SECONDS)  # noqa: ASYNC251
                    os.kill(os.getpid(), crash)

        async def run(model: ModelStep) -> JSON:
            nonlocal has_run
            assert work.run
            if not work.repeatable and (context := STEP.get()):
                append(folder / "dangerous", [name, context.idempotency_key])
            try:
                return await then_reach("inside", work.run(model))
            finally:
                has_run = True

        async def then_reach(moment: Moment, awaitable: Awaitable[JSON]) -> JSON:
            try:
                result = await awaitable
            except Exception:
                await reach(moment)
                raise
            await reach(moment)
            return result

        await reach("before")
        try:
            return await then_reach("after", step(lease, replace(work, run=run if work.run else None)))
        except asyncio.CancelledError:
            # The end of a tool's lease may even overtake the step's return.
            if has_run and lease.offer["kind"] == "call":
                await reach("after")
            raise

    Lease.step = instrumented  # type: ignore[method-assign, assignment]
