"""The ways in which an operator may upgrade, each as docs/operations/upgrading.md describes it."""

import itertools
import re
import shutil
import signal
import time
from collections.abc import Callable

from harness.checks import require, require_text, until
from harness.site import (
    WORKERS,
    Api,
    Process,
    Site,
    send_signal,
    stop,
    wait_until_ready,
)

from .broker import Tripwire
from .work import Work, ask, replies, scheduled_replies

# A thawed worker renews its lease every second, so by this time it has tried to act several times.
THAW_SECONDS = 10


class OldInstallation:
    """Runs the old release, and fills it with work."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.broker = site.start_broker("broker")
        self.gateway, self.api = site.start_gateway("old")
        self.workers = site.start_workers("old", self.api)
        wait_until_ready([self.gateway, *self.workers])
        self.work = Work(site.fakes)
        self.work.store(self.api)

    def leave_a_message(self) -> None:
        self.work.store_unanswered_message(self.api)
        self.work.remember(self.site, self.api)

    def stop(self, number: signal.Signals) -> None:
        stop(self.workers, number)
        self.leave_a_message()
        stop([self.gateway], number)


def open_unchanged(site: Site, work: Work, release: str = "new") -> tuple[Process, Api]:
    """Starts only a gateway, so that nothing is appended before the events are compared."""
    gateway, api = site.start_gateway(release)
    wait_until_ready([gateway])
    work.check_events(api, may_have_grown=False)
    return gateway, api


def wait_for_upgrade(process: Process) -> None:
    until(f"{process.log.stem} to say that it waits", lambda: "everturn upgrade" in process.output())
    require(f"whether {process.log.stem} is ready before the upgrade", process.is_ready(), False)


def require_refusal(site: Site, service: str) -> None:
    said = site.fails("old", "serve", service, EVERTURN_LISTEN="127.0.0.1:0")
    require_text(f"the old {service}'s refusal to start", said, "format")


def killed(site: Site) -> None:
    """The old services are killed, and the new ones are started before the upgrade."""
    old = OldInstallation(site)
    old.stop(signal.SIGKILL)
    gateway, api = site.start_gateway("new")
    services = [gateway, *site.start_workers("new", api)]
    for service in services:
        wait_for_upgrade(service)
    site.succeeds("new", "upgrade")
    wait_until_ready(services)
    old.work.check(site, api)


def stopped(site: Site) -> None:
    """The old services are stopped cleanly, and cannot be started again after the upgrade."""
    old = OldInstallation(site)
    old.stop(signal.SIGTERM)
    site.succeeds("new", "upgrade")
    for name in ["gateway", *WORKERS]:
        require_refusal(site, name)
    _, api = open_unchanged(site, old.work)
    wait_until_ready(site.start_workers("new", api))
    # A deploy script may run the command at every release.
    site.succeeds("new", "upgrade")
    old.work.check(site, api)


def refused(site: Site) -> None:
    """The upgrade is refused while any old worker runs, and the old release goes on working."""
    site.start_broker("broker")
    gateway, api = site.start_gateway("old")
    for name in WORKERS:
        workers = site.start_workers("old", api, [name])
        wait_until_ready([gateway, *workers])
        require_text(f"the refusal beside the old {name}", site.fails("new", "upgrade"), "still running")
        if name == "agent":
            require("a reply of the running agent", ask(api, "chat", "#running"), "re #running")
        stop(workers, signal.SIGTERM)
    site.start_workers("old", api, ["agent"])
    require("a reply of a restarted agent", ask(api, "chat", "#restarted"), "re #restarted")


def restored(site: Site) -> None:
    """The new release restores the old one's backup, and the old release refuses the new one's."""
    old, old_file, new_file = OldInstallation(site), str(site.folder / "old.backup"), str(site.folder / "new.backup")
    old.stop(signal.SIGKILL)
    site.succeeds("old", "backup", old_file)
    stop([old.broker])
    site.start_broker("second-broker")
    site.succeeds("new", "restore", old_file)
    require_refusal(site, "agent")
    _, api = open_unchanged(site, old.work)
    wait_until_ready(site.start_workers("new", api))
    old.work.check(site, api, is_restored=True)
    site.succeeds("new", "backup", new_file)
    site.start_broker("third-broker")
    require_text("the old restore's refusal", site.fails("old", "restore", new_file), "format")
    site.succeeds("new", "restore", new_file)


def rolled_back(site: Site) -> None:
    """The backup that the new release makes before an upgrade takes an operator back to the old release."""
    old, file = OldInstallation(site), str(site.folder / "before-upgrade.backup")
    old.work.remember(site, old.api)
    site.succeeds("new", "backup", file)
    stop([old.gateway, *old.workers, old.broker])
    site.start_broker("second-broker")
    site.succeeds("old", "restore", file)
    gateway, api = site.start_gateway("old")
    wait_until_ready([gateway, *site.start_workers("old", api)])
    old.work.check_events(api, may_have_grown=True)
    old.work.check_compacted_conversation(api)
    site.verify("old")


def freeze_and_upgrade(site: Site) -> OldInstallation:
    old = OldInstallation(site)
    send_signal(old.workers, signal.SIGSTOP)
    old.leave_a_message()
    site.succeeds("new", "upgrade")
    return old


def thaw(old: OldInstallation) -> None:
    """The old workers wake to the answers of a tool and a model, and the old gateway is asked to write."""
    old.site.fakes.released.set()
    send_signal(old.workers, signal.SIGCONT)
    deadline = time.monotonic() + THAW_SECONDS
    for path in ["conversations/plain/messages", "conversations/stray/messages"]:
        require(f"the old gateway's answer to {path}", old.api.send("POST", path, {"text": "#stray"})[0], 503)
    require("the old gateway's answer to a removal", old.api.send("DELETE", "conversations/long")[0], 503)
    until("the old workers to act", lambda: time.monotonic() > deadline or all(map(Process.has_ended, old.workers)))


def thawed_early(site: Site) -> None:
    """Old workers are frozen during the upgrade and wake before the new ones start. The old gateway never stops."""
    old = freeze_and_upgrade(site)
    thaw(old)
    _, api = open_unchanged(site, old.work)
    wait_until_ready(site.start_workers("new", api))
    old.work.check(site, api)


def thawed_late(site: Site) -> None:
    """Old workers are frozen during the upgrade and wake among the new ones. The old gateway never stops."""
    old = freeze_and_upgrade(site)
    _, api = open_unchanged(site, old.work)
    wait_until_ready(site.start_workers("new", api))
    replies(api, "unanswered")
    thaw(old)
    old.work.check(site, api)


def interrupted(site: Site) -> None:
    """The upgrade is killed at each of its stages in turn, on a copy of the broker's files, and is run again."""
    old = OldInstallation(site)
    old.stop(signal.SIGTERM)
    stop([old.broker], signal.SIGINT)
    site.fakes.released.set()
    writes = writes_of_upgrade(site)
    moments = ends_of_stages(writes)
    require(f"whether there are several moments among {writes}", len(moments) > 3, True)
    # The layout's last write ends the upgrade. Only the witness follows, which a service writes if it is missing.
    end = max(number for number, subject in enumerate(writes, 1) if subject.endswith(".layout"))
    for moment in moments:
        broker = start_copy(site)
        tripwire = Tripwire(site.broker_url, moment)
        upgrade = site.start("new", "upgrade", EVERTURN_NATS_URL=tripwire.url)
        until(f"the upgrade's write {moment}", tripwire.tripped.is_set)
        stop([upgrade])
        print(f"  killed after write {moment} of {len(writes)}, to {tripwire.writes[-1]}", flush=True)
        require_refusal(site, "agent")
        gateway, api = site.start_gateway("new")
        if moment < end:
            wait_for_upgrade(gateway)
        site.succeeds("new", "upgrade")
        wait_until_ready([gateway])
        old.work.check_events(api, may_have_grown=False)
        workers = site.start_workers("new", api)
        require("the replies to the unanswered message", replies(api, "unanswered"), ["re #unanswered"])
        api.call("POST", f"approvals/{old.work.approval['id']}", {"verdict": "approve"})
        require("the replies after the approval", replies(api, "refund"), ["the tool said: result of refund"])
        require("the replies to the schedule", scheduled_replies(api), ["re #due"])
        site.verify("new")
        stop([gateway, *workers, broker])
    sent = [len(site.fakes.calls(tool)) for tool in ["refund", "job", "slow"]]
    require("the requests to the tools, with one refund for each copy", sent, [len(moments), 1, 1])


