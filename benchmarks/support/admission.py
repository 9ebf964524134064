"""Times calls to the webhook, made as the API server makes them: on a kept connection, each in one write.

The client shares the cores with all that is measured, so it does no more than that.
"""

import base64
import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from httptools import HttpResponseParser

from poisonpolicy.sandbox.process import LOOPBACK
from tests.support.pods import pod

CALLS_A_SECOND = 20
_HISTOGRAM = "poisonpolicy_admission_seconds"
_REVIEW = json.dumps({"request": {"uid": "benchmark", "object": pod()}})
_REQUEST = (
    f"POST /inject HTTP/1.1\r\nHost: {LOOPBACK}\r\nContent-Type: application/json\r\n"
    f"Content-Length: {len(_REVIEW)}\r\n\r\n{_REVIEW}"
).encode()


class _Answer:
    def __init__(self):
        self.body, self.is_complete = b"", False
        self.parser = HttpResponseParser(self)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.is_complete = True


@contextmanager
def admitting(sandbox):
    """Yield a list that fills with milliseconds."""
    [webhook] = sandbox.kubectl.get("mutatingwebhookconfiguration", "poisonpolicy")["webhooks"]
    context = ssl.create_default_context(
        cadata=base64.b64decode(webhook["clientConfig"]["caBundle"]).decode()
    )
    connection = socket.create_connection((LOOPBACK, sandbox.operator.webhook_port), timeout=60)
    server = context.wrap_socket(connection, server_hostname=LOOPBACK)
    milliseconds, done = [], Event()

    def call():
        while not done.wait(1 / CALLS_A_SECOND):
            answer, began = _Answer(), time.perf_counter()
            server.sendall(_REQUEST)
            while not answer.is_complete:
                received = server.recv(2**16)
                assert received, "The webhook has closed the connection"
                answer.parser.feed_data(received)
            milliseconds.append((time.perf_counter() - began) * 1000)
            assert json.loads(answer.body)["response"]["patch"]

    with server, ThreadPoolExecutor(1) as thread:
        calling = thread.submit(call)
        try:
            yield milliseconds
        finally:
            done.set()
        calling.result()


def percent_within_10_ms(metrics):
    """Of all calls so far, by the webhook's own histogram, which starts its clock once it has the headers."""
    samples = dict(line.split() for line in metrics.splitlines() if line.startswith(_HISTOGRAM))
    return float(samples[f'{_HISTOGRAM}_bucket{{le="0.01"}}']) / float(samples[f"{_HISTOGRAM}_count"]) * 100
