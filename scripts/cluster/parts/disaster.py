"""Backs up to S3, loses every broker's volume, and restores into more shards, by the steps in the manual."""

import base64
import json
import os
import re
from functools import partial
from typing import Any

import kube
import refund
from checks import expect, expect_failure, report, run, wait_for
from installation import RELEASE, Installation
from load import Api
from store import BUCKET, CREDENTIALS, Store
from vendors import answer_to

URL = f"s3://{BUCKET}/everturn"
PRIVATE_TEXT = "My diagnosis is private."
LAST_TEXT = "This comes between the backups."
ORDER = 8
OPS_PORT = 9464
SHARD = r"everturn_journal_\d+"
LAYOUT = {"shards": 8, "partitions": 128}
# It runs only when it is told to, so that no later backup replaces the ones that are counted.
LEAP_DAY = "0 0 29 2 *"
AUTOSCALED = {"autoscaling": {"kind": "hpa", "minReplicas": 2, "maxReplicas": 4}}


class Backups:
    def __init__(self, site: Installation) -> None:
        self.site = site
        self.store = Store()
        self.key = base64.b64encode(os.urandom(32)).decode()

    def list(self) -> list[Any]:
        listing = self.site.command(
            "backups", URL, "--json", EVERTURN_BACKUP_KEY=self.key, **self.store.settings, **CREDENTIALS
        )
        return [json.loads(line) for line in listing.splitlines()]

    def wait_for_the_schedule(self) -> None:
        kube.create_secret("backup-store", CREDENTIALS)
        kube.create_secret("backup-key", {"EVERTURN_BACKUP_KEY": self.key})
        backup = {
            "enabled": True,
            "schedule": "* * * * *",
            "url": URL,
            "env": self.store.settings,
            "envFrom": [{"secretRef": {"name": "backup-store"}}],
        }
        self.site.deploy({"backup": backup, "credentials": {"from": {"EVERTURN_BACKUP_KEY": {"name": "backup-key"}}}})
        wait_for("the schedule to start a backup", lambda: kube.jobs_of("backup"))
        self.site.deploy({"backup": {"schedule": LEAP_DAY}})
        for job in kube.jobs_of("backup"):
            kube.wait_for_job(job["metadata"]["name"])


def run_now(cron_job: str) -> None:
    run("kubectl", "create", "job", f"{cron_job}-now", f"--from=cronjob/{cron_job}")
    kube.wait_for_job(f"{cron_job}-now")


def back_up(site: Installation) -> None:
    backups = Backups(site)
    site.api.say("patient", PRIVATE_TEXT)
    site.unnoticed("a scheduled backup", backups.wait_for_the_schedule)
    site.api.say("between", LAST_TEXT)
    run_now("everturn-backup")
    listed = sorted(backups.list(), key=lambda backup: backup["taken_at"])
    first, last = listed[0], listed[-1]
    expect((first["kind"], last["kind"]), ("full", "incremental"), f"the backups {listed}")
    expect({backup["state"] for backup in listed}, {"whole"}, "the backups' states")
    readable = [name for name, data in backups.store.objects().items() if PRIVATE_TEXT.encode() in data]
    expect(readable, [], "objects that hold a message in the clear")
    report(f"S3 holds a full backup of {first['bytes']} bytes, and an incremental one of {last['bytes']}")


def go_on_after_the_backup(site: Installation) -> None:
    site.api.say("afterwards", "This is in no backup.")
    site.command("erase", "--conversation", "patient")
    run_now("everturn-erasures")


def replace_the_volumes() -> None:
    kube.provide_volumes(kube.BROKERS)
    run("kubectl", "delete", "pvc,pod", "--selector", f"{RELEASE},app.kubernetes.io/component=nats")


def lose_every_volume_and_pod() -> None:
    """No process that has seen the journal is left when the brokers come back."""
    run("kubectl", "scale", "statefulset/everturn-nats", "--replicas=0")
    wait_for("the brokers to go", lambda: not kube.pods_of("nats"))
    run("kubectl", "delete", "pod", "--selector", f"{RELEASE},everturn/role=domain", "--grace-period=1")
    replace_the_volumes()
    run("kubectl", "scale", "statefulset/everturn-nats", f"--replicas={kube.BROKERS}")
    wait_for("new pods", lambda: all(pod["status"]["phase"] == "Running" for pod in kube.domain_pods()))


def see_the_damage() -> None:
    def is_alarmed(pod: Any) -> bool:
        return bool(
            re.search(r"^everturn_journal_damaged\S* 1$", kube.read_page(pod, OPS_PORT, "metrics"), re.MULTILINE)
        )

    wait_for("every service to report the loss", lambda: all(map(is_alarmed, kube.domain_pods())))
    for command in ["doctor", "verify"]:
        expect_failure(partial(run, "kubectl", "exec", "deploy/everturn-agent", "--", "everturn", command), "lost")
    report("with every volume and every pod lost, each service raises the alert's gauge, and doctor and verify fail")


def restore(site: Installation) -> None:
    site.begin({"restore": {"enabled": True}, "journal": LAYOUT})
    jobs = f"{RELEASE},app.kubernetes.io/component=restore"
    run("kubectl", "delete", "job", "--selector", jobs, "--cascade=foreground")
    run("kubectl", "delete", "pod", "--selector", f"{RELEASE},everturn/role=domain", "--grace-period=1")
    replace_the_volumes()
    site.begin({})
    [job] = kube.jobs_of("restore")
    kube.wait_for_job(job["metadata"]["name"])
    expect(kube.domain_pods(), [], "services during the restore")
    site.deploy({"restore": None})
    wait_for("the autoscalers to act", lambda: len(kube.pods_of("agent")) == 2 and kube.is_settled())
    site.connect()


def count_shards() -> int:
    [account] = kube.monitor(kube.pods_of("nats")[0], "jsz?streams=true")["account_details"]
    return sum(bool(re.fullmatch(SHARD, stream["name"])) for stream in account["stream_detail"])


def check_the_restored(site: Installation, token: str) -> None:
    expect(count_shards(), LAYOUT["shards"], "the shards")
    backend = Api(site.api.url, token)
    expect_failure(partial(backend.list, "/conversations"), "tokens_held")
    site.command("tokens", "resume")
    replies = [turn["text"] for turn in backend.list("/conversations/between/turns")]
    expect(replies, [answer_to(LAST_TEXT)], "the turn that only the incremental backup holds")
    for gone in ["patient", "afterwards"]:
        expect_failure(partial(backend.call, "GET", f"/conversations/{gone}"), "not_found")
    turns = site.load.expect_all_stored()
    site.command("doctor")
    site.command("verify")
    refund.ask(site, ORDER)
    refund.approve(site, ORDER)
    report(f"restored into {LAYOUT['shards']} shards, with all {turns} turns; tokens waited, and the erasure holds")


def lose_and_restore(site: Installation) -> None:
    token = site.api.call("POST", "/tokens", {"scope": "operate"})["token"]
    site.deploy({"agent": AUTOSCALED, "gateway": AUTOSCALED})
    back_up(site)
    go_on_after_the_backup(site)
    lose_every_volume_and_pod()
    see_the_damage()
    restore(site)
    check_the_restored(site, token)
    site.unnoticed("the restored installation", lambda: None)
