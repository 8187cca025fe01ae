"""Finding the gateway, in the same way as the `everturn` command does."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from ._errors import EverturnError

DEFAULT_URL = "http://127.0.0.1:7420"


@dataclass(frozen=True)
class Settings:
    url: str
    token: str = field(repr=False)
    project: str

    @classmethod
    def find(cls, url: str | None = None, token: str | None = None, project: str | None = None) -> "Settings":
        url = find_url(url)
        token = token or os.environ.get("EVERTURN_TOKEN")
        # The token of `everturn dev` is sent to that gateway only.
        if not token and (dev := _running_dev()) and dev[0] == url.replace("//localhost:", "//127.0.0.1:", 1):
            token = dev[1]
        if not token:
            raise EverturnError(
                f"There is no token for {url}. Start `everturn dev`, or set EVERTURN_URL and EVERTURN_TOKEN."
            )
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise EverturnError("EVERTURN_TOKEN has characters that no token has.")
        return cls(url, token, find_project(project))

    @property
    def project_path(self) -> str:
        return f"/v1/projects/{segment(self.project)}"


def find_project(project: str | None) -> str:
    return project or os.environ.get("EVERTURN_PROJECT") or "default"


def find_url(url: str | None) -> str:
    url = url or os.environ.get("EVERTURN_URL")
    if not url and (dev := _running_dev()):
        url = dev[0]
    if not url and (folder := os.environ.get("EVERTURN_DATA_DIR")):
        raise EverturnError(f"No `everturn dev` is running on {folder}.")
    url = (url or DEFAULT_URL).rstrip("/")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise EverturnError("EVERTURN_URL must begin with http:// or https://, and name a host.")
    return url


def is_local(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


def segment(text: str | int) -> str:
    """Encodes a text as one segment of a URL's path."""
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} cannot be part of a URL, so it cannot be used as an id.")
    return quote(str(text), safe="")


def _running_dev() -> tuple[str, str] | None:
    if given := os.environ.get("EVERTURN_DATA_DIR"):
        folders = [given]
    else:
        data = (
            "~/Library/Application Support" if sys.platform == "darwin" else os.environ.get("XDG_DATA_HOME")
        )
        home = Path(os.path.expanduser(data or "~/.local/share"), "everturn")
        folders = [_read(home / "last-dev"), str(home / "dev")]
    for folder in filter(None, folders):
        url, token = _read(Path(folder, "url")), _read(Path(folder, "token"))
        if url and token:
            return url.rstrip("/"), token
    return None


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
