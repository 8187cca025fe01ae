"""An OAuth token endpoint for check.sh. Dovecot's static passdb takes the password as an access token.

Usage: MAIL_PASSWORD=... token_server.py PORT
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

EXPECTED = {"grant_type": ["refresh_token"], "refresh_token": ["refresh"], "client_id": ["check"]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        is_valid = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()) == EXPECTED
        granted = {"access_token": os.environ["MAIL_PASSWORD"], "expires_in": 3600}
        self.send_response(200 if is_valid else 400)
        self.end_headers()
        self.wfile.write(json.dumps(granted if is_valid else {"error": "invalid_grant"}).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
