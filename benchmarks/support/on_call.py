"""A sandbox with a policy whose dead-letter queue is filled, and the plugin to run against it."""

import time
from contextlib import contextmanager
from itertools import count

from poisonpolicy.sandbox.sandbox import Sandbox
from tests.support.dead_records import dead_record, fill_topic
from tests.support.kafka_rig import KafkaRig
from tests.support.policies import SIDECAR, Team
from tests.support.programs import KAFKA_VERSION, RABBITMQ_VERSION
from tests.support.rig import Rig
from tests.support.triage import Plugin, dead, fill

# One in ten was rejected. The others have a few causes, each with an id in its error.
REJECTED_EVERY = 10
_CHUNK = 20_000


class OnCall:
    def __init__(self, bench, kafka=False):
        directory = bench.folder / "sandbox"
        versions = {"rabbitmq_version": RABBITMQ_VERSION, "kafka_version": KAFKA_VERSION if kafka else None}
        self.sandbox = bench.servers.enter_context(Sandbox(directory, **versions))
        if kafka:
            self.kafka_rig = bench.servers.enter_context(KafkaRig(self.sandbox.kafka.endpoint, bench.folder))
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
            fill(
                self.rig, [dead(it, *_cause(it), body=_body(it, body_bytes)) for it in numbers], f"{name}.dlq"
            )
        yield name
        self.team.kubectl("delete", "pp", name)

    @contextmanager
    def kafka_policy(self, dead_letters, body_bytes):
        name = f"orders-{next(self._numbers)}"
        spec = {"broker": {"name": "kafka"}, "topic": {}, "consumer": SIDECAR, "deletionPolicy": "Delete"}
        topic = self.team.apply(name, **spec)["status"]["deadLetterQueue"]
        for start in range(0, dead_letters, _CHUNK):
            numbers = range(start, min(start + _CHUNK, dead_letters))
            records = [dead_record(it, *_cause(it), value=_body(it, body_bytes)) for it in numbers]
            fill_topic(self.kafka_rig, topic, records)
        yield name
        self.team.kubectl("delete", "pp", name)

    def seconds(self, *arguments):
        """From starting the plugin until it has exited."""
        began = time.monotonic()
        self.poison(*arguments)
        return time.monotonic() - began


def _cause(number):
    reason = "retries-exhausted" if number % REJECTED_EVERY else "rejected"
    error = f"HTTP {500 + number % 3}: no rate for order {number} (request {hash(str(number)) % 2**48:012x})"
    return reason, error


def _body(number, size):
    return (b"ok %d " % number).ljust(size, b"x")
