"""Runs a check's scenarios, each on a site of its own."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from .checks import Failure
from .site import Site


def program(path: str) -> Path:
    found = shutil.which(path)
    if not found:
        raise argparse.ArgumentTypeError(f"{path} is not a program")
    return Path(found).resolve()


def passes(name: str, scenario: Callable[[Site], None], programs: dict[str, Path]) -> bool:
    """Runs one scenario, and keeps its logs and data if it fails."""
    print(f"{name}: {scenario.__doc__}", flush=True)
    folder, start = Path(tempfile.mkdtemp(prefix=f"everturn-check-{name}-")), time.monotonic()
    try:
        with closing(Site(folder, programs)) as site:
            scenario(site)
    except Failure as failure:
        print(f"  {name} FAILED: {failure}\n  The logs are in {folder}", flush=True)
        return False
    shutil.rmtree(folder)
    print(f"  {name} passed in {time.monotonic() - start:.0f} s", flush=True)
    return True
