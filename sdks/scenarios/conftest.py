"""Runs each test that takes a `world` once for each SDK. They mostly wait, so several run at once in threads."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from harness import WORKERS, World, dev

AT_ONCE = 6


@pytest.fixture(scope="session")
def root(tmp_path_factory: pytest.TempPathFactory) -> Iterator[httpx.Client]:
    with dev(tmp_path_factory.mktemp("dev")) as client:
        yield client


@pytest.fixture(scope="session")
def scenarios(
    request: pytest.FixtureRequest, root: httpx.Client, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[dict[str, Future[None]]]:
    """Starts all the selected scenarios, and yields their outcomes by their ids."""
    items = [item for item in request.session.items if isinstance(item, pytest.Function)]
    selected = [item for item in items if "scenarios" in item.fixturenames]
    pool = ThreadPoolExecutor(AT_ONCE)
    yield {item.nodeid: pool.submit(play, item, root, tmp_path_factory.mktemp("scenario")) for item in selected}
    pool.shutdown(cancel_futures=True)


@pytest.fixture(params=WORKERS)
def world(request: pytest.FixtureRequest, scenarios: dict[str, Future[None]]) -> Future[None]:
    """Stands for the scenario's `World`, which `play` makes in the scenario's own thread."""
    return scenarios[request.node.nodeid]


def play(item: pytest.Function, root: httpx.Client, folder: Path) -> None:
    world = World(str(item.callspec.params["world"]), root, folder)
    with world.cleanup:
        try:
            item.function(world)
        except BaseException:
            item.add_report_section("call", "workers", world.report())
            raise


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    outcome = pyfuncitem.funcargs.get("world")
    if not isinstance(outcome, Future):
        return None
    if error := outcome.exception():
        raise error
    return True
