"""What run.sh does on the cluster. Any broken expectation ends it."""

import base64
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import kube
from kube import BROKERS, Failure, expect, identities, pods_of, run, wait_for
from load import Api, Load, Outcome
from vendors import BANK_KEY, RECEIPT, REFUND_REQUEST, Vendors, answer_to

BEGAN = time.monotonic()
UPGRADED = "image.tag=after"
BROKERS_UPGRADED = "nats.image.tag=after"
NEW_KEY = f"credentials.values.EVERTURN_SECRET_KEY={base64.b64encode(os.urandom(32)).decode()}"


def report(line: str) -> None:
    print(f"[{time.monotonic() - BEGAN:4.0f} s] {line}")


class Scenario:
    def __init__(self) -> None:
        self.vendors = Vendors(os.environ["NODE_IP"])
        kube.deploy()
        self.credentials = kube.credentials()
        self.api = Api("http://everturn-gateway.default.svc.cluster.local:7420", self.credentials["EVERTURN_TOKEN"])
        self.load = Load(self.api, self.vendors)
        report("installed, in a namespace that enforces restricted pod security")

    def under_load(self, what: str, action: Callable[[], None]) -> Outcome:
        outcome = self.load.during(action)
        report(
            f"{what}: {outcome.turns} turns, none failed, the longest {outcome.longest_seconds:.1f} s; "
            f"{outcome.repeated_calls} model calls and {len(outcome.errors)} requests repeated"
        )
        return outcome

    def unnoticed(self, what: str, action: Callable[[], None]) -> None:
        outcome = self.under_load(what, action)
        expect(outcome.repeated_calls, 0, "repeated model calls")
        expect(outcome.errors, [], "failed requests")

    def ask_for_a_refund(self) -> None:
        refund = {
            "kind": "http",
            "url": f"{self.vendors.url}/refund",
            "headers": {"Authorization": "Bearer {{secret:bank}}"},
            "description": "Refunds an order.",
            "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
            "approval": True,
        }
        self.api.call("PUT", "/secrets/bank", {"value": BANK_KEY, "origins": [self.vendors.url]})
        self.api.call("PUT", "/tools/refund", refund)
        self.api.call("PUT", "/agents/support", {"tools": ["refund"]})
        turn = self.api.call("POST", "/conversations/shop/messages?wait=true", {"text": "Hello", "agent": "support"})
        expect(turn["text"], answer_to("Hello"), "the first reply")
        self.api.call("POST", "/conversations/shop/messages", {"text": REFUND_REQUEST})
        wait_for("an approval", lambda: self.api.list("/approvals?status=pending"))
        report("a conversation waits for the approval of a refund")

    def approve_the_refund(self) -> None:
        def last_turn() -> Any:
            return self.api.list("/conversations/shop/turns")[0]

        [approval] = self.api.list("/approvals?status=pending")
        expect((last_turn()["status"], self.vendors.refunds), ("waiting", []), "before the approval")
        self.api.call("POST", f"/approvals/{approval['id']}", {"verdict": "approve"})
        wait_for("the turn to end", lambda: last_turn()["status"] not in ("waiting", "running"))
        expect((last_turn()["status"], last_turn()["text"]), ("succeeded", answer_to(RECEIPT)), "the refund's turn")
        expect(self.vendors.refunds, [{"order": 7}], "the refunds")
        report("approved: the bank was called once, with a secret sealed before the upgrades")

    def scale(self) -> None:
        def owners() -> int:
            [agent] = [domain for domain in self.api.call("GET", "/v1/fleet")["domains"] if domain["name"] == "agent"]
            return len({partition["owner"] for partition in agent["partitions"]})

        def scale_to(replicas: int) -> None:
            kube.deploy(f"agent.replicas={replicas}")
            wait_for(f"{replicas} agents to own the partitions", lambda: owners() == replicas)

        others = "app.kubernetes.io/component!=agent"
        before = identities(kube.pods(others))
        self.unnoticed("agent 1 to 3", lambda: scale_to(3))
        self.unnoticed("agent 3 to 1", lambda: scale_to(1))
        expect(identities(kube.pods(others)), before, "the other pods")

    def upgrade(self) -> None:
        domains, brokers = identities(kube.domain_pods()), identities(pods_of("nats"))
        self.unnoticed("upgrade of every domain", lambda: kube.deploy(UPGRADED))
        expect(identities(kube.domain_pods()) & domains, set(), "pods that were not upgraded")
        expect(identities(pods_of("nats")), brokers, "the brokers")
        self.under_load("upgrade of the brokers", lambda: kube.deploy(UPGRADED, BROKERS_UPGRADED))
        expect(identities(pods_of("nats")) & brokers, set(), "brokers that were not upgraded")
        expect(kube.credentials(), self.credentials, "the credentials")

    def delete_pods(self) -> None:
        def delete(pod: Any) -> None:
            run("kubectl", "delete", "pod", pod["metadata"]["name"])
            wait_for("a new pod", kube.is_settled)

        def lose(pod: Any) -> None:
            began = time.monotonic()
            kube.lose(pod)
            wait_for("a new pod", kube.is_settled)
            report(f"its successor was ready after {time.monotonic() - began:.0f} s")

        self.unnoticed("an agent deleted", lambda: delete(pods_of("agent")[0]))
        outcome = self.under_load("an agent lost without warning", lambda: lose(pods_of("agent")[0]))
        # This shows that the count, which was zero so far, can see a repeat.
        expect(outcome.repeated_calls > 0, True, "the lost calls are made again")
        self.under_load("the busiest broker deleted", lambda: delete(busiest_broker()))
        victim = busiest_broker()
        self.under_load("the busiest broker lost without warning", lambda: lose(victim))
        address = kube.get("pod", victim["metadata"]["name"])["status"]["podIP"]
        expect(address == victim["status"]["podIP"], False, "the broker kept its address")

    def stop_every_broker(self) -> None:
        before = identities(kube.domain_pods())
        liveness = kube.domain_pods()[0]["spec"]["containers"][0]["livenessProbe"]
        run("kubectl", "scale", "statefulset/everturn-nats", "--replicas=0")
        wait_for("every pod to be unready", lambda: not any(map(kube.is_ready, kube.domain_pods())))
        # Long enough for a liveness probe that depended on the broker to have killed them.
        time.sleep(liveness["periodSeconds"] * (liveness["failureThreshold"] + 1))
        run("kubectl", "scale", "statefulset/everturn-nats", f"--replicas={len(BROKERS)}")
        wait_for("every pod to be ready", kube.is_settled)
        expect(identities(kube.domain_pods()), before, "the pods after the outage")
        report("with no broker, every pod was unready and none was restarted")

    def try_harmful_upgrades(self) -> None:
        for setting, cause in [(NEW_KEY, "EVERTURN_SECRET_KEY_PREVIOUS"), ("nats.replicas=1", "must stay 3")]:
            kube.expect_failure(partial(kube.deploy, UPGRADED, BROKERS_UPGRADED, setting), cause)
        report("upgrades that would lose the sealing key or the journal's copies are refused")

    def reinstall(self) -> None:
        run("helm", "uninstall", "everturn", "--wait")
        wait_for("the pods to go", kube.is_settled)
        old_key = self.credentials["EVERTURN_SECRET_KEY"]
        kube.deploy(NEW_KEY, f"credentials.values.EVERTURN_SECRET_KEY_PREVIOUS={old_key}")
        expect(kube.credentials()["EVERTURN_TOKEN"], self.api.token, "the token")
        # The Service is new, and DNS caches still hold the old one's address.
        self.api.url = f"http://{kube.get('service', 'everturn-gateway')['spec']['clusterIP']}:7420"
        report("uninstalled, and installed again with a new sealing key beside the old")

    def check(self) -> None:
        run("helm", "test", "everturn")
        expect(self.vendors.model_calls["Reply with one word."], 1, "the model calls of helm test")
        turns = self.load.expect_all_stored()
        expect(self.api.call("POST", "/v1/verify")["flaws"], [], "flaws in the journal")
        report(f"helm test passed; all {turns} turns are stored once and in order; verify found no flaw")


