#!/usr/bin/env python3
"""Builds the Python SDK's wheel, and the wheel `everturn-bin`, which holds a built `everturn` and a `nats-server`."""

import argparse
import base64
import hashlib
import os
import platform
import re
import runpy
import shutil
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SDK = ROOT / "sdks/python"
# This is the oldest glibc for which pip knows a tag on both architectures.
OLDEST_GLIBC = 17

METADATA = """\
Metadata-Version: 2.4
Name: everturn-bin
Version: {version}
Summary: The program `everturn` and its broker, which `pip install "everturn[dev]"` installs
License-Expression: (MIT OR Apache-2.0) AND Apache-2.0
License-File: LICENSE-APACHE
License-File: LICENSE-MIT

This wheel also holds nats-server, which the NATS Authors publish under the Apache License 2.0.
"""


def version_of(program: Path) -> str:
    """Returns the version that the program, the SDK and the SDK's extra `dev` must agree on."""
    version = str(runpy.run_path(str(SDK / "src/everturn/_version.py"))["__version__"])
    said = subprocess.run([program, "--version"], check=True, capture_output=True, text=True).stdout
    if version not in said.split():
        sys.exit(f"The SDK has the version {version}, but the program says: {said.strip()}")
    if f'"everturn-bin=={version}"' not in (SDK / "pyproject.toml").read_text():
        sys.exit(f"The extra `dev` in sdks/python/pyproject.toml must name everturn-bin=={version}.")
    return version


def platform_tag(programs: list[bytes]) -> str:
    """Names this architecture and the newest glibc that the programs need, so that pip refuses an older system."""
    minors = [int(minor) for program in programs for minor in re.findall(rb"\0GLIBC_2\.(\d+)", program)]
    return f"manylinux_2_{max([OLDEST_GLIBC, *minors])}_{platform.machine()}"


def write_wheel(programs: dict[str, bytes], version: str, out: Path) -> None:
    name, tag = f"everturn_bin-{version}", f"py3-none-{platform_tag(list(programs.values()))}"
    info = f"{name}.dist-info"
    files = {f"{name}.data/scripts/{program}": data for program, data in programs.items()}
    files |= {f"{info}/licenses/{path.name}": path.read_bytes() for path in sorted(ROOT.glob("LICENSE-*"))}
    files[f"{info}/METADATA"] = METADATA.format(version=version).encode()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: everturn\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    record = [f"{path},sha256={digest(data)},{len(data)}\n" for path, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(out / f"{name}-{tag}.whl", "w") as wheel:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (stat.S_IFREG | (0o644 if path.startswith(info) else 0o755)) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the program `everturn`, built for this machine")
    parser.add_argument("out", type=Path, help="the folder that gets both wheels")
    parser.add_argument("--nats-server", help="the default is EVERTURN_NATS_SERVER, or the one that `dev` has fetched")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("The program's wheel can be built only on Linux.")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "everturn"
    wanted = arguments.nats_server or os.environ.get("EVERTURN_NATS_SERVER") or "nats-server"
    broker = shutil.which(wanted, path=os.pathsep.join([str(cache), *os.get_exec_path(), "/usr/sbin"]))
    if not broker:
        sys.exit(f"There is no program {wanted}. Run `everturn dev` once to fetch it, or give --nats-server.")
    if not arguments.program.is_file():
        sys.exit(f"There is no program at {arguments.program}.")

    version = version_of(arguments.program.absolute())
    arguments.out.mkdir(parents=True, exist_ok=True)
    programs = {"everturn": arguments.program.read_bytes(), "nats-server": Path(broker).read_bytes()}
    write_wheel(programs, version, arguments.out)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--wheel-dir", str(arguments.out), str(SDK)], check=True)
    print(*sorted(arguments.out.glob(f"everturn*-{version}-*.whl")), sep="\n")


if __name__ == "__main__":
    main()
