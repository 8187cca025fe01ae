"""Checks examples/refunds and examples/sms as their users would: a copy outside the workspace, with the SDK from a git URL.

The SDK is that of this repository's HEAD, and the fleet is `everturn dev` from the target folder, so commit and
run `cargo test --workspace` first.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, ClassVar

ROOT = Path(__file__).resolve().parent.parent
PLACEHOLDER = 'git = "https://git.example/everturn.git"'
TOKEN = "example-token"
ORDER = "app/orders/17"


def output(*command: str, cwd: Path = ROOT) -> str:
    return subprocess.run(command, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"{what}: expected {expected!r}, and found {found!r}")


def ballast(workspace: Any) -> str:
    """A crate that asks for every feature which the workspace does, so that cargo reuses what that has compiled."""
    wanted: dict[str, dict[str, Any]] = {}
    for dependency in (each for member in workspace["packages"] for each in member["dependencies"]):
        if dependency["source"]:
            table = "build-dependencies" if dependency["kind"] == "build" else "dependencies"
            blank = {"version": dependency["req"], "default-features": False, "features": []}
            entry = wanted.setdefault(f"{table}.{dependency['name']}", blank)
            entry["default-features"] |= dependency["uses_default_features"]
            entry["features"] = sorted({*entry["features"], *dependency["features"]})
    lines = ["[package]", 'name = "ballast"', 'edition = "2024"', "[lib]", 'path = "lib.rs"']
    lines += ["test = false", "doctest = false"]
    for table, entry in wanted.items():
        lines += [f"[{table}]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())]
    return "\n".join(lines)


def copy_example(copy: Path, workspace: Any) -> None:
    shutil.copytree(ROOT / "examples" / copy.name, copy, ignore=shutil.ignore_patterns("target"))
    for name in ["Cargo.lock", "rustfmt.toml"]:
        shutil.copy(ROOT / name, copy)
    (copy / "ballast").mkdir()
    (copy / "ballast/Cargo.toml").write_text(ballast(workspace))
    (copy / "ballast/lib.rs").touch()

    source = f'git = "{ROOT.as_uri()}", rev = "{output("git", "rev-parse", "HEAD")}"'
    manifest = (copy / "Cargo.toml").read_text().replace(PLACEHOLDER, source)
    manifest = manifest.replace("[workspace]\n", '[workspace]\nmembers = ["ballast"]\n')
    ours = (ROOT / "Cargo.toml").read_text()
    (copy / "Cargo.toml").write_text(manifest + ours[ours.index("[profile.") :])


@contextmanager
def built(copy: Path) -> Iterator[None]:
    """Builds and lints it. Each commit's SDK has files of its own, so those are deleted afterwards."""
    os.environ["RUSTC_WORKSPACE_WRAPPER"] = "clippy-driver"
    build = ["cargo", "test", "--workspace", "--no-run", "--message-format", "json"]
    done = subprocess.run(build, cwd=copy, check=False, text=True, stdout=subprocess.PIPE)
    messages = [json.loads(line) for line in done.stdout.splitlines()]
    artifacts = [message for message in messages if message["reason"] == "compiler-artifact"]
    third_party = [each for each in artifacts if each["package_id"].startswith(("registry+", "sparse+"))]
    try:
        remarks = [each["message"]["rendered"] for each in messages if each["reason"] == "compiler-message"]
        if remarks or done.returncode:
            sys.exit("".join(remarks) or "the example does not build")
        sdk = {each["package_id"].partition("?")[0] for each in artifacts if "everturn" in each["target"]["name"]}
        require("the SDK's source", sdk, {f"git+{ROOT.as_uri()}"})
        print(f"reused {sum(each['fresh'] for each in third_party)} of {len(third_party)} third-party artifacts")
        yield
    finally:
        for name in (name for each in artifacts if each not in third_party for name in each["filenames"]):
            Path(name).unlink(missing_ok=True)


class Bank(BaseHTTPRequestHandler):
    payments: ClassVar[list[Any]] = []

    def do_POST(self) -> None:
        self.payments.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"receipt-1")


@contextmanager
def running(log: Path, command: list[str], **settings: str) -> Iterator[None]:
    """With none of the caller's settings, so that no real model or broker is reached."""
    kept = {name: os.environ[name] for name in ["HOME", "PATH", "EVERTURN_NATS_SERVER"] if name in os.environ}
    with log.open("w") as file:
        process = subprocess.Popen(command, env=kept | settings, stdout=file, stderr=file)
    try:
        yield
    except BaseException:
        print(log.read_text(), file=sys.stderr)
        raise
    finally:
        process.terminate()
        process.wait()


def until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.1)


def call(url: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Authorization": f"Bearer {TOKEN}"})
    try:
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120))
    except urllib.error.HTTPError as problem:
        return json.load(problem)


def use(api: str) -> None:
    def append(event_type: str, cents: object) -> Any:
        return call(f"{api}/streams/{ORDER}", {"events": [{"type": event_type, "payload": {"cents": cents}}]})

    until("it to join", lambda: any(each["id"] == "shop.refunds" for each in call(f"{api}/processors")["items"]))
    require("a bad payload", append("shop/item-returned", "five").get("field"), "events[0].payload")
    require("a private event", append("shop/refund-requested", 500).get("code"), "not_public")
    require("a good event", append("shop/item-returned", 500).get("code"), None)
    until("the refund", lambda: call(f"{api}/state/refunds/{ORDER}").get("state") == {"receipts": ["receipt-1"]})
    require("the earlier state", call(f"{api}/state/refunds/{ORDER}?offset=1")["state"], {"receipts": []})
    require("the payments", Bank.payments, [{"cents": 500}])


def join_a_fleet(programs: Path, folder: Path) -> None:
    bank = HTTPServer(("127.0.0.1", 0), Bank)
    threading.Thread(target=bank.serve_forever, daemon=True).start()
    log, data = folder / "dev.log", folder / "data"
    dev = [str(programs / "everturn"), "dev", "--data-dir", str(data), "--listen", "127.0.0.1:0"]
    with running(log, dev, EVERTURN_TOKEN=TOKEN):
        until("`everturn dev`", lambda: "\n" in log.read_text().partition("is ready at ")[2])
        gateway = log.read_text().partition("is ready at ")[2].split()[0].rstrip(",")
        broker, bank_url = (data / "nats-url").read_text().strip(), f"http://127.0.0.1:{bank.server_port}"
        with running(folder / "refunds.log", [str(programs / "refunds")], EVERTURN_NATS_URL=broker, BANK_URL=bank_url):
            use(f"{gateway}/v1/projects/default")


@contextmanager
def tested(copy: Path, workspace: Any) -> Iterator[None]:
    copy_example(copy, workspace)
    with built(copy):
        subprocess.run(["cargo", "fmt", "--package", copy.name, "--check"], cwd=copy, check=True)
        subprocess.run(["cargo", "test", "--workspace"], cwd=copy, check=True)
        yield


def main() -> None:
    workspace = json.loads(output("cargo", "metadata", "--no-deps", "--format-version", "1"))
    programs = Path(workspace["target_directory"], "debug")
    os.environ["CARGO_TARGET_DIR"] = workspace["target_directory"]
    os.environ["PATH"] = os.pathsep.join([str(programs), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder, tested(Path(folder, "refunds"), workspace):
        join_a_fleet(programs, Path(folder))
        print("the example processor builds from git, passes its tests, and joins a fleet")
        # The SDK's files are still there, so the second example does not compile it again.
        with tested(Path(folder, "sms"), workspace):
            print("the example channel builds from git, and answers a signed webhook")


if __name__ == "__main__":
    main()
