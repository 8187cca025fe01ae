"""The release, as an operator handles it."""

import base64
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.request import urlopen

HERE = Path(__file__).parent
CHART = str(HERE / "../../helm/everturn")
BROKERS = [f"everturn-nats-{index}" for index in range(3)]
CTR = ["ctr", "--namespace", "k8s.io"]
PATIENCE_SECONDS = 300


class Failure(Exception):
    pass


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise Failure(f"{what}: expected {expected!r}, got {actual!r}")


def expect_failure(action: Callable[[], object], cause: str) -> None:
    try:
        action()
    except Failure as failure:
        # The first line is the command.
        if cause not in str(failure).partition("\n")[2]:
            raise
    else:
        raise Failure(f"expected a failure that says {cause}")


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"timed out waiting for {what}")
        time.sleep(1)


def run(*command: str, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failure(f"{' '.join(command)}:\n{done.stdout}{done.stderr}")
    return done.stdout


def get(*what: str) -> Any:
    return json.loads(run("kubectl", "get", *what, "--output", "json"))


def pods(selector: str) -> list[Any]:
    return list(get("pods", "--selector", selector)["items"])


def pods_of(component: str) -> list[Any]:
    return pods(f"app.kubernetes.io/component={component}")


def domain_pods() -> list[Any]:
    return pods("everturn/role=domain")


def is_ready(pod: Any) -> bool:
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def identities(some: list[Any]) -> set[tuple[str, int]]:
    """Changes when any of the pods is replaced or restarted."""
    return {(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]) for pod in some}


def is_settled() -> bool:
    wanted = sum(each["spec"]["replicas"] for each in get("deployments,statefulsets")["items"])
    running = pods("app.kubernetes.io/component notin (test-fleet,test-turn)")
    return len(running) == wanted and all(map(is_ready, running))


def credentials() -> dict[str, str]:
    data = get("secret", "everturn-credentials")["data"]
    return {name: base64.b64decode(value).decode() for name, value in data.items()}


def prepare(images: str) -> None:
    run(*CTR, "images", "import", images)
    for image in run(*CTR, "images", "list", "--quiet").split():
        if image.endswith(":before"):
            run(*CTR, "images", "tag", image, image.replace(":before", ":after"))
    run("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    for broker in BROKERS:
        folder = Path(os.environ["STATE"], broker)
        folder.mkdir()
        os.chown(folder, 65532, 65532)
        spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(folder)}}
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": broker}, "spec": spec}
        run("kubectl", "create", "--filename", "-", stdin=json.dumps(volume))


def deploy(*settings: str) -> None:
    values = ["--values", str(HERE / "values.yaml"), *(f"--set={setting}" for setting in settings)]
    run("helm", "upgrade", "--install", "everturn", CHART, *values, "--wait", f"--timeout={PATIENCE_SECONDS}s")
    wait_for("the old pods to go", is_settled)


def lose(pod: Any) -> None:
    """As when its machine loses power: no signal is handled, and no connection is closed."""
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    tasks = dict(line.split()[:2] for line in run(*CTR, "tasks", "list").splitlines())
    run("nsenter", "--target", tasks[container], "--net", "ip", "link", "set", "eth0", "down")
    run(*CTR, "tasks", "kill", "--signal", "KILL", container)
    run("kubectl", "delete", "pod", pod["metadata"]["name"], "--grace-period=0", "--force")


def monitor(broker: Any, path: str) -> Any:
    with urlopen(f"http://{broker['status']['podIP']}:8222/{path}", timeout=10) as response:
        return json.load(response)
