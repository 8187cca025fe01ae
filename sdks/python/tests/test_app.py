import asyncio
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import everturn
from everturn._settings import Settings
from everturn.testing import Dev, Project, record_effect, wait_until

GUIDES = Path(__file__).parents[3] / "docs/guides"


def echo_app(**options):
    app = everturn.App(**options)

    @app.agent
    async def echo(turn):
        return turn.text

    return app


def python(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options).strip()


def test_importing_the_package_loads_no_library_and_its_modules_resolve_later():
    code = """
import sys, everturn
print({"httpx", "pydantic", "asyncio", "langgraph"} & set(sys.modules), everturn.testing.Dev.__name__)
"""
    assert python(code) == "set() Dev"


def test_the_build_changes_with_the_users_files_and_not_with_libraries(tmp_path):
    def build(source, imports=""):
        (tmp_path / "shop.py").write_text(source)
        code = f"import shop{imports}; from everturn._build import build_of; print(build_of([]))"
        return python(code, cwd=tmp_path, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})

    assert build("price = 1") == build("price = 1", ", csv, typing_extensions") != build("price = 2")


def test_the_running_dev_is_found_and_its_token_goes_nowhere_else(everturn_dev, monkeypatch):
    for name in ("URL", "TOKEN", "PROJECT", "DATA_DIR"):
        monkeypatch.delenv(f"EVERTURN_{name}", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(everturn_dev.folder))
    assert Settings.find() == Settings(everturn_dev.url, everturn_dev.token, "default")
    with pytest.raises(everturn.EverturnError, match="no token for https://example.com"):
        Settings.find("https://example.com")


@pytest.mark.parametrize("scope", [None, "run"])
def test_a_token_that_may_not_work_ends_the_run_with_the_remedy(everturn_project, scope):
    token = everturn_project.client.issue_token(scope)["token"] if scope else "wrong"
    with pytest.raises(SystemExit, match="refused this worker.*a token of the scope `work`"):
        echo_app(url=everturn_project.dev.url, token=token, project=everturn_project.name).run()


def test_an_app_serves_beside_other_code_until_it_is_stopped(everturn_project):
    connection = {
        "url": everturn_project.dev.url,
        "token": everturn_project.dev.token,
        "project": everturn_project.name,
    }

    async def main():
        stop = asyncio.Event()
        serving = asyncio.create_task(echo_app(**connection).serve(stop))
        async with everturn.AsyncClient(**connection) as client:
            while not [agent async for agent in client.items("agents") if agent["name"] == "echo"]:
                await asyncio.sleep(0.02)
            turn = await client.ask("c", "Hello", agent="echo")
        stop.set()
        await serving
        return turn["text"]

    assert asyncio.run(asyncio.wait_for(main(), 60)) == "Hello"


def test_a_worker_and_a_reader_outlast_a_restart_of_everturn(tmp_path):
    app, away = everturn.App(), tmp_path / "away"

    @app.agent
    async def default(turn):
        await turn.say("Paying.")
        return await turn.step("pay", lambda: record_effect("pay") or wait_until(away.exists) and "Paid.")

    with Dev(tmp_path) as dev, Project(dev) as project:
        project.start(app)
        client = everturn.Client(dev.url, dev.token, project.name, retry_seconds=120)
        events = client.stream("c", client.send("c", "Go")["id"])
        first = next(event for event in events if event.type == "text")
        wait_until(lambda: project.effects)
        dev.stop()
        away.touch()
        dev.start()
        rest = list(events)
        assert first.delta + "".join(event.delta for event in rest) == rest[-1].text
        assert rest[-1].text.split() == ["Paying.", "Paid."]
        assert project.effects == ["pay"]


def example(guide, holding="everturn.App()"):
    """Runs a guide's first Python example that holds this text, and returns it as a module."""
    blocks = re.findall(r"```python\n(.*?)```", (GUIDES / guide).read_text(), re.DOTALL)
    module = types.ModuleType("example")
    exec(next(block for block in blocks if holding in block), vars(module))  # noqa: S102
    return module


def test_the_guides_tool_waits_for_approval_of_a_large_refund(everturn_project):
    everturn_project.start(example("function-tools.md").app)
    client = everturn_project.client
    client.put("agents", "default", {"tools": ["refund"]})
    turn = client.send("c", 'call refund {"order": "A-17", "cents": 9000}')
    [approval] = wait_until(lambda: list(client.approvals()))
    client.approve(approval["id"], by="ann")
    assert "Refunded 9000 cents for A-17" in client.wait("c", turn["id"], timeout=60)["text"]


def test_the_guides_agent_creates_an_account_and_waits_for_its_signal(everturn_project):
    everturn_project.start(example("code-agents.md").app)
    client = everturn_project.client
    turn = client.send("signup-1", "ann@example.com", agent="onboarding")
    client.signal("signup-1", "confirmed")
    assert client.wait("signup-1", turn["id"], timeout=60)["text"].endswith(
        "Welcome! Your account is account-ann."
    )


def test_the_guides_crash_test_passes(crash_at_every_step, monkeypatch):
    monkeypatch.setitem(sys.modules, "signup", example("code-agents.md"))
    example("code-agents.md", "def test_").test_no_crash_creates_two_accounts(
        crash_at_every_step, monkeypatch
    )


def test_the_guides_front_desk_is_guarded_asks_and_hands_over(everturn_project):
    def make_app():
        names = {"everturn": everturn, "app": everturn.App()}
        for guide, holding in [("function-tools.md", "@app.guard"), ("code-agents.md", "def front_desk")]:
            blocks = re.findall(r"```python\n(.*?)```", (GUIDES / guide).read_text(), re.DOTALL)
            exec(next(block for block in blocks if holding in block), names)  # noqa: S102
        names["app"].add("billing", lambda turn: f"{turn.handoff.agent} sent you.")
        return names["app"]

    everturn_project.start(make_app)
    client = everturn_project.client
    blocked = client.wait("c", client.send("c", "My password is 1234.", agent="front_desk")["id"], timeout=60)
    assert (blocked["error"]["code"], blocked["text"]) == (
        "guard_blocked",
        "Please never send us a password.",
    )
    [question] = client.ask("c", "Hello.", timeout=60)["waiting_for"]
    assert client.ask("c", "A bill", answers=question["id"], timeout=60)["text"] == "front_desk sent you."


def test_a_guard_that_could_never_be_called_is_refused():
    app = everturn.App()
    with pytest.raises(TypeError, match="at least one of"):
        app.guard(lambda message: None)
    with pytest.raises(TypeError, match="takes 'user'"):
        app.guard(lambda text, user: None)
