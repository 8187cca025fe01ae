"""A proxy on loopback between a worker and the gateway, which can change requests and lose answers."""

import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from harness import World


def proxy(
    world: World,
    change: Callable[[bytes], bytes] = lambda request: request,
    loses: Callable[[str, bytes, httpx.Response], bool] = lambda path, request, answer: False,
) -> str:
    """Returns the proxy's URL. `loses` is asked after the gateway has carried a request out."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = change(self.rfile.read(int(self.headers["Content-Length"])))
            headers = {name: self.headers[name] for name in ["Authorization", "Content-Type"]}
            # A claim can outlive its worker, and the gateway too.
            with suppress(httpx.TransportError, ConnectionError):
                answer = world.root.post(self.path, content=request, headers=headers)
                if not loses(self.path, request, answer):
                    self.send_response(answer.status_code)
                    self.send_header("Content-Length", str(len(answer.content)))
                    self.end_headers()
                    self.wfile.write(answer.content)

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = world.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    world.cleanup.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"
