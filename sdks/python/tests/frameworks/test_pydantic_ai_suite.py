"""pydantic-ai's own suite for durable engines, against a real server."""

import asyncio
import secrets

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import everturn
from everturn.testing import Project


class Engine:
    """Runs the worker in this process, where the suite counts. To recover a run, it gives the turn's lease back."""

    name = "Everturn"

    def __init__(self, project):
        self.project = project
        self.app = everturn.App(url=project.dev.url, token=project.dev.token, project=project.name)
        self.app.add("suite", self.answer)
        self.outcomes = asyncio.Queue()

    def durability(self):
        return everturn.pydantic_ai.Durable()

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await self.new_turn(cut_after=None)

    async def recover(self, run, *, after=None):
        if after is not None:
            # A journal cannot be shortened, so another turn is cut off at that point.
            return await self.new_turn(cut_after=after)
        self.turn._lease.stop({"release": True})
        return await self.outcome()

    async def new_turn(self, cut_after):
        self.cut_after, self.ran = cut_after, []
        client = self.project.client
        while not (await asyncio.to_thread(client.request, "GET", "workers"))["workers"]:
            await asyncio.sleep(0.01)
        await asyncio.to_thread(client.send, secrets.token_hex(6), self.prompt, agent="suite")
        return await self.outcome()

    async def outcome(self):
        run = await asyncio.wait_for(self.outcomes.get(), 60)
        assert len(self.ran) == len(set(self.ran)), f"A step ran twice: {self.ran}"
        return run

    async def answer(self, turn):
        self.turn, run, step = turn, EngineRun(turn.conversation, ""), turn._lease.step

        async def watched(work):
            key, body = work.begin["key"], work.run
            if len(run.units) == self.cut_after:
                self.cut_after = None
                turn._lease.stop({"release": True})
            work.run = lambda model: self.ran.append(key) or body(model)
            try:
                result = await step(work)
            except everturn.StepFailed:
                run.failed.append(key)
                raise
            run.units.append(key)
            return result

        turn._lease.step = watched
        try:
            run.output = (await self.agent.run(turn.text)).output
        except Exception as error:
            run.output = error
        self.outcomes.put_nowait(run)
        await asyncio.Event().wait()


class TestEverturn(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    async def engine(self, everturn_dev):
        with Project(everturn_dev) as project:
            engine = Engine(project)
            serving = asyncio.create_task(engine.app.serve())
            yield engine
            serving.cancel()
            await asyncio.wait([serving])
