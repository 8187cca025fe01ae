"""A fake OpenAI model and fake tools, which record what they are sent.

Every message of the check begins with a tag such as `#hello`. The model answers `re #hello`, or calls the tool NAME if
the message is `#tag call NAME`. A request that ends in any other way asks for a summary.
"""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SECRET = "the-secret-of-the-shop"
MARK = re.compile(r"#[a-z0-9-]+|SUMMARY-\d+")


@dataclass(frozen=True)
class ToolRequest:
    tool: str
    authorization: str
    callback: str


class Fakes(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tool_requests: list[ToolRequest] = []
        self.model_requests: list[tuple[str, list[Any]]] = []
        self.summaries = 0
        self.refuses_the_key = False
        # Until this is set, the tool `slow` and the model's reply to `#thinking` stay in flight.
        self.released = threading.Event()

    def calls(self, tool: str) -> list[ToolRequest]:
        return [each for each in self.tool_requests if each.tool == tool]

    def histories(self, tag: str) -> list[list[tuple[str, str]]]:
        """Returns what the model was shown each time that it answered `tag`: every tag and summary, with its role."""
        return [
            [(message["role"], mark) for message in messages for mark in MARK.findall(text_of(message))]
            for answered, messages in self.model_requests
            if answered == tag
        ]


def text_of(message: Any) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


class Handler(BaseHTTPRequestHandler):
    server: Fakes

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # The check kills callers while they wait for an answer.
        with suppress(ConnectionError):
            if self.server.refuses_the_key:
                self.answer(401, "application/json", json.dumps({"error": {"code": "invalid_api_key"}}))
            elif self.path == "/v1/chat/completions":
                self.model(body["messages"])
            else:
                self.tool(self.path.removeprefix("/tools/"))

    def tool(self, name: str) -> None:
        request = ToolRequest(name, self.headers.get("Authorization", ""), self.headers.get("Everturn-Callback", ""))
        self.server.tool_requests.append(request)
        if name == "slow":
            self.server.released.wait()
        self.answer(202 if name == "job" else 200, "text/plain", f"result of {name}")

    def model(self, messages: list[Any]) -> None:
        delta = self.reply(messages)
        finish = "tool_calls" if "tool_calls" in delta else "stop"
        choices = [{"index": 0, "delta": delta}, {"index": 0, "delta": {}, "finish_reason": finish}]
        chunks = [json.dumps({"id": "reply", "model": "fake", "choices": [choice]}) for choice in choices]
        self.answer(200, "text/event-stream", "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]))

    def reply(self, messages: list[Any]) -> dict[str, Any]:
        last = text_of(messages[-1])
        if messages[-1]["role"] == "tool":
            return {"content": f"the tool said: {last}"}
        asked = re.match(r"(#[a-z0-9-]+)(?: call (\w+))?", last)
        if not asked:
            self.server.summaries += 1
            return {"content": f"SUMMARY-{self.server.summaries}"}
        tag, tool = asked.groups()
        self.server.model_requests.append((tag, messages))
        if tag == "#thinking":
            self.server.released.wait()
        if tool:
            function = {"name": tool, "arguments": "{}"}
            return {"tool_calls": [{"index": 0, "id": f"call_{tag[1:]}", "type": "function", "function": function}]}
        return {"content": f"re {tag}"}

    def answer(self, status: int, media_type: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests out of the check's output."""
