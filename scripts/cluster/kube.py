"""The cluster's pods, Jobs, volumes and images."""

import base64
import json
import os
import tempfile
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from checks import Failure, run, wait_for

BROKERS = 3
CTR = ["ctr", "--namespace", "k8s.io"]


def get(*what: str) -> Any:
    return json.loads(run("kubectl", "get", *what, "--output", "json"))


def pods(selector: str) -> list[Any]:
    """Leaves out the pods of Jobs and of `helm test`, which run once."""
    return [
        pod
        for pod in get("pods", "--selector", selector)["items"]
        if pod["spec"]["restartPolicy"] == "Always" and "job-name" not in pod["metadata"]["labels"]
    ]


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
    running = pods("")
    return len(running) == wanted and all(map(is_ready, running))


def jobs_of(component: str) -> list[Any]:
    return list(get("jobs", "--selector", f"app.kubernetes.io/component={component}")["items"])


def wait_for_job(name: str) -> None:
    def is_complete() -> bool:
        conditions = get("job", name)["status"].get("conditions", [])
        reached = {each["type"] for each in conditions if each["status"] == "True"}
        if "Failed" in reached:
            raise Failure(f"the Job {name} failed:\n{run('kubectl', 'logs', f'job/{name}', '--all-containers')}")
        return "Complete" in reached

    wait_for(f"the Job {name}", is_complete)


def secret(name: str) -> dict[str, str]:
    return {key: base64.b64decode(value).decode() for key, value in get("secret", name)["data"].items()}


def credentials(name: str) -> dict[str, str]:
    """Leaves out the note on the journal, which comes later than the credentials."""
    return {key: value for key, value in secret(name).items() if key != "EVERTURN_JOURNAL_EXISTS_IN"}


def create_secret(name: str, values: dict[str, str]) -> None:
    apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})


def apply(manifest: Any) -> None:
    run("kubectl", "apply", "--filename", "-", stdin=json.dumps(manifest))


def enforce_pod_security(level: str) -> None:
    run("kubectl", "label", "--overwrite", "namespace", "default", f"pod-security.kubernetes.io/enforce={level}")


def import_images(folder: Path) -> None:
    """Each image that is tagged `before` is also tagged `after`, so that there is something to upgrade to."""
    for archive in folder.glob("*.tar"):
        run(*CTR, "images", "import", str(archive))
    for image in run(*CTR, "images", "list", "--quiet").split():
        if image.endswith(":before"):
            run(*CTR, "images", "tag", "--force", image, image.replace(":before", ":after"))


def provide_volumes(count: int) -> None:
    """Stands in for a storage class."""
    for _ in range(count):
        folder = Path(tempfile.mkdtemp(prefix="volume-", dir=os.environ["STATE"]))
        os.chown(folder, 65532, 65532)
        spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(folder)}}
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"generateName": "volume-"}, "spec": spec}
        run("kubectl", "create", "--filename", "-", stdin=json.dumps(volume))


def lose(pod: Any) -> None:
    """As when its machine loses power: no signal is handled, and no connection is closed."""
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    tasks = dict(line.split()[:2] for line in run(*CTR, "tasks", "list").splitlines())
    run("nsenter", "--target", tasks[container], "--net", "ip", "link", "set", "eth0", "down")
    run(*CTR, "tasks", "kill", "--signal", "KILL", container)
    run("kubectl", "delete", "pod", pod["metadata"]["name"], "--grace-period=0", "--force")


def read_page(pod: Any, port: int, path: str) -> str:
    with urlopen(f"http://{pod['status']['podIP']}:{port}/{path}", timeout=60) as response:
        return str(response.read().decode())


def monitor(broker: Any, path: str) -> Any:
    return json.loads(read_page(broker, 8222, path))
