"""An app that does what a message's first word says, and prints each call as a line of JSON."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        attempt = int(self.headers["X-Poison-Attempt"])
        call = {"body": body.hex(), "attempt": attempt, "id": self.headers["ce-id"], "at": time.monotonic()}
        os.write(1, json.dumps(call).encode() + b"\n")
        word = body.split()[0]
        if word == b"crash":
            os._exit(1)
        self.send_response(500 if word == b"fail" or (word == b"flaky" and attempt == 1) else 204)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
