"""One operator and one Kafka node at 100 and at 1,000 policies, through the stages of `fleet_size`.

Each policy has a source topic of its own with 3 partitions, so it is 3 topics, 5 partitions and a group.
No pod runs, so no group has members. Before the restart, each source partition gets a record, and each group
commits a checkpoint on every partition that it reads.
The node advertises a proxy, so every request passes that. A write is any but those known to only read.
"""

import re
from functools import partial
from itertools import product

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from benchmarks.fleet_size import compare
from benchmarks.support.fleet import NAMESPACE, Fleet
from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, encode
from poisonpolicy.sandbox.kafka import Kafka
from poisonpolicy.sandbox.process import LOOPBACK
from poisonpolicy.sandbox.sandbox import Sandbox, kafka_manifest
from tests.support.kafka_rig import KafkaRig, patiently
from tests.support.policies import Team, policy
from tests.support.programs import KAFKA_VERSION, RABBITMQ_VERSION
from tests.support.proxy import Proxy

PARTITIONS = 3
# Fetch, ListOffsets, Metadata, OffsetFetch, FindCoordinator, DescribeGroups, ApiVersions, DescribeConfigs,
# DescribeCluster, ConsumerGroupDescribe and GetTelemetrySubscriptions.
READS = {1, 2, 3, 9, 10, 15, 18, 32, 60, 69, 71}
# A request starts with its kind, a version, a serial number, and the client's id after its length.
OPERATORS_REQUEST = re.compile(rb"(..).{6}\x00\x15poisonpolicy-operator", re.DOTALL)


def manifests(numbers):
    spec = {"broker": {"name": "kafka"}, "topic": {"partitions": PARTITIONS}, "consumer": {"port": 8080}}
    return [policy(f"p{number}", **spec) for number in numbers]


def partitions_of(name):
    """How many each topic of this policy has."""
    return {name: PARTITIONS, f"{name}.{name}.replay": 1, f"{name}.{name}.dlq": 1}


class KafkaProxy(Proxy):
    def request_kinds(self):
        """Of the operator's requests so far."""
        return [int.from_bytes(it) for it in OPERATORS_REQUEST.findall(bytes(self._sent))]


class KafkaFleet(Fleet):
    def __init__(self, folder, running):
        # A sandbox needs a broker, and its own Kafka can advertise no proxy. This RabbitMQ stays empty.
        sandbox = running.enter_context(Sandbox(folder, rabbitmq_version=RABBITMQ_VERSION))
        kafka = Kafka(sandbox.state / "kafka", version=KAFKA_VERSION, jvm=["-Xmx1g"])
        self._proxy = running.enter_context(KafkaProxy(kafka.port, recording=True))
        kafka.bootstrap = f"{LOOPBACK}:{self._proxy.port}"
        kafka.config["advertised.listeners"] = f"PLAINTEXT://{kafka.bootstrap}"
        running.enter_context(kafka)
        self._rig = running.enter_context(KafkaRig(kafka.endpoint, folder))
        super().__init__(Team(sandbox, sandbox.kubectl.in_namespace(NAMESPACE)), kafka, running)
        self.kubectl.apply(kafka_manifest(kafka))
        self.team.wait("kafka", kind="mb")

    @property
    def _names(self):
        return [it["metadata"]["name"] for it in self.policies]

    def check_broker(self):
        topics = patiently(self._rig.admin.list_topics).topics
        listed = {name: len(it.partitions) for name, it in topics.items() if not name.startswith("__")}
        assert listed == {topic: size for it in self._names for topic, size in partitions_of(it).items()}
        assert any(self.write_flags()), "The proxy has missed the writes that made them"

    def prepare_to_idle(self):
        """Commits go first, so that no backlog shows in status meanwhile."""
        for name in self._names:
            sources = [(name, number, 1) for number in range(PARTITIONS)]
            commits = [
                TopicPartition(topic, number, offset, encode(Checkpoint(offset, pod=1, process=1)))
                for topic, number, offset in (*sources, (f"{name}.{name}.replay", 0, 0))
            ]
            patiently(partial(self._commit, ConsumerGroupTopicPartitions(name, commits)))
        producer = self._rig.producer()
        for name, number in product(self._names, range(PARTITIONS)):
            producer.produce(name, b"done", partition=number)
        assert producer.flush(120) == 0
        producer.close()

    def _commit(self, commits):
        [answer] = self._rig.admin.alter_consumer_group_offsets([commits], request_timeout=5).values()
        assert not any(it.error for it in answer.result().topic_partitions)

    def write_flags(self):
        return [it not in READS for it in self._proxy.request_kinds()]

    def dead_letter(self, name):
        self._rig.produce([b"dead"], f"{name}.{name}.dlq")


def run(bench):
    compare(bench, KafkaFleet, [(size, "on Kafka", manifests) for size in (100, 1000)])
