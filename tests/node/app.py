"""The app in the node's pods. It does what a message's first word says, with a receipt for each success.

SIGTERM ends it at once, with requests in flight: the worst that an app can do to its sidecar.
"""

import json
import os
import signal
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pika


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        word = body.split()[0]
        hoard = []
        while word == "huge":
            hoard.append(b"x" * 2**20)
        if word == "slow":
            time.sleep(0.3)
        fails = word == "bug" and "FIXED" not in os.environ
        if not fails:
            self.server.publish({"body": body, "path": self.path, "pod": socket.gethostname()})
        self.send_response(500 if fails else 204)
        self.send_header("Content-Length", "0")
        self.end_headers()
        if word == "last":
            os._exit(0)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        self._lock = threading.Lock()
        self._channel = pika.BlockingConnection(pika.URLParameters(os.environ["BROKER"])).channel()
        self._channel.confirm_delivery()
        super().__init__(("127.0.0.1", 8080), Handler)

    def publish(self, receipt):
        with self._lock:
            self._channel.basic_publish("", os.environ["RECEIPTS"], json.dumps(receipt), mandatory=True)


def terminate(*_):
    os.write(1, b"terminated\n")
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, terminate)
    Server().serve_forever()
