"""The demo's app: an ordinary HTTP server with some ordinary bugs. It knows nothing of brokers.

It prints one line for each call, which is how the demo knows what it did.
"""

import json
import os
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FIXED = os.environ.get("RELEASE") == "2"


class Orders(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        attempt = int(self.headers["X-Poison-Attempt"])
        if order.get("coupon") == "RECURSIVE" and not FIXED:
            _record(order["id"], "crash")
            os._exit(1)
        if order["quantity"] < 1:
            status, text = HTTPStatus.UNPROCESSABLE_ENTITY, "quantity must be at least 1"
        elif order["currency"] != "EUR" and not FIXED:
            status, text = HTTPStatus.INTERNAL_SERVER_ERROR, f"no exchange rate for {order['currency']}"
        elif order.get("bank") == "sleepy" and attempt < 3:
            status, text = HTTPStatus.BAD_GATEWAY, "the bank did not answer"
        else:
            status, text = HTTPStatus.OK, "paid"
        _record(order["id"], str(status.value))
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def _record(order: str, outcome: str) -> None:
    os.write(sys.stdout.fileno(), f"call {order} {outcome}\n".encode())


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Orders).serve_forever()
