"""Runs parts of the scenario on the cluster, in the order below. Any broken expectation ends it."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

import kube
import refund
from checks import Failure, expect, report, run
from installation import Installation
from parts import (
    disaster,
    external,
    faults,
    gitops,
    keys,
    options,
    rollouts,
    sandbox,
    tls,
    upgrade,
    user_worker,
)

ORDER = 7
Part = Callable[[Installation], None]


def approve_the_first_refund(site: Installation) -> None:
    refund.approve(site, ORDER)
    report("the refund that waited since the install is approved, and reaches the bank once with its secret")


# These need no installation.
FIRST_PARTS: dict[str, Part] = {"options": options.check, "gitops": gitops.sync_twice}
# Each of these takes a working installation, and leaves one.
LATER_PARTS: dict[str, Part] = {
    "upgrade": upgrade.upgrade,
    "scale": rollouts.scale,
    "rollout": rollouts.roll_out,
    "pods": faults.delete_pods,
    "outage": faults.stop_every_broker,
    "reinstall": rollouts.reinstall,
    "keys": keys.rotate,
    "sandbox": sandbox.run_a_command,
    "worker": user_worker.run_an_agent,
    "tls": tls.switch_on,
    "approval": approve_the_first_refund,
    "disaster": disaster.lose_and_restore,
    "external": external.install_a_guest,
}


def set_up(site: Installation, is_released: bool) -> None:
    kube.provide_volumes(kube.BROKERS)
    if is_released:
        upgrade.install_the_released_chart(site)
    else:
        site.deploy()
    site.connect()
    refund.declare(site)
    refund.ask(site, ORDER)
    report(f"installed the {'released' if is_released else 'new'} chart; a refund waits for approval")


def check(site: Installation) -> None:
    run("helm", "test", "everturn")
    turns = site.load.expect_all_stored()
    expect(site.api.call("POST", "/v1/verify")["flaws"], [], "flaws in the journal")
    run("kubectl", "exec", "deploy/everturn-agent", "--", "everturn", "doctor")
    report(f"all {turns} turns are stored once and in order; helm test, verify and doctor pass")


def play(site: Installation, names: list[str]) -> None:
    kube.import_images(site.work)
    kube.enforce_pod_security("restricted")
    for name, part in FIRST_PARTS.items():
        if name in names:
            part(site)
    if later := [part for name, part in LATER_PARTS.items() if name in names]:
        set_up(site, is_released="upgrade" in names)
        for part in later:
            part(site)
        check(site)


def main() -> None:
    names = [*FIRST_PARTS, *LATER_PARTS]
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", action="append", choices=names)
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    if not arguments.work:
        # run.sh first asks which parts will run, so that it packs only their images.
        print(*arguments.only or names)
        return
    try:
        play(Installation(arguments.work, arguments.small), arguments.only or names)
    except (Failure, OSError) as failure:
        print(run("kubectl", "get", "pods", "--output", "wide"))
        sys.exit(f"FAILED: {failure}\nThe logs are in {os.environ['STATE']}/log.")


if __name__ == "__main__":
    main()
