"""A model server on loopback that speaks both of OpenAI's formats, and follows the script in the user's message."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}


def script(*responses):
    """Returns a message that has the model give these responses, one after another.

    A text is said, a `call` or a list of them is made, and a dictionary may combine `say`, `calls`, `hold` and `fail`.
    """
    listed = [[each] if isinstance(each, tuple) else each for each in responses]
    named = [{"say": r} if isinstance(r, str) else {"calls": r} if isinstance(r, list) else r for r in listed]
    return json.dumps({"id": secrets.token_hex(8), "script": named})


def call(tool, **arguments):
    return (tool, arguments)


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def results(request):
    return [text_of(message) for message in request["messages"] if message["role"] == "tool"]


def as_messages(items):
    """Turns the Responses API's input into chat messages. Scripts for that API make one call at a time."""
    roles = {"function_call": "assistant", "function_call_output": "tool"}
    return [
        {
            "role": item.get("role") or roles[item["type"]],
            "content": item.get("content") or item.get("output"),
        }
        for item in items
    ]


def find_script(messages):
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "user" and (text := text_of(messages[index])).startswith('{"id"'):
            position = sum(message["role"] == "assistant" for message in messages[index:])
            return json.JSONDecoder().raw_decode(text)[0], position
    return {"id": "", "script": [{"say": "Hello."}]}, 0


class ScriptedModel(ThreadingHTTPServer):
    """The model `whole` ignores a request to stream, and the model `refusing` answers one with 400."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.release = threading.Event()
        self.seen = []

    def requests(self, message):
        """Returns the requests that were answered from this message's script."""
        return [request for id, _, request in self.seen if id == json.loads(message)["id"]]

    def handle_error(self, request, client_address):
        """Workers are killed in the middle of their requests, which is no error here."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "input" in request:
            request["messages"] = as_messages(request["input"])
        plan, position = find_script(request["messages"])
        attempt = sum(seen[:2] == (plan["id"], position) for seen in self.server.seen)
        self.server.seen.append((plan["id"], position, request))
        response = plan["script"][position]
        if attempt < len(failures := response.get("fail", [])):
            return self.send_json(failures[attempt], {"error": {"message": "The model is resting."}})
        if request.get("stream") and request["model"] == "refusing":
            return self.send_json(400, {"error": {"message": "This server cannot stream."}})
        # A real model makes up new ids each time that it is asked.
        calls = [
            {
                "index": index,
                "id": f"call_{secrets.token_hex(6)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(response.get("calls", []))
        ]
        if "input" in request:
            return self.send_responses(request, response.get("say"), calls)
        head = {"id": f"chatcmpl-{secrets.token_hex(6)}", "created": 1, "model": request["model"]}
        end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        if request.get("stream") and request["model"] != "whole":
            return self.send_stream(request, response, calls, head, end)
        message = {
            "role": "assistant",
            "content": response.get("say"),
            **({"tool_calls": calls} if calls else {}),
        }
        choices = [{**end, "message": message}]
        self.send_json(200, {**head, "object": "chat.completion", "choices": choices, "usage": USAGE})

    def send_stream(self, request, response, calls, head, end):
        def send(choices, **more):
            chunk = {**head, "object": "chat.completion.chunk", "choices": choices, **more}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        self.begin_stream()
        text = response.get("say", "")
        send([{"index": 0, "delta": {"role": "assistant", "content": text[:3]}}])
        if response.get("hold"):
            self.server.release.wait(60)
        send([{"index": 0, "delta": {"content": text[3:], **({"tool_calls": calls} if calls else {})}}])
        send([{**end, "delta": {}}])
        if request.get("stream_options", {}).get("include_usage"):
            send([], usage=USAGE)
        self.wfile.write(b"data: [DONE]\n\n")

    def send_responses(self, request, text, calls):
        if calls:
            item = {"type": "function_call", "id": "fc_1", "call_id": calls[0]["id"], **calls[0]["function"]}
            empty, delta = {"arguments": ""}, ("function_call_arguments", item["arguments"])
        else:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
            empty, delta = {"content": []}, ("output_text", text)
        item |= {"id": f"{item['id']}{secrets.token_hex(6)}", "status": "completed"}
        head = {
            "id": f"resp_{secrets.token_hex(6)}",
            "object": "response",
            "created_at": 1,
            "model": request["model"],
        }
        details = {
            "input_tokens_details": {"cached_tokens": 4},
            "output_tokens_details": {"reasoning_tokens": 2},
        }
        usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18, **details}
        whole = {**head, "status": "completed", "output": [item], "usage": usage}
        if not request.get("stream"):
            return self.send_json(200, whole)
        self.begin_stream()
        events = [
            ("created", {"response": {**head, "status": "in_progress", "output": []}}),
            ("output_item.added", {"item": item | empty}),
            (
                f"{delta[0]}.delta",
                {"delta": delta[1], "item_id": item["id"], "content_index": 0, "logprobs": []},
            ),
            ("output_item.done", {"item": item}),
            ("completed", {"response": whole}),
        ]
        for number, (kind, fields) in enumerate(events):
            event = {"type": f"response.{kind}", "sequence_number": number, "output_index": 0, **fields}
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def begin_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()

    def send_json(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
