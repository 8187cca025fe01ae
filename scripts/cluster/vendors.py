"""A model and a bank that count what they are asked."""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

PORT = 8080
MODEL_KEY = "the-models-key"
BANK_KEY = "the-banks-key"
REFUND_REQUEST = "Refund order 7."
RECEIPT = "receipt-7"
# Long enough that every pod is stopped in the middle of some call.
ANSWER_SECONDS = 3


def answer_to(text: str) -> str:
    return f"You said: {text}"


class Vendors(ThreadingHTTPServer):
    def __init__(self, address: str) -> None:
        super().__init__((address, PORT), Handler)
        self.url = f"http://{address}:{PORT}"
        self.lock = threading.Lock()
        self.model_calls: Counter[str] = Counter()
        self.refunds: list[Any] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Vendors

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = (self.path, self.headers["Authorization"])
        try:
            if request == ("/v1/chat/completions", f"Bearer {MODEL_KEY}"):
                self.complete(body)
            elif request == ("/refund", f"Bearer {BANK_KEY}"):
                self.refund(body)
            else:
                self.send_error(401)
        except ConnectionError:
            pass  # The caller was killed.

    def refund(self, arguments: Any) -> None:
        self.server.refunds.append(arguments)
        self.begin("text/plain")
        self.wfile.write(RECEIPT.encode())

    def complete(self, request: Any) -> None:
        text = request["messages"][-1]["content"]
        with self.server.lock:
            self.server.model_calls[text] += 1
        self.begin("text/event-stream")
        if text == REFUND_REQUEST and request.get("tools"):
            function = {"name": "refund", "arguments": '{"order": 7}'}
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
