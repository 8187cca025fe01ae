"""Causes each disaster on real processes, waits for its alert in a real Prometheus, and then follows the runbook.

The rules are loaded unchanged, so a scenario takes up to a quarter of an hour. They all run at once, and mostly wait.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from alerts.scenarios import SCENARIOS
from harness.running import passes, program

INSTALL = Path(__file__).resolve().parent / "cluster/install.sh"


def installed(group: str, name: str) -> Path:
    return Path(subprocess.check_output([INSTALL, group], text=True).strip()) / name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("everturn", type=program, help="the program, such as target/debug/everturn")
    parser.add_argument("--only", action="append", choices=list(SCENARIOS), help="runs this scenario; may be repeated")
    arguments = parser.parse_args()
    programs = {
        "new": arguments.everturn,
        "nats": installed("nats", "nats-server"),
        "prometheus": installed("prometheus", "prometheus"),
    }
    names = arguments.only or list(SCENARIOS)
    with ThreadPoolExecutor(len(names)) as threads:
        verdicts = list(threads.map(lambda name: passes(name, SCENARIOS[name], programs), names))
    if failed := [name for name, verdict in zip(names, verdicts, strict=True) if not verdict]:
        sys.exit(f"these scenarios failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
