"""Times calls to the webhook. The API server keeps its connection, so it seldom pays for the handshake."""

import base64
import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from threading import Event

from poisonpolicy.sandbox.process import LOOPBACK
from tests.support.pods import pod

CALLS_A_SECOND = 20
_REVIEW = json.dumps({"request": {"uid": "benchmark", "object": pod()}}).encode()


@contextmanager
def admitting(sandbox):
    """Yield a list that fills with milliseconds. The calls share a connection, as the API server's do."""
    [webhook] = sandbox.kubectl.get("mutatingwebhookconfiguration", "poisonpolicy")["webhooks"]
    context = ssl.create_default_context(
        cadata=base64.b64decode(webhook["clientConfig"]["caBundle"]).decode()
    )
    server = HTTPSConnection(LOOPBACK, sandbox.operator.webhook_port, timeout=60, context=context)
    server.connect()
    milliseconds, done = [], Event()

    def call():
        while not done.wait(1 / CALLS_A_SECOND):
            began = time.perf_counter()
            server.request("POST", "/inject", _REVIEW, {"Content-Type": "application/json"})
            answer = server.getresponse().read()
            milliseconds.append((time.perf_counter() - began) * 1000)
            assert json.loads(answer)["response"]["patch"]

    with closing(server), ThreadPoolExecutor(1) as thread:
        calling = thread.submit(call)
        try:
            yield milliseconds
        finally:
            done.set()
        calling.result()
