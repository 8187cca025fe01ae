"""The chart's Jobs: credentials, backups, the restore and the upgrade, and the hold that the last two need."""

import unittest
from typing import Any

from rendering import Release, variables

DEFAULT = Release()
EVERYTHING = Release(values="everything.yaml")
RESTORING = Release("restore.enabled=true", values="everything.yaml")
KEY = "A" * 43 + "="
AUTOSCALED_WORKER = (
    "userWorkers.a.image.name=a,userWorkers.a.token.name=a,"
    "userWorkers.a.autoscaling.kind=keda,userWorkers.a.autoscaling.names[0]=a"
)


def containers(job: Any) -> list[Any]:
    pod = job["spec"]["template"]["spec"]
    return [*pod.get("initContainers", []), *pod["containers"]]


def commands(job: Any) -> list[str]:
    return [" ".join(container["args"]) for container in containers(job)]


class Credentials(unittest.TestCase):
    def test_two_renders_are_identical(self) -> None:
        self.assertEqual(Release().text, DEFAULT.text)
        self.assertEqual(Release(values="everything.yaml").text, EVERYTHING.text)

    def test_a_job_makes_all_that_pods_wait_for_and_no_tool_owns_its_secret(self) -> None:
        for release in [DEFAULT, EVERYTHING]:
            self.assertNotIn("credentials", release.all("Secret"))
            command, secret, *made = commands(release.job("credentials"))[0].split()
            self.assertEqual((command, secret), ("kubernetes-secret", "everturn-credentials"))
            sources = [each for name in release.pods() for each in release.env(name).values() if isinstance(each, dict)]
            references = [each["secretKeyRef"] for each in sources if "secretKeyRef" in each]
            awaited = {each["key"] for each in references if each["name"] == secret and not each["optional"]}
            self.assertEqual(awaited, set(made))

    def test_a_job_notes_that_the_journal_exists_and_only_the_domains_read_that(self) -> None:
        variable = "EVERTURN_JOURNAL_EXISTS_IN"
        self.assertEqual(commands(DEFAULT.job("note-journal")), ["kubernetes-secret everturn-credentials --note-journal"])
        source = {"name": "everturn-credentials", "key": variable, "optional": True}
        self.assertEqual(DEFAULT.env("agent")[variable], {"secretKeyRef": source})
        self.assertNotIn(variable, str(DEFAULT.job("note-journal")))
        self.assertNotIn("note-journal", RESTORING.job_pods())

    def test_that_job_may_write_one_secret_and_no_other_pod_has_a_token(self) -> None:
        [rule] = DEFAULT.all("Role")["credentials"]["rules"]
        self.assertEqual((rule["resourceNames"], rule["verbs"]), (["everturn-credentials"], ["create", "patch"]))
        pods = RESTORING.pods() | RESTORING.job_pods()
        self.assertEqual({name for name, pod in pods.items() if pod["spec"]["automountServiceAccountToken"]}, {"credentials"})
        [subject] = DEFAULT.all("RoleBinding")["credentials"]["subjects"]
        self.assertEqual(subject["name"], pods["credentials"]["spec"]["serviceAccountName"])

    def test_with_an_existing_secret_there_is_no_job_and_no_role(self) -> None:
        release = Release("credentials.existingSecret=mine")
        self.assertEqual(release.all("Job") | release.all("Role") | release.all("ServiceAccount"), {})

    def test_a_given_credential_is_recorded_and_restarts_only_its_readers(self) -> None:
        one, other = [Release(f"credentials.values.EVERTURN_TOKEN={letter * 16}") for letter in "ab"]
        source = {"secretKeyRef": {"name": "everturn-given-credentials", "key": "EVERTURN_TOKEN"}}
        self.assertEqual(one.env("gateway")["EVERTURN_TOKEN"], source)
        self.assertEqual(variables(containers(one.job("credentials"))[0]), {"EVERTURN_TOKEN": source})
        self.assertNotEqual(one.all("Job").keys(), other.all("Job").keys())
        self.assertEqual({name for name, pod in one.pods().items() if pod != other.pods()[name]}, {"gateway"})

    def test_a_rotation_adds_a_key_and_restarts_those_that_seal(self) -> None:
        rotating = Release("credentials.sealingKeys.current=2,credentials.sealingKeys.previous=1")
        keys = [rotating.env("tools")[f"EVERTURN_SECRET_KEY{end}"]["secretKeyRef"]["key"] for end in ["", "_PREVIOUS"]]
        self.assertEqual(keys, ["EVERTURN_SECRET_KEY_2", "EVERTURN_SECRET_KEY"])
        restarted = {name for name, pod in rotating.pods().items() if pod != DEFAULT.pods()[name]}
        self.assertEqual(restarted, DEFAULT.readers("EVERTURN_SECRET_KEY"))
        self.assertNotEqual(rotating.all("Job").keys(), DEFAULT.all("Job").keys())
        self.assertEqual(Release("credentials.sealingKeys.current=2").readers("EVERTURN_SECRET_KEY_PREVIOUS"), set())

    def test_a_numbered_key_can_be_given(self) -> None:
        release = Release("credentials.sealingKeys.current=2", f"credentials.values.EVERTURN_SECRET_KEY_2={KEY}")
        source = {"name": "everturn-given-credentials", "key": "EVERTURN_SECRET_KEY_2"}
        self.assertEqual(release.env("tools")["EVERTURN_SECRET_KEY"]["secretKeyRef"], source)


