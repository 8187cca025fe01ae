"""A real `everturn dev` for tests."""

import json
import os
import select
import shutil
import subprocess
import sysconfig
from pathlib import Path

from typing_extensions import Self

from .._errors import EverturnError

START_SECONDS = 120
STOP_SECONDS = 30
# These would point the server at the developer's own installation.
NOT_INHERITED = ("EVERTURN_URL", "EVERTURN_TOKEN", "EVERTURN_PROJECT", "EVERTURN_OPS_LISTEN")


class Dev:
    """Runs the program that `EVERTURN_BIN` names, or else the `everturn` on the PATH, on a free port."""

    def __init__(self, folder: Path, env: dict[str, str] | None = None) -> None:
        self.folder = folder
        self.url = ""
        self.token = ""
        """The root token."""
        inherited = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
        # With a data home of its own, it does not become the `dev` that the developer's commands find.
        self._env = inherited | {"XDG_DATA_HOME": str(folder)} | (env or {})
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Starts it. After `stop`, it comes back with the same address and data."""
        path = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
        program = shutil.which(os.environ.get("EVERTURN_BIN") or "everturn", path=path)
        if not program:
            raise EverturnError(
                "The program `everturn` was not found. Put it on the PATH, or set EVERTURN_BIN."
            )
        listen = self.url.removeprefix("http://") or "127.0.0.1:0"
        data, log = self.folder / "data", self.folder / "dev.log"
        with log.open("ab") as errors:
            command = [program, "dev", "--json", "--listen", listen, "--data-dir", str(data)]
            self._process = subprocess.Popen(command, env=self._env, stdout=subprocess.PIPE, stderr=errors)
        assert self._process.stdout
        welcome = b""
        while not welcome.rstrip().endswith(b"}"):
            readable, _, _ = select.select([self._process.stdout], [], [], START_SECONDS)
            if not readable or not (more := os.read(self._process.stdout.fileno(), 4096)):
                self.stop()
                raise EverturnError(f"`everturn dev` did not start:\n{log.read_text()}")
            welcome += more
        self.url = json.loads(welcome)["url"]
        self.token = (data / "token").read_text().strip()

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.communicate(timeout=STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
