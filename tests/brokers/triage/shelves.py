"""A policy's dead letters on either broker, worked on through the desk that the action controller uses."""

import asyncio
from datetime import UTC, datetime

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.brokers.kafka.triage.desk import TopicDesk
from poisonpolicy.brokers.rabbitmq.desk import QueueDesk
from poisonpolicy.triage.desk import Order, Progress
from poisonpolicy.triage.filters import selector_of
from poisonpolicy.triage.findings import Messages
from tests.support.dead_records import dead_record, fill_topic, numbers_on
from tests.support.kafka_rig import patiently
from tests.support.triage import action_spec, dead, empty, fill, numbers_in
from tests.support.waiting import eventually


class Shelf:
    def mixed(self, numbers, every=3):
        self.fill([self.dead(it, "retries-exhausted" if it % every else "rejected") for it in numbers])

    def peek(self, limit=10, **wanted):
        findings = Messages(limit)
        asyncio.run(self.desk.browse(selector_of(action_spec(filter=wanted or None)), findings))
        return findings.result()["messages"]

    def begin(self):
        cursor = asyncio.run(self.desk.first_cursor(""))
        return Progress(cursor, cursor.ahead, 0)

    def mover(self, progress, save=None, resumed=False, **spec):
        async def nothing():
            pass

        order = Order(action_spec(**spec), progress, datetime.now(UTC), save or nothing, resumed)
        return self.desk.mover(order)

    def finish(self, mover):
        while not mover.finished:
            asyncio.run(mover.leg())
        return mover

    def move(self, **spec):
        """Return its progress, and what it had to leave."""
        progress = self.begin()
        return progress, self.finish(self.mover(progress, **spec)).leftover


class QueueShelf(Shelf):
    dead = staticmethod(dead)

    def __init__(self, rig, queue):
        self.rig = rig
        self.desk = QueueDesk(lambda: queue, "uid")

    def fill(self, letters):
        fill(self.rig, letters)

    def purge(self):
        empty(self.rig, "orders.dlq")

    def replays(self):
        return self.rig.depth("orders.poison.due")

    def outcome(self):
        """The numbers that were replayed, and those that are left. It can be asked once."""
        return numbers_in(self.rig, "orders.poison.due"), numbers_in(self.rig, "orders.dlq")


class TopicShelf(Shelf):
    dead = staticmethod(dead_record)

    def __init__(self, rig, name="orders", partitions=1):
        self.rig = rig
        own_name = f"{rig.prefix}-{name}"
        spec = {"broker": {"name": "kafka"}, "topic": {}, "consumer": {"port": 8080}}
        self.policy = PoisonPolicy.model_validate({"metadata": {"name": own_name}, "spec": spec})
        self.dead_letters, self.replay = self.policy.dead_letter_queue, self.policy.replay_topic
        self.create(self.dead_letters, partitions)
        self.create(self.replay)
        self.desk = TopicDesk(self.locate)

    def locate(self):
        return self.rig.endpoint, self.policy

    def create(self, topic, partitions=1):
        new = NewTopic(topic, partitions, config={"retention.ms": "-1"})
        patiently(lambda: self.rig.admin.create_topics([new])[topic].result())
        eventually(lambda: len(self.rig.bounds(topic)) == partitions)

    def delete(self, topic):
        self.rig.admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.rig.admin.list_topics().topics)

    def limit_size(self, topic, most):
        entry = ConfigEntry("max.message.bytes", str(most), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.rig.admin.incremental_alter_configs([resource])[resource].result()
        eventually(
            lambda: (
                self.rig.admin.describe_configs([resource])[resource].result()[entry.name].value == str(most)
            )
        )

    def fill(self, records, partition=0, **settings):
        fill_topic(self.rig, self.dead_letters, records, partition, **settings)

    def purge(self):
        (deleted,) = self.rig.admin.delete_records([TopicPartition(self.dead_letters, 0, -1)]).values()
        deleted.result()

    def replays(self):
        return self.rig.depth(self.replay)

    def outcome(self):
        return numbers_on(self.rig, self.replay), numbers_on(self.rig, self.dead_letters)
