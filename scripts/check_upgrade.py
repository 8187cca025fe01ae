"""Checks the upgrade from storage format 1 as an operator would, with both releases' programs and a real broker.

It builds the old release from this repository's history, so a shallow clone needs `git fetch --unshallow` first. The
broker is EVERTURN_NATS_SERVER, or else the one that `everturn dev` has fetched into the user's cache.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from harness.running import passes, program
from upgrade.scenarios import SCENARIOS

ROOT = Path(__file__).resolve().parent.parent
OLD_COMMIT = "e0f61d6"


def build(source: Path, target: Path) -> Path:
    command = ["cargo", "build", "--locked", "--workspace", "--bin", "everturn", "--target-dir", str(target)]
    subprocess.run(command, cwd=source, check=True)
    return target / "debug/everturn"


def target_folder() -> Path:
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    return Path(json.loads(subprocess.check_output(command, cwd=ROOT))["target_directory"])


def build_old_release() -> Path:
    """Gives it a target folder of its own, since the two releases' crates and programs have the same names."""
    folder = target_folder() / f"release-{OLD_COMMIT}"
    (folder / "source").mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", OLD_COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x"], cwd=folder / "source", input=archive, check=True)
    return build(folder / "source", folder / "target")


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    broker = os.environ.get("EVERTURN_NATS_SERVER") or str(cache / "everturn/nats-server")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", type=program, help=f"an `everturn` built from {OLD_COMMIT}; by default it is built")
    parser.add_argument("--new", type=program, help="an `everturn` of this release; by default it is built")
    parser.add_argument("--nats-server", type=program, default=broker, help="the broker's program")
    parser.add_argument("--only", action="append", choices=list(SCENARIOS), help="runs this scenario; may be repeated")
    return parser.parse_args()


def main() -> None:
    # A termination then unwinds as Ctrl-C does, which ends the processes that a scenario has started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = parse_arguments()
    programs = {
        "old": arguments.old or build_old_release(),
        "new": arguments.new or build(ROOT, target_folder()),
        "nats": arguments.nats_server,
    }
    failed = [name for name in arguments.only or SCENARIOS if not passes(name, SCENARIOS[name], programs)]
    if failed:
        sys.exit(f"these scenarios failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
