"""The fixtures that pytest finds. It loads this file in every run, so the rest is imported only when it is used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import CrashTest, Dev, Project


@pytest.fixture(scope="session")
def everturn_dev(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Dev]:
    """A real `everturn dev` on data of its own, which all the tests share."""
    from .testing import Dev

    with Dev(tmp_path_factory.mktemp("everturn")) as dev:
        yield dev


@pytest.fixture
def everturn_project(everturn_dev: Dev) -> Iterator[Project]:
    """A new project, with a client and the means to run your app in it."""
    from .testing import Project

    with Project(everturn_dev) as project:
        yield project


@pytest.fixture
def crash_at_every_step(everturn_dev: Dev) -> CrashTest:
    """A function that runs a turn many times, and kills its worker at another point in each."""
    from .testing import CrashTest

    return CrashTest(everturn_dev)
