"""A sandbox with a policy whose dead-letter queue is filled, and the plugin to run against it."""

import time
from contextlib import contextmanager
from itertools import count

from poisonpolicy.sandbox.sandbox import Sandbox
from tests.support.policies import SIDECAR, Team
from tests.support.programs import RABBITMQ_VERSION
from tests.support.rig import Rig
from tests.support.triage import Plugin, dead, fill

# One in ten was rejected. The others have a few causes, each with an id in its error.
REJECTED_EVERY = 10
_CHUNK = 20_000


class OnCall:
    def __init__(self, bench):
        directory = bench.folder / "sandbox"
        self.sandbox = bench.servers.enter_context(Sandbox(directory, rabbitmq_version=RABBITMQ_VERSION))
        self.team = Team(self.sandbox, self.sandbox.kubectl.in_namespace("default"))
        self.team.vhost.name = "/"
        self.rig = Rig(self.sandbox.rabbitmq, bench.folder, "/")
        self.poison = Plugin(self.sandbox.kubectl.kubeconfig)
        self._numbers = count()

    @contextmanager
    def policy(self, dead_letters, body_bytes):
        """Yield the name of a new policy. No sidecar runs, so its replays stay in its due queue."""
        name = f"orders-{next(self._numbers)}"
        self.team.apply(name, consumer=SIDECAR, deletionPolicy="Delete")
        for start in range(0, dead_letters, _CHUNK):
            numbers = range(start, min(start + _CHUNK, dead_letters))
            fill(self.rig, [_dead_letter(number, body_bytes) for number in numbers], f"{name}.dlq")
        yield name
        self.team.kubectl("delete", "pp", name)

    def seconds(self, *arguments):
        """From starting the plugin until it has exited."""
        began = time.monotonic()
        self.poison(*arguments)
        return time.monotonic() - began


def _dead_letter(number, body_bytes):
    reason = "retries-exhausted" if number % REJECTED_EVERY else "rejected"
    error = f"HTTP {500 + number % 3}: no rate for order {number} (request {hash(str(number)) % 2**48:012x})"
    return dead(number, reason, error, body=(b"ok %d " % number).ljust(body_bytes, b"x"))
