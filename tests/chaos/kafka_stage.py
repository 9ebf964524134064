"""A Kafka cluster, with one topic that is written in transactions and one that is compacted."""

import asyncio
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial

from confluent_kafka import KafkaException

from poisonpolicy.brokers.kafka.endpoint import Endpoint
from poisonpolicy.sandbox.kafka import cluster
from tests.chaos.ledger import id_of, line_of
from tests.chaos.policies import STRICT, Mix, Policy
from tests.chaos.stage import Stage
from tests.support.kafka_rig import KafkaRig, patiently
from tests.support.programs import KAFKA_VERSION

IN_TRANSACTIONS, COMPACTED = "orders", "accounts"

# By default, a killed broker keeps its partitions, and cannot come back, for 9 seconds.
_QUICKER_BROKER = {"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500"}
_COMPACT_AT_ONCE = {"cleanup.policy": "compact", "segment.ms": "2000", "min.cleanable.dirty.ratio": "0"}
_ODD = {"flaky=1": 75, "flaky=2": 25, "fail": 25, "reject": 50, "kill": 1, "killpod": 1}
POLICIES = {
    IN_TRANSACTIONS: Policy(
        {"topic": {"partitions": 6}, "concurrency": 32, "backoff": ["100ms", "1s"]}, Mix(0.6, 5000, _ODD)
    ),
    COMPACTED: Policy(
        {
            "topic": {"partitions": 3, "config": _COMPACT_AT_ONCE},
            "ordering": "Key",
            "orderingKey": {"header": "account"},
            "concurrency": 16,
            "backoff": ["100ms", "1s"],
        },
        Mix(0.36, 5000, _ODD, lines=150),
    ),
    "payments": Policy(
        STRICT | {"topic": {"partitions": 3}},
        Mix(0.04, 1000, {"flaky=1": 16, "fail": 4, "reject": 8, "kill": 2, "killpod": 1}, lines=3),
    ),
}


class KafkaStage(Stage):
    def __init__(self, folder, nodes, policies):
        endpoint = Endpoint(tuple(address for node in nodes for address in node.endpoint.addresses))
        super().__init__(KafkaRig(endpoint, folder), nodes, policies)

    @asynccontextmanager
    async def publisher(self, policy):
        if policy == IN_TRANSACTIONS:
            publish = Transactions(self, "traffic").commit
        else:
            publish = partial(self.produce, self.rig.producer(), policy)
        yield partial(asyncio.to_thread, publish)

    def produce(self, producer, policy, bodies, key=None):
        """Returns those acknowledged. By default each has a key of its own, so that compaction spares it."""
        topic, receipts = self.rig.names(policy).topic, {}
        self.ledger.sent(bodies)
        for body in bodies:
            place = {}
            if (line := line_of(body)) is not None:
                partition = line % self.policies[policy].settings["topic"]["partitions"]
                place = {"partition": partition, "headers": {"account": str(line)}}
            on_delivery = partial(lambda body, error, _: receipts.setdefault(body, error), body)
            producer.produce(topic, body, key or id_of(body), on_delivery=on_delivery, **place)
        producer.flush()
        return [body for body in bodies if receipts[body] is None]

    def wait_for_broker(self):
        """Until every copy is in step, so that the next fault finds a whole cluster."""

        def in_step():
            topics = self.rig.admin.list_topics(timeout=5).topics.values()
            assert all(
                len(it.isrs) == len(self.nodes) for topic in topics for it in topic.partitions.values()
            )

        patiently(in_step)

    def collect_dead_letters(self):
        for name in self.policies:
            if self.rig.dead_count(name):
                for letter in self.rig.dead_letters(0, name):
                    self.enter_dead_letter(name, letter)

    def still_queued(self):
        found = []
        for name in self.policies:
            checkpoints = self.rig.checkpoints(name)
            start = {number: it.offset for number, it in checkpoints.items() if it.offset >= 0}
            for record in self.rig.read(self.rig.names(name).topic, start):
                checkpoint, offset = checkpoints[record.partition()], record.offset()
                if offset >= checkpoint.reach or offset in checkpoint.unfinished:
                    found.append(record.value().decode())
                    self.note(left=found[-1], partition=record.partition(), offset=offset)
        return found


class Transactions:
    """A producer whose records count once their transaction is committed."""

    def __init__(self, stage, name):
        self._stage = stage
        self._name = name
        self._producer = None

    def commit(self, bodies):
        """Returns those that are known to be committed."""
        try:
            self._write(bodies)
            self._producer.commit_transaction(60)
        except KafkaException:
            return self._give_up()
        return bodies

    def abort(self, bodies, after_seconds):
        """Returns those that are known to have been written and aborted."""
        self._stage.ledger.abort(bodies)
        try:
            written = self._write(bodies)
            time.sleep(after_seconds)
            self._producer.abort_transaction(60)
        except KafkaException:
            return self._give_up()
        return written

    def _write(self, bodies):
        if self._producer is None:
            self._producer = self._stage.rig.producer(**{"transactional.id": self._name})
            self._producer.init_transactions(60)
        self._producer.begin_transaction()
        return self._stage.produce(self._producer, IN_TRANSACTIONS, bodies)

    def _give_up(self):
        """The next producer of this name ends the transaction, one way or the other."""
        self._producer = None
        return []


@contextmanager
def open_stage(folder, node_count, policies, sidecar_command):
    with ExitStack() as stack:
        nodes = stack.enter_context(
            cluster(folder, node_count, version=KAFKA_VERSION, config=_QUICKER_BROKER)
        )
        stage = KafkaStage(folder, nodes, policies)
        stack.callback(stage.rig.close)
        stage.start_replicas(stack, sidecar_command)
        yield stage
