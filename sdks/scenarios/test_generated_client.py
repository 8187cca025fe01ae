"""A client that is generated from the gateway's OpenAPI document works against that gateway."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import httpx
import pytest


def test_a_generated_client_sends_a_message_and_reads_the_turns_and_the_feed(
    root: httpx.Client, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "openapi.json").write_bytes(root.get("/v1/openapi.json").content)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = "--path openapi.json --config config.json --meta none --output-path generated --fail-on-warning"
    subprocess.run(
        [sys.executable, "-m", "openapi_python_client", "generate", *options.split()], cwd=tmp_path, check=True
    )
    groups = set(os.listdir(tmp_path / "generated/api"))
    assert {"agents", "approvals", "conversations", "turns"} <= groups and "default" not in groups

    monkeypatch.syspath_prepend(tmp_path)
    token = root.headers["Authorization"].removeprefix("Bearer ")
    client = import_module("generated").AuthenticatedClient(str(root.base_url), token=token)

    def call(operation: str, *path: str, **options: object) -> Any:
        return import_module(f"generated.api.{operation}").sync("default", *path, client=client, **options)

    with client:
        message = import_module("generated.models").NewMessage(text="Hello")
        turn = call("turns.send_message", "generated", body=message, wait=True)
        assert turn.status == "succeeded" and "Hello" in turn.text
        assert [listed.text for listed in call("turns.list_turns", "generated").items] == [turn.text]
        assert "generated" in [listed.id for listed in call("conversations.list_conversations").items]
        rows = call("streams.get_feed", "conversations/generated").items
        assert [row.text for row in rows if row.kind == "message"] == ["Hello"]
        assert {"events", "reply"} <= {row.kind for row in rows}
        assert call("turns.get_turn", "generated", "999").code == "turn_not_found"
