"""Starts Everturn, the worker and the site on this machine, and stops them on Ctrl-C."""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import everturn
import httpx

HERE = Path(__file__).resolve().parent
START_SECONDS = 120
STOP_SECONDS = 20
POLL_SECONDS = 0.1
# These could point the example at an installation that you use for something else.
NOT_INHERITED = ("EVERTURN_URL", "EVERTURN_TOKEN", "EVERTURN_PROJECT", "EVERTURN_DATA_DIR")


class Programs(ExitStack):
    """Runs programs, and stops them in reverse order when its `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: list[str], env: dict[str, str], **options: Any) -> subprocess.Popen[bytes]:
        # In a session of its own it misses the terminal's Ctrl-C, so Everturn outlasts the worker's last calls.
        process = subprocess.Popen(command, env=os.environ | env, start_new_session=True, **options)
        self.running[name] = process
        self.callback(stop, process)
        return process

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                sys.exit(f"{name} has stopped, with the status {process.returncode}.")

    def wait_for(self, what: str, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(everturn.NotFound, httpx.TransportError):
                if is_ready():
                    return
            time.sleep(POLL_SECONDS)
        sys.exit(f"{what} was not ready after {START_SECONDS} seconds.")


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
    finally:
        process.kill()
        process.wait()


def free_port(wanted: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        sys.exit(f"The site cannot use the port {wanted}: {error}. Choose another with --port.")


def serve(programs: Programs, program: str, port: int, data: Path) -> None:
    site = f"http://127.0.0.1:{port}"
    folder = data / "everturn"
    dev = [program, "dev", "--json", "--listen", "127.0.0.1:0", "--data-dir", str(folder), "--cors-origins", site]
    output = programs.start("Everturn", dev, {}, stdout=subprocess.PIPE).stdout
    if not output or not (line := output.readline()):
        sys.exit("Everturn did not start.")
    welcome = json.loads(line)
    root = programs.enter_context(everturn.Client(welcome["url"], (folder / "token").read_text()))

    def command(*arguments: str) -> None:
        given = [program, *arguments, "--data-dir", str(folder)]
        if subprocess.run(given, cwd=HERE, stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit(f"`everturn {' '.join(arguments)}` failed.")

    # Each program gets the narrowest token that it can work with.
    shared = {"EVERTURN_URL": root.url, "SHOP_URL": site, "SHOP_DATABASE": str(data / "shop.db")}
    work = {"EVERTURN_TOKEN": root.issue_token("work", name="shop-worker")["token"]}
    operate = {"EVERTURN_TOKEN": root.issue_token("operate", name="shop-site")["token"]}
    programs.start("The worker", [sys.executable, "worker.py"], shared | work, cwd=HERE)
    programs.start("The site", [sys.executable, "web.py", str(port)], shared | operate, cwd=HERE)

    command("files", "put", ".", "handbook", "--folder", "handbook")
    # The agents name the worker's tools, so those are declared first.
    programs.wait_for("The worker", lambda: root.get("tools", "refund"))
    command("apply", "everturn.toml")
    programs.wait_for("The site", lambda: httpx.get(site, trust_env=False).is_success)

    print(f"\nThe shop:    {site}\nThe console: {welcome['console']}\nThe model:   {welcome['model']}")
    print("\nPress Ctrl-C to stop.", flush=True)
    while True:
        programs.check()
        time.sleep(POLL_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="the site's port, or 0 for any (default: 8000)")
    parser.add_argument("--data", type=Path, default=HERE / ".data", help="the folder for all data (default: .data)")
    options = parser.parse_args()
    program = shutil.which(os.environ.get("EVERTURN_BIN") or "everturn")
    if not program:
        sys.exit("`everturn` was not found. Run `cargo install --locked --path services/cli`, or set EVERTURN_BIN.")
    for name in NOT_INHERITED:
        os.environ.pop(name, None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Programs() as programs:
        serve(programs, os.path.abspath(program), free_port(options.port), options.data.resolve())


if __name__ == "__main__":
    main()
