"""A rewind of a group that has no members, which the operator commits itself."""

import asyncio
import time

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, Mark, decode, encode
from poisonpolicy.brokers.kafka.triage import rewinding
from tests.support.kafka_rig import patiently


class Group:
    """Its topic has four partitions of ten records, whose times are 1000, 2000 and so on."""

    def __init__(self, shelf):
        self.locate, self.admin, self.topic = shelf.locate, shelf.rig.admin, shelf.policy.queue
        self.name = shelf.policy.group
        shelf.create(self.topic, 4)
        producer = shelf.rig.producer()
        for number in range(40):
            producer.produce(self.topic, b"ok", partition=number % 4, timestamp=1000 * (number // 4 + 1))
        assert producer.flush(120) == 0

    def commit(self, *checkpoints, name=None):
        places = [TopicPartition(self.topic, at, it.offset, encode(it)) for at, it in enumerate(checkpoints)]
        request = ConsumerGroupTopicPartitions(name or self.name, places)
        patiently(lambda: self.admin.alter_consumer_group_offsets([request])[request.group_id].result())

    def checkpoints(self, name=None):
        request = ConsumerGroupTopicPartitions(name or self.name)
        found = self.admin.list_consumer_group_offsets([request])[request.group_id].result().topic_partitions
        return [decode(it.offset, it.metadata) for it in sorted(found, key=lambda it: it.partition)]


@pytest.fixture
def group(topic_shelf):
    return Group(topic_shelf)


def test_it_goes_back_once_never_forward_and_keeps_what_is_unfinished(group):
    retrying = Checkpoint(2, reach=9, unfinished=(2, 7), marks={2: Mark()})
    group.commit(Checkpoint(10), Checkpoint(3), retrying)
    group.commit(Checkpoint(10), name=f"{group.name}-other")
    assert asyncio.run(rewinding.measure(group.locate, 11_000))[0] == 0
    records, rewind = asyncio.run(rewinding.measure(group.locate, 5500))
    assert records == 5 + 0 + 3

    asyncio.run(rewinding.complete(group.locate, rewind))
    found = group.checkpoints()
    assert [(it.offset, it.rewind_serial) for it in found] == [(it, rewind.serial) for it in (5, 3, 2)]
    assert (found[2].reach, found[2].unfinished, found[2].retrying) == (5, (2,), 1)
    assert group.checkpoints(f"{group.name}-other") == [Checkpoint(10)]

    group.commit(Checkpoint(10, rewind_serial=rewind.serial))
    asyncio.run(rewinding.complete(group.locate, rewind))
    assert group.checkpoints()[0].offset == 10
    assert asyncio.run(rewinding.measure(group.locate, 0))[1].serial > rewind.serial


def test_it_waits_for_a_sidecar_that_has_left_the_group_and_still_commits(group):
    group.commit(Checkpoint(10, pause=next(iter(PauseCause)), written_at=int(time.time() + 3600) * 1000))
    with pytest.raises(NotReadyError, match=r"1 of 1 partitions .* paused"):
        asyncio.run(rewinding.complete(group.locate, asyncio.run(rewinding.measure(group.locate, 0))[1]))
    assert group.checkpoints()[0].offset == 10
