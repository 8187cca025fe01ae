"""One lease: running its steps, and stopping them when it ends."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from ._context import STEP, Context, ModelStep, Principal
from ._deltas import Deltas
from ._errors import ApiError, InvalidRequest, StepFailed
from ._gateway import Gateway, Hangup, encode
from ._outbox import Outbox
from ._outcomes import Outcome, fault, not_stored, outcome_of
from ._progress import Progress
from ._values import JSON
from ._waits import Waits

log = logging.getLogger("everturn")

# A turn is parked or released once no step has run for this long, so that the code between steps can reach the next.
QUIET_SECONDS = 0.25
# A finish is worth sending after the lease is over, because it resolves an uncertain step.
LATE_FINISH_SECONDS = 600
# Code that asks for more steps than this after the lease is over is swallowing its cancellation in a loop.
REFUSALS = 100
# The code gave up on a step, as `asyncio.wait_for` does. A replay is given this long to give up on it again.
ABANDONED = "abandoned"
ABANDONED_SECONDS = 900

Ending = dict[str, JSON] | None


@dataclass
class Work:
    """A step that the code has reached."""

    begin: dict[str, JSON]
    run: Callable[[ModelStep], Awaitable[JSON]] | None = None
    """This is absent for a step that Everturn carries out."""
    show: Callable[[JSON], str] | None = None
    repeatable: bool = True


@dataclass
class _Attempt:
    work: Work
    context: Context
    protected: bool = False
    """The step is dangerous and the gateway may have been told that it runs, so it must reach its finish."""


class Lease:
    def __init__(self, gateway: Gateway, offer: dict[str, JSON], deadline: float) -> None:
        self.gateway = gateway
        self.offer = offer
        self.path = f"/leases/{offer['id']}"
        principal = offer.get("principal")
        self.principal = Principal(principal["user"], principal.get("tenant")) if principal else None
        self.outbox = Outbox(gateway, self.path, self.lose)
        self._waits = Waits(gateway, self.path, self.lose)
        self._loop = asyncio.get_running_loop()
        self._begun_before = set(offer.get("steps", ()))
        self._attempts: dict[asyncio.Task[Outcome], _Attempt] = {}
        self._deadline = deadline
        self._renewed = asyncio.Event()
        self._ending: asyncio.Future[Ending] = self._loop.create_future()
        self._main: asyncio.Task[Ending] | None = None
        self._give_up: asyncio.TimerHandle | None = None
        self._quiet: asyncio.TimerHandle | None = None
        self._parking: asyncio.Task[None] | None = None
        self._draining = False
        self._dependents: set[str] = set()
        self._refusals = 0

    async def hold(self, main: Coroutine[Any, Any, Ending]) -> None:
        """Runs the user's code until it returns or is stopped, and then tells the gateway all that is left."""
        self._main = asyncio.create_task(main)
        self._main.add_done_callback(self._main_ended)
        try:
            ending = await self._ending
            # The user's code is not waited for, so it gains nothing by swallowing its cancellation.
            if protected := [task for task, attempt in self._attempts.items() if attempt.protected]:
                await asyncio.wait(protected)
            if ending and not self._give_up:
                await self._end(ending)
            await self.outbox.flush()
        finally:
            self.stop(None)
            self.outbox.hangup()
            if self._give_up:
                self._give_up.cancel()

    def context(self, key: str) -> Context:
        return Context(self.offer["conversation"], self.principal, key=key)

    async def step(self, work: Work) -> JSON:
        if self._parking:
            await asyncio.wait([self._parking])
        # A step inside a running step must go on, or the outer one would never finish.
        if self._draining and not STEP.get():
            await asyncio.wait([self._ending])
        if self._ending.done():
            await self._refuse()
        key = work.begin["key"]
        if any(other.context.key == key for other in self._attempts.values()):
            raise StepFailed("invalid_step", f"Two running steps have the key {key!r}. Give each its own.")
        attempt = _Attempt(work, self.context(key))
        task = asyncio.create_task(self._attempt(attempt))
        self._attempts[task] = attempt
        task.add_done_callback(self._attempt_ended)
        self._watch_for_quiet()
        try:
            outcome = await asyncio.shield(task)
        except asyncio.CancelledError:
            # An open step would keep the turn from parking, and hold back the text of later ones.
            if work.run and not (attempt.protected or self._ending.done()):
                self._finish(
                    work, {"error": fault(ABANDONED, "The agent's code stopped waiting for this step.")}
                )
            self._abandon(task, attempt)
            raise
        if outcome.body.get("error", {}).get("code") == ABANDONED:
            await asyncio.sleep(ABANDONED_SECONDS)
        return outcome.unwrap()

    def add_dependents(self, paths: list[str]) -> None:
        """Has streams removed with the conversation. It blocks, and any thread may call it."""
        if not self._dependents.issuperset(paths):
            self.gateway.post(
                f"{self.path}/steps", encode({"dependents": paths}), Hangup(self.outbox.hangup.event)
            )
            self._dependents.update(paths)

    def renew(self, deadline: float) -> None:
        self._deadline = max(self._deadline, deadline)
        self._renewed.set()

    def drain(self) -> None:
        # A call is a single step, so it is left to finish.
        self._draining = self.offer["kind"] == "turn"
        self._watch_for_quiet()

    def cancel(self) -> None:
        for attempt in self._attempts.values():
            # A call's lease has no `end`, so its step's finish ends it.
            if self.offer["kind"] == "call" and not attempt.protected and not self._ending.done():
                self._finish(attempt.work, {"error": fault("cancelled", "The call was cancelled.")})
        self.fail("cancelled", "The turn was cancelled.")

    def fail(self, code: str, message: str) -> None:
        self.stop({"error": fault(code, message)} if self.offer["kind"] == "turn" else None)

    def lose(self, error: Exception | None = None) -> None:
        if not self._give_up:
            self._give_up = self._loop.call_later(LATE_FINISH_SECONDS, self.outbox.hangup)
            if isinstance(error, ApiError) and error.code != "lease_lost":
                log.error(
                    "Work on %r in %r has stopped: %s", self.offer["name"], self.offer["conversation"], error
                )
        self.stop(None)

    def stop(self, ending: Ending) -> None:
        """Ends the user's code. The first ending wins."""
        if self._ending.done():
            return
        self._ending.set_result(ending)
        self._renewed.set()
        self._waits.close()
        for task, attempt in self._attempts.items():
            self._abandon(task, attempt)
        for other in (self._main, self._parking, self._quiet):
            if other:
                other.cancel()

    def _main_ended(self, main: asyncio.Task[Ending]) -> None:
        if main.cancelled():
            self.fail("CancelledError", "The agent's code was cancelled from within its own process.")
        elif error := main.exception():
            self.fail(type(error).__name__, str(error))
        else:
            self.stop(main.result())

    async def _end(self, ending: dict[str, JSON]) -> None:
        try:
            await self.outbox.add("end", ending)
        except InvalidRequest as error:
            message = f"The reply of the agent {self.offer['name']!r} cannot be stored: {error.detail}"
            log.error("%s", message)
            await self.outbox.add("end", {"error": fault("reply_not_stored", message)})

    async def _refuse(self) -> NoReturn:
        self._refusals += 1
        if self._refusals > REFUSALS:
            await self._loop.create_future()
        raise asyncio.CancelledError

    def _abandon(self, task: asyncio.Task[Outcome], attempt: _Attempt) -> None:
        attempt.context.cancelled.set()
        if not attempt.protected:
            task.cancel()

    def _attempt_ended(self, task: asyncio.Task[Outcome]) -> None:
        del self._attempts[task]
        self._watch_for_quiet()

    async def _attempt(self, attempt: _Attempt) -> Outcome:
        work, context = attempt.work, attempt.context
        STEP.set(context)
        is_model = work.begin["kind"] == "model"
        starts_early = is_model and context.key not in self._begun_before
        await self._until_renewed()
        while True:
            attempt.protected = not work.repeatable
            deltas = Deltas(self.gateway, self.path, context.key) if is_model else None
            model = ModelStep(deltas.write) if deltas else ModelStep()
            progress = None if is_model else Progress(self.gateway, self.path, work.begin["key"])
            asked = self.outbox.add("begin", work.begin)
            early = asyncio.create_task(self._run(work, model)) if starts_early else None
            try:
                answer = await self._answer(asked, work)
                if answer["status"] == "run":
                    if deltas:
                        deltas.open()
                    context.idempotency_key = answer.get("idempotency_key", "")
                    context.approved = answer.get("approved", False)
                    context.edited_arguments = answer.get("arguments")
                    context._on_progress = progress.report if progress else None
                    return await self._run_to_finish(attempt, model, early)
            finally:
                if early:
                    early.cancel()
                if deltas:
                    deltas.close()
                if progress:
                    progress.close()
            if answer["status"] == "done":
                return Outcome(answer)
            attempt.protected = starts_early = False
            if self.offer["kind"] == "call":
                self.stop(None)
            if context.cancelled.is_set():
                raise asyncio.CancelledError
            ready = self._waits.add(context.key)
            self._watch_for_quiet()
            await ready

    async def _answer(self, asked: asyncio.Future[JSON], work: Work) -> JSON:
        try:
            answer = await asked
        except InvalidRequest as error:
            raise StepFailed(
                error.code, f"The step {work.begin['key']!r} was refused: {error.detail}"
            ) from None
        if answer is None:
            raise asyncio.CancelledError
        return answer

    async def _until_renewed(self) -> None:
        """Waits while the lease has lapsed by this process's clock, until the gateway says whether it still holds."""
        while time.monotonic() > self._deadline and not self._ending.done():
            self._renewed.clear()
            await self._renewed.wait()

    async def _run(self, work: Work, model: ModelStep) -> Outcome:
        assert work.run, "The gateway asked this worker to run a step that has no function."
        name = work.begin.get("name") or self.offer["name"]
        return await outcome_of(
            partial(work.run, model), name, work.begin["kind"], self.offer["result_bytes"]
        )

    async def _run_to_finish(
        self, attempt: _Attempt, model: ModelStep, early: asyncio.Task[Outcome] | None
    ) -> Outcome:
        work = attempt.work
        await self._until_renewed()
        try:
            if attempt.protected and attempt.context.cancelled.is_set():
                outcome = Outcome({"error": fault("not_started", "The step was stopped before it started.")})
            else:
                outcome = await (early or self._run(work, model))
                # A function that gives up because it was told to stop may have done half of its work.
                if attempt.protected and attempt.context.cancelled.is_set() and "error" in outcome.body:
                    outcome.body["uncertain"] = True
        except asyncio.CancelledError as error:
            if not attempt.protected:
                raise
            outcome = Outcome(
                {"error": fault("cancelled", "The step was stopped while it ran."), "uncertain": True}, error
            )
        finish = dict(outcome.body)
        if work.begin["kind"] == "model":
            text = "" if "error" in finish else model.text
            finish |= {
                name: value
                for name, value in [("text", text), ("usage", model.usage), ("model", model.model)]
                if value
            }
        elif work.show and "result" in finish:
            try:
                finish["text"] = work.show(finish["result"])
            except Exception:
                log.exception(
                    "The result of %r cannot be shown, so its JSON is shown instead.", work.begin["key"]
                )
        self._finish(work, finish)
        return outcome

    def _finish(self, work: Work, finish: dict[str, JSON]) -> None:
        key, kind = work.begin["key"], work.begin["kind"]

        def check(sent: asyncio.Future[JSON]) -> None:
            # The code has gone on with a result that a replay would not get, so the turn cannot continue.
            if not sent.cancelled() and (error := sent.exception()):
                replacement = not_stored(key, kind, error)
                self.outbox.add("finish", {"key": key, **replacement})
                self.fail(**replacement["error"])

        body = {
            "key": key,
            **{name: value for name, value in finish.items() if value is not False or name == "result"},
        }
        self.outbox.add("finish", body, linger=kind == "model").add_done_callback(check)

    def _watch_for_quiet(self) -> None:
        if self._quiet:
            self._quiet.cancel()
            self._quiet = None
        if self._is_idle() and not self._ending.done():
            self._quiet = self._loop.call_later(QUIET_SECONDS, self._on_quiet)

    def _is_idle(self) -> bool:
        return len(self._attempts) == len(self._waits) and bool(self._attempts or self._draining)

    def _on_quiet(self) -> None:
        if not self._is_idle() or self._parking:
            return
        if self._draining:
            self.stop({"release": True})
        else:
            self._parking = asyncio.create_task(self._park())

    async def _park(self) -> None:
        try:
            await self.outbox.flush()
            if self._is_idle():
                await self._waits.park()
        finally:
            self._parking = None
            self._watch_for_quiet()