class Backups(unittest.TestCase):
    def test_they_are_off_by_default(self) -> None:
        self.assertEqual(DEFAULT.all("CronJob"), {})

    def test_both_schedules_reach_the_broker_and_the_store(self) -> None:
        for name, schedule, command in [("backup", "0 * * * *", "backup"), ("erasures", "*/5 * * * *", "erasures export")]:
            cron = EVERYTHING.spec("CronJob", name)
            self.assertEqual((cron["schedule"], cron["suspend"], cron["concurrencyPolicy"]), (schedule, False, "Forbid"))
            self.assertEqual(commands(cron["jobTemplate"]), [command])
            self.assertEqual(EVERYTHING.job_pods()[name]["spec"]["serviceAccountName"], "backups")
            [container] = containers(cron["jobTemplate"])
            self.assertEqual(container["envFrom"], [{"secretRef": {"name": "store"}}])
            expected = {
                "EVERTURN_BACKUP_URL": "s3://backups/shop",
                "EVERTURN_BACKUP_KEEP_DAYS": "30",
                "EVERTURN_BACKUP_KEY": {"secretKeyRef": {"name": "backups", "key": "EVERTURN_BACKUP_KEY"}},
                "AWS_REGION": "eu-north-1",
            } | {name: value for name, value in EVERYTHING.env("agent").items() if name.startswith("EVERTURN_NA")}
            self.assertEqual({name: variables(container).get(name) for name in expected}, expected)
        self.assertEqual(EVERYTHING.readers("EVERTURN_BACKUP_KEY"), set())

    def test_the_alert_on_their_age_follows_the_values(self) -> None:
        def alert(release: Release) -> list[str]:
            groups = release.spec("PrometheusRule", "alerts")["groups"]
            return [rule["expr"] for group in groups for rule in group["rules"] if rule["alert"] == "EverturnBackupOld"]

        [expression] = alert(EVERYTHING)
        self.assertRegex(expression, r"\b7200\b")
        self.assertEqual(alert(Release("monitoring.rules.enabled=true")), [])


class Commands(unittest.TestCase):
    def test_one_runs_once_with_the_broker_the_store_and_the_keys(self) -> None:
        job = Release("jobs.run={keys,abandon,--yes}", values="everything.yaml").job("command")
        self.assertEqual((commands(job), job["spec"]["backoffLimit"]), (["keys abandon --yes"], 0))
        env = variables(containers(job)[0])
        for name in ["EVERTURN_NATS_URL", "EVERTURN_SECRET_KEY", "EVERTURN_SECRET_KEY_PREVIOUS"]:
            self.assertEqual(env[name], EVERYTHING.env("agent")[name])
        self.assertEqual(env["EVERTURN_BACKUP_URL"], "s3://backups/shop")


