"""Policies, producers and replicas on a real Kafka, under names that are this rig's own."""

from contextlib import closing
from functools import cached_property
from uuid import uuid4

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from poisonpolicy.api.settings import SETTINGS_KEY, Settings
from poisonpolicy.brokers.kafka.checkpoint import decode
from tests.support.base_rig import BaseRig, DeadLetter
from tests.support.kafka_topology import provision
from tests.support.waiting import eventually


def patiently(action):
    """A new topic, a new group and a cluster that has just lost a node all refuse requests for a while."""

    def attempt():
        try:
            return [action()]
        except KafkaException as error:
            raise AssertionError(error) from error

    return eventually(attempt, timeout=120, interval=0.1)[0]


class KafkaRig(BaseRig):
    acks_each_success = False
    # A long run of uncommitted records is first tried again in small groups.
    extra_pod_kills = 1

    def __init__(self, endpoint, folder):
        super().__init__(folder)
        self.endpoint = endpoint
        self.prefix = f"t{uuid4().hex[:8]}"
        self._common = endpoint.client_settings("tests") | {"log_level": 0}
        self.admin = AdminClient(self._common)
        # For each partition of a dead-letter topic, the offset up to which `take` has returned it.
        self._taken = {}

    def policy(self, name="orders", maxRetries=3, topic=None, deadLetter=None, **consumer):
        """Apply it, or edit it. Unless told otherwise, it has one partition and no ordering."""
        usual = {"port": 8080, "backoff": ["100ms"], "ordering": "None"}
        own_name = f"{self.prefix}-{name}"
        spec = {
            "topic": {
                "name": own_name,
                "group": own_name,
                "partitions": self.partitions,
                "sessionTimeout": self.session_timeout,
                "config": {"max.message.bytes": self.largest_message},
            }
            | (topic or {}),
            "maxRetries": maxRetries,
            "consumer": usual | consumer,
        } | ({"deadLetter": deadLetter} if deadLetter else {})
        self.secrets[name] = provision(self.endpoint, name, spec)
        return self.secrets[name]

    def names(self, policy="orders"):
        """Has `topic`, `group`, `dead_letter_topic` and `replay_topic`."""
        return Settings.from_json(self.secrets[policy][SETTINGS_KEY]).broker

    def producer(self, **settings):
        usual = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "sticky.partitioning.linger.ms": 0,
            "message.max.bytes": 64 << 20,
            "retry.backoff.max.ms": 200,
        }
        return Producer(self._common | usual | settings)

    def consumer(self, group="tests", **settings):
        """It joins no group unless it subscribes. The caller closes it."""
        usual = {
            "group.id": group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 20,
        }
        return Consumer(self._common | usual | settings)

    def produce(self, bodies, topic=None, key=None, **record):
        """Returns the acknowledged records. `key` may be a function of the body."""
        topic, receipts = topic or self.names().topic, []
        patiently(lambda: self._partitions(topic, self._producer))
        for count, body in enumerate(bodies, 1):
            its_key = key(body) if callable(key) else key
            self._producer.produce(
                topic, body, its_key, on_delivery=lambda *it: receipts.append(it), **record
            )
            if count % 10_000 == 0:
                self._producer.flush(120)
        assert self._producer.flush(120) == 0
        assert not (errors := {error for error, _ in receipts if error}), errors
        return [message for _, message in receipts]

    def read(self, topic, start=None):
        """Every committed record. `start` maps a partition's number to the offset to begin at."""
        numbers = set(patiently(lambda: self._partitions(topic, self.admin)))
        records = []
        with closing(self.consumer()) as reader:
            reader.assign([TopicPartition(topic, it, (start or {}).get(it, -2)) for it in numbers])
            while numbers:
                message = reader.poll(120)
                assert message is not None, f"partitions {numbers} of {topic} were not read to their ends"
                if not message.error():
                    records.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    numbers.discard(message.partition())
        return records

    def take(self, topic, count):
        """Wait for `count` records that no earlier call has returned, and return all such."""
        eventually(lambda: self.depth(topic) >= count, timeout=120, interval=0.1)
        taken = self._taken.setdefault(topic, {})
        records = self.read(topic, taken)
        taken |= {record.partition(): record.offset() + 1 for record in records}
        return records

    def depth(self, topic):
        """How many records `take` would return."""
        taken = self._taken.get(topic, {})
        return sum(end - max(start, taken.get(it, 0)) for it, (start, end) in self.bounds(topic).items())

    def bounds(self, topic):
        """The first offset and the end of each partition."""

        def ask():
            return {
                it: self._watcher.get_watermark_offsets(TopicPartition(topic, it), timeout=10)
                for it in self._partitions(topic, self._watcher)
            }

        return patiently(ask)

    def committed(self, policy="orders", topic=None):
        """The group's commit for each partition, with `offset` and `metadata`. With none, `offset` < 0."""
        names = self.names(policy)
        topic = topic or names.topic

        def ask():
            with closing(self.consumer(names.group)) as reader:
                wanted = [TopicPartition(topic, it) for it in self._partitions(topic, self.admin)]
                return {it.partition: it for it in reader.committed(wanted, timeout=10)}

        return patiently(ask)

    def checkpoints(self, policy="orders", topic=None):
        return {
            number: decode(it.offset, it.metadata) for number, it in self.committed(policy, topic).items()
        }

    def lag(self, policy="orders", topic=None):
        """From the committed offsets to the ends."""
        topic = topic or self.names(policy).topic
        committed = self.committed(policy, topic)
        return sum(end - max(start, committed[it].offset) for it, (start, end) in self.bounds(topic).items())

    def members(self, policy="orders"):
        group = self.names(policy).group
        return patiently(lambda: self.admin.describe_consumer_groups([group])[group].result().members)

    def send(self, bodies, policy="orders", headers=None):
        as_text = {name: str(value) for name, value in (headers or {}).items()}
        self.produce(bodies, self.names(policy).topic, headers=as_text)

    def dead_letters(self, count, policy="orders"):
        records = self.take(self.names(policy).dead_letter_topic, count)
        return [DeadLetter.of(record.value(), record.headers()) for record in records]

    def dead_count(self, policy="orders"):
        return self.depth(self.names(policy).dead_letter_topic)

    def backlog(self, policy="orders"):
        checkpoints = self.checkpoints(policy)
        bounds = self.bounds(self.names(policy).topic)
        return sum(
            end - max(start, checkpoints[it].offset) - checkpoints[it].finished
            for it, (start, end) in bounds.items()
        )

    def has_let_go(self, policy="orders"):
        return not self.members(policy)

    def has_recorded_attempts(self, count, policy="orders"):
        return [mark.history.attempts for mark in self.checkpoints(policy)[0].marks.values()] == [count]

    def is_caught_up(self, policy="orders"):
        return self.lag(policy) == 0

    def finish(self, name="orders"):
        self.stop_sidecars()
        left = {
            name: self.backlog(name),
            f"{name}.replay": self.lag(name, self.names(name).replay_topic),
            f"{name}.dlq": self.dead_count(name),
        }
        return {place: count for place, count in left.items() if count}

    def close(self):
        if "_watcher" in vars(self):
            self._watcher.close()

    def __exit__(self, *failure):
        self.close()
        super().__exit__(*failure)

    @cached_property
    def _producer(self):
        return self.producer()

    @cached_property
    def _watcher(self):
        return self.consumer()

    @staticmethod
    def _partitions(topic, client):
        found = client.list_topics(topic, timeout=10).topics[topic]
        if found.error:
            raise KafkaException(found.error)
        return sorted(found.partitions)
