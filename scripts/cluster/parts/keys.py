"""Rotates the sealing key while callers talk and secrets are saved."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from checks import expect, report, wait_for
from installation import Installation
from vendors import request_for

MOST_SECRETS = 400
SECRETS_PER_CALL = 100


def keys(site: Installation) -> Any:
    return json.loads(site.command("keys", "--json"))


def change_the_key(site: Installation) -> None:
    def is_over() -> bool:
        now = keys(site)
        return not now["is_rotating"] and len(now["keys"]) == 1 and now["keys"][0]["id"] != old["id"]

    [old] = keys(site)["keys"]
    site.deploy({"credentials": {"sealingKeys": {"current": 2, "previous": 1}}})
    wait_for("every value to be sealed with the new key", is_over)
    site.deploy({"credentials": {"sealingKeys": {"current": 2, "previous": 0}}})


def save_secrets(site: Installation, stop: threading.Event) -> list[str]:
    names: list[str] = []
    while len(names) < MOST_SECRETS and not stop.wait(0.5):
        name = f"s{len(names)}"
        site.api.call("PUT", f"/secrets/{name}", {"value": f"value-of-{name}", "origins": [site.vendors.url]})
        names.append(name)
    return names


def use_secrets(site: Installation, names: list[str]) -> None:
    tool = {
        "kind": "http",
        "url": f"{site.vendors.url}/secrets",
        "headers": {"Secrets": " ".join("{{secret:" + name + "}}" for name in names)},
        "description": "Sends secrets.",
        "parameters": {"type": "object"},
    }
    site.api.call("PUT", "/tools/show", tool)
    site.api.call("PUT", "/agents/keyring", {"tools": ["show"]})
    site.api.say(f"keyring-{names[0]}", request_for("show"), agent="keyring")


def rotate(site: Installation) -> None:
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(save_secrets, site, stop)
        try:
            site.unnoticed("rotation of the sealing key", lambda: change_the_key(site))
        finally:
            stop.set()
    names = saving.result()
    for start in range(0, len(names), SECRETS_PER_CALL):
        use_secrets(site, names[start : start + SECRETS_PER_CALL])
    expect(site.vendors.secrets_seen, [f"value-of-{name}" for name in names], "the secrets that a tool sent")
    expect(keys(site)["unreadable"], 0, "unreadable values")
    report(f"with the old key gone, a tool sends all {len(names)} secrets that were saved during the rotation")