def start_copy(site: Site) -> Process:
    shutil.rmtree(site.folder / "copy", ignore_errors=True)
    shutil.copytree(site.folder / "broker", site.folder / "copy")
    return site.start_broker("copy")


def writes_of_upgrade(site: Site) -> list[str]:
    broker = start_copy(site)
    tripwire = Tripwire(site.broker_url)
    site.succeeds("new", "upgrade", EVERTURN_NATS_URL=tripwire.url)
    stop([broker])
    return tripwire.writes


def ends_of_stages(writes: list[str]) -> list[int]:
    """Numbers the writes from 1, and keeps the first and last of each run that differs only in a partition's number."""
    moments = set()
    for _, stage in itertools.groupby(enumerate(writes, 1), lambda write: re.sub(r"\.\d+$", "", write[1])):
        numbers = [number for number, _ in stage]
        moments |= {numbers[0], numbers[-1]}
    return sorted(moments)


def dev(site: Site) -> None:
    """The new `everturn dev` opens the old one's folder."""
    process, api = site.start_dev("old")
    work = Work(site.fakes)
    work.store(api)
    work.remember(site, api)
    stop([process], signal.SIGTERM)
    process, api = site.start_dev("new")
    work.check(site, api)
    stop([process], signal.SIGTERM)


SCENARIOS: dict[str, Callable[[Site], None]] = {
    each.__name__: each
    for each in [killed, stopped, refused, restored, rolled_back, thawed_early, thawed_late, interrupted, dev]
}