def busiest_broker() -> Any:
    return max(pods_of("nats"), key=lambda broker: kube.monitor(broker, "varz")["connections"])


def use_the_brokers_as_external_ones() -> None:
    settings = [
        "nats.enabled=false,externalNats.url=nats://everturn-nats:4222,journal.namespace=guest,journal.storageMiB=64",
        "credentials.existingSecret=everturn-credentials,image.tag=before,image.pullPolicy=Never,defaults.replicas=1",
    ]
    install = ["helm", "upgrade", "--install", "guest", kube.CHART, "--wait", f"--set={','.join(settings)}"]
    run(*install)
    run("helm", "test", "guest")
    run(*install, "--set=agent.env.EVERTURN_MODEL=anthropic/without-a-key")
    wait_for("the old pods to go", kube.is_settled)
    kube.expect_failure(partial(run, "helm", "test", "guest", "--logs"), "ANTHROPIC_API_KEY")
    report("a release with an external broker and an existing Secret passes helm test, and fails it with no model key")


def check_every_option_with_the_api_server() -> None:
    values = str(kube.HERE / "../../helm/tests/everything.yaml")
    manifests = run("helm", "template", "other", kube.CHART, "--values", values)
    built_in = run("yq", 'select(.apiVersion | test("keda.sh|coreos.com") | not)', stdin=manifests)
    run("kubectl", "create", "--dry-run=server", "--warnings-as-errors", "--filename", "-", stdin=built_in)
    report("the API server accepts the chart with every option")


def main() -> None:
    kube.prepare(sys.argv[1])
    check_every_option_with_the_api_server()
    scenario = Scenario()
    scenario.ask_for_a_refund()
    scenario.scale()
    scenario.upgrade()
    scenario.delete_pods()
    scenario.stop_every_broker()
    scenario.try_harmful_upgrades()
    scenario.reinstall()
    scenario.approve_the_refund()
    scenario.check()
    use_the_brokers_as_external_ones()


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError) as failure:
        print(run("kubectl", "get", "pods", "--output", "wide"))
        sys.exit(f"FAILED: {failure}\nThe logs are in {os.environ['STATE']}/log.")
