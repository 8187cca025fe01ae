import asyncio
import gc
import os
import socket
import threading

import pytest

# Nothing may leave this machine. The OpenAI Agents SDK uploads its traces unless it is told not to.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    DO_NOT_TRACK="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS="1",
)

from sample_agents import FRAMEWORKS, serve_mcp
from scripted_model import ScriptedModel, call, script

import everturn
from everturn.testing import Project, wait_until


@pytest.fixture(scope="session")
def model():
    with ScriptedModel() as server, pytest.MonkeyPatch.context() as patch:
        # An agent that names its model by a text finds the server here.
        patch.setenv("OPENAI_BASE_URL", server.url)
        patch.setenv("OPENAI_API_KEY", "none")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


async def warm_up(project, frameworks):
    app, stop = (
        everturn.App(url=project.dev.url, token=project.dev.token, project=project.name),
        asyncio.Event(),
    )
    for name, framework in frameworks.items():
        app.add(name, framework.agent())
    serving = asyncio.create_task(app.serve(stop))
    await asyncio.to_thread(wait_until, lambda: project.client.request("GET", "workers")["workers"])
    for name in frameworks:
        message = script(call("look_up", number=7), "Warm.")
        await asyncio.to_thread(project.client.ask, name, message, agent=name, timeout=60)
    stop.set()
    await serving


@pytest.fixture(scope="session")
def frameworks(model, everturn_dev):
    """Each answers one turn in this process, so that forked workers have nothing left to import or to build."""
    made = {kind.name: kind(model.url) for kind in FRAMEWORKS}
    with Project(everturn_dev) as project, pytest.MonkeyPatch.context() as patch:
        patch.setattr("sample_agents.record_effect", lambda label: None)
        asyncio.run(warm_up(project, made))
    # A collection in a forked worker would otherwise copy every page of this process.
    gc.freeze()
    return made


@pytest.fixture(scope="session", params=[kind.name for kind in FRAMEWORKS])
def framework(request, frameworks):
    return frameworks[request.param]


@pytest.fixture(scope="session")
def warehouse():
    """An MCP server's address, and the calls that it has had."""
    # The server closes this socket when it ends.
    listener = socket.create_server(("127.0.0.1", 0))
    server, calls = serve_mcp(listener)
    wait_until(lambda: server.started)
    yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", calls
    server.should_exit = True
