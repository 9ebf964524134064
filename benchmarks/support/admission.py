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
    """Yield two lists that fill with milliseconds: of whole calls, and of their part after the handshake."""
    [webhook] = sandbox.kubectl.get("mutatingwebhookconfiguration", "poisonpolicy")["webhooks"]
    context = ssl.create_default_context(
        cadata=base64.b64decode(webhook["clientConfig"]["caBundle"]).decode()
    )
    whole, after_handshake, done = [], [], Event()

    def call():
        while not done.wait(1 / CALLS_A_SECOND):
            with closing(HTTPSConnection(LOOPBACK, sandbox.operator.webhook_port, context=context)) as server:
                began = time.perf_counter()
                server.connect()
                connected = time.perf_counter()
                server.request("POST", "/inject", _REVIEW, {"Content-Type": "application/json"})
                answer = server.getresponse().read()
                ended = time.perf_counter()
            whole.append((ended - began) * 1000)
            after_handshake.append((ended - connected) * 1000)
            assert json.loads(answer)["response"]["patch"]

    with ThreadPoolExecutor(1) as thread:
        calling = thread.submit(call)
        try:
            yield whole, after_handshake
        finally:
            done.set()
        calling.result()