class Hold(unittest.TestCase):
    def test_no_service_runs_whatever_scales_it(self) -> None:
        for task in ["restore", "upgrade"]:
            held = Release(f"{task}.enabled=true,tools.replicas=7", AUTOSCALED_WORKER, values="everything.yaml")
            self.assertEqual(held.all("Deployment").keys(), {"user-a", *EVERYTHING.all("Deployment")})
            self.assertEqual({each["spec"]["replicas"] for each in held.all("Deployment").values()}, {0})
            paused = [each["metadata"]["annotations"] for each in held.all("ScaledObject").values()]
            self.assertEqual(paused, [{"autoscaling.keda.sh/paused-replicas": "0"}] * 2)
            self.assertEqual([each["spec"]["suspend"] for each in held.all("CronJob").values()], [True, True])
            self.assertEqual(held.all("StatefulSet"), EVERYTHING.all("StatefulSet"))

    def test_helm_removes_what_an_autoscaler_has_written_to(self) -> None:
        held = Release("restore.enabled=true", AUTOSCALED_WORKER, values="everything.yaml", is_upgrade=True)
        self.assertEqual(EVERYTHING.all("Deployment").keys() - held.all("Deployment").keys(), {"gateway", "agent"})
        self.assertEqual({each["spec"]["replicas"] for each in held.all("Deployment").values()}, {0})
        self.assertEqual(held.all("ScaledObject") | held.all("HorizontalPodAutoscaler"), {})

    def test_the_restore_gets_the_layout_and_then_erases_again(self) -> None:
        job = RESTORING.job("restore")
        self.assertEqual(commands(job), ["restore s3://backups/shop", "erasures apply"])
        env = variables(containers(job)[0])
        self.assertEqual((env["EVERTURN_SHARDS"], env["EVERTURN_PARTITIONS"], env["EVERTURN_REPLICAS"]), ("2", "32", "5"))

    def test_the_restore_is_a_new_job_whenever_its_inputs_change(self) -> None:
        changes = ["restore.at=monday", "restore.url=s3://other", "journal.shards=8", "restore.applyErasures=false"]
        jobs = [Release("restore.enabled=true", each, values="everything.yaml").job("restore") for each in changes]
        self.assertEqual(len({job["metadata"]["name"] for job in [*jobs, RESTORING.job("restore")]}), 5)
        self.assertEqual(commands(jobs[0])[0], "restore s3://backups/shop --at monday")
        self.assertEqual(variables(containers(jobs[1])[1])["EVERTURN_BACKUP_URL"], "s3://other")
        self.assertEqual(commands(jobs[3]), ["restore s3://backups/shop"])

    def test_a_plain_file_is_restored_with_no_key_and_no_store(self) -> None:
        volume = "backup.volumes[0].name=old,backup.volumeMounts[0].name=old,backup.volumeMounts[0].mountPath=/old"
        release = Release("restore.enabled=true,restore.url=/old/monday.backup", volume)
        self.assertEqual(commands(release.job("restore")), ["restore /old/monday.backup"])

    def test_the_upgrade_runs_on_the_broker(self) -> None:
        job = Release("upgrade.enabled=true").job("upgrade")
        self.assertEqual(commands(job), ["upgrade"])
        self.assertEqual(variables(containers(job)[0])["EVERTURN_NATS_URL"], DEFAULT.env("agent")["EVERTURN_NATS_URL"])

    def test_the_broker_admits_every_job_and_no_service_takes_one_for_its_own(self) -> None:
        [admitted] = RESTORING.spec("NetworkPolicy", "nats")["ingress"][0]["from"]
        self.assertEqual(RESTORING.job_pods().keys(), {"credentials", "backup", "erasures", "restore"})
        for name, pod in RESTORING.job_pods().items():
            labels = pod["metadata"]["labels"].items()
            self.assertLessEqual(admitted["podSelector"]["matchLabels"].items(), labels)
            self.assertLessEqual(RESTORING.spec("NetworkPolicy", name)["podSelector"]["matchLabels"].items(), labels)
            for service in RESTORING.all("Service").values():
                self.assertFalse(service["spec"]["selector"].items() <= labels)
