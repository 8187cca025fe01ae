"""A model and a bank that count what they are asked."""

import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

PORT = 8080
MODEL_KEY = "the-models-key"
BANK_KEY = "the-banks-key"
RECEIPT = "receipt-7"
# Long enough that every pod is stopped in the middle of some call.
ANSWER_SECONDS = 2
# The agent ends each user's message with its time.
SENT_AT = re.compile(r"\n\n\[Sent [^\]]+ UTC\]\Z")
TOOL_REQUEST = re.compile(r"Call (\w+) with (.+)")


def request_for(tool: str, **arguments: object) -> str:
    """Returns the message that makes the model call this tool."""
    return f"Call {tool} with {json.dumps(arguments)}"


def answer_to(text: str) -> str:
    return f"You said: {text}"


class Vendors(ThreadingHTTPServer):
    def __init__(self, address: str) -> None:
        super().__init__((address, PORT), Handler)
        self.url = f"http://{address}:{PORT}"
        self.lock = threading.Lock()
        self.model_calls: Counter[str] = Counter()
        self.refunds: list[Any] = []
        self.secrets_seen: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Vendors

    def do_GET(self) -> None:
        """`everturn doctor` tries the model's key by asking for the list of models."""
        if self.path.startswith("/v1/models") and self.headers["Authorization"] == f"Bearer {MODEL_KEY}":
            self.begin("application/json")
            self.wfile.write(json.dumps({"object": "list", "data": [{"id": "mock", "object": "model"}]}).encode())
        else:
            self.send_error(401)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = (self.path, self.headers["Authorization"])
        try:
            if request == ("/v1/chat/completions", f"Bearer {MODEL_KEY}"):
                self.complete(body)
            elif request == ("/refund", f"Bearer {BANK_KEY}"):
                self.refund(body)
            elif self.path == "/secrets":
                self.server.secrets_seen += self.headers["Secrets"].split()
                self.begin("text/plain")
            else:
                self.send_error(401)
        except ConnectionError:
            pass  # The caller was killed.

    def refund(self, arguments: Any) -> None:
        self.server.refunds.append(arguments)
        self.begin("text/plain")
        self.wfile.write(RECEIPT.encode())

    def complete(self, request: Any) -> None:
        text = SENT_AT.sub("", request["messages"][-1]["content"])
        with self.server.lock:
            self.server.model_calls[text] += 1
        self.begin("text/event-stream")
        if (wanted := TOOL_REQUEST.fullmatch(text)) and request.get("tools"):
            function = {"name": wanted[1], "arguments": wanted[2]}
            self.chunk({"tool_calls": [{"index": 0, "id": "call_7", "type": "function", "function": function}]})
            self.chunk({}, "tool_calls")
        else:
            answer = answer_to(text)
            for letter in answer:
                self.chunk({"content": letter})
                time.sleep(ANSWER_SECONDS / len(answer))
            self.chunk({}, "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def begin(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> None:
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
