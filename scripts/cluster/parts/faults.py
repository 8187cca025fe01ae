"""Takes pods away."""

import time
from typing import Any

import kube
from checks import expect, report, run, wait_for
from installation import Installation
from kube import identities, pods_of


def busiest_broker() -> Any:
    return max(pods_of("nats"), key=lambda broker: kube.monitor(broker, "varz")["connections"])


def delete(pod: Any) -> None:
    run("kubectl", "delete", "pod", pod["metadata"]["name"])
    wait_for("a new pod", kube.is_settled)


def lose(pod: Any) -> None:
    began = time.monotonic()
    kube.lose(pod)
    wait_for("a new pod", kube.is_settled)
    report(f"its successor was ready after {time.monotonic() - began:.0f} s")


def delete_pods(site: Installation) -> None:
    site.unnoticed("an agent deleted", lambda: delete(pods_of("agent")[0]))
    outcome = site.under_load("an agent lost without warning", lambda: lose(pods_of("agent")[0]))
    # This shows that the count, which was zero so far, can see a repeat.
    expect(outcome.repeated_calls > 0, True, "the lost calls are made again")
    site.under_load("the busiest broker deleted", lambda: delete(busiest_broker()))
    victim = busiest_broker()
    site.under_load("the busiest broker lost without warning", lambda: lose(victim))
    address = kube.get("pod", victim["metadata"]["name"])["status"]["podIP"]
    expect(address == victim["status"]["podIP"], False, "the broker kept its address")


def stop_every_broker(_: Installation) -> None:
    before = identities(kube.domain_pods())
    liveness = kube.domain_pods()[0]["spec"]["containers"][0]["livenessProbe"]
    run("kubectl", "scale", "statefulset/everturn-nats", "--replicas=0")
    wait_for("the brokers to go", lambda: not pods_of("nats"))
    # By then, a liveness probe that depended on the broker would have killed them.
    end = time.monotonic() + liveness["periodSeconds"] * (liveness["failureThreshold"] + 1)
    wait_for("every pod to be unready", lambda: not any(map(kube.is_ready, kube.domain_pods())))
    time.sleep(max(0, end - time.monotonic()))
    run("kubectl", "scale", "statefulset/everturn-nats", f"--replicas={kube.BROKERS}")
    wait_for("every pod to be ready", kube.is_settled)
    expect(identities(kube.domain_pods()), before, "the pods after the outage")
    report("with no broker, every pod was unready and none was restarted")
