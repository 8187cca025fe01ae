"""A shop with one order, for the example of HTTP tools. Usage: shop.py [PORT]"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

TOTALS = {"A-17": 4200}
# By idempotency key, so that a request that comes again pays nothing more.
refunds: dict[str, tuple[str, int]] = {}


def refunded(order: str) -> int:
    return sum(cents for refunded_order, cents in refunds.values() if refunded_order == order)


class Shop(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        arguments = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        order, key = arguments["order"], self.headers["Idempotency-Key"]
        if self.headers["Authorization"] != f"Bearer {os.environ['SHOP_KEY']}":
            return self.answer(401, {"error": "wrong key"})
        if order not in TOTALS:
            return self.answer(404, {"error": "no such order"})
        if self.path == "/refunds" and key not in refunds:
            if refunded(order) + arguments["cents"] > TOTALS[order]:
                return self.answer(409, {"error": "that is more than was paid"})
            refunds[key] = (order, arguments["cents"])
        return self.answer(200, {"total": TOTALS[order], "refunded": refunded(order)})

    def answer(self, status: int, body: object) -> None:
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 7500), Shop)
    print(f"The shop is at 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
