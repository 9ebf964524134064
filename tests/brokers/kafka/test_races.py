"""A new assignment, or a drain, that comes while the sidecar is in the middle of something else."""

import asyncio
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, encode
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.verdict.breaker import Memory
from tests.brokers.kafka.editing import log_in
from tests.brokers.kafka.in_process import serving, until_claim
from tests.support.kafka_rig import patiently
from tests.support.waiting import eventually, eventually_async

# No member is taken for dead, and each still hears of a rebalance within a second.
TOPIC = {"sessionTimeout": "10s"}


@pytest.fixture
def rival(rig):
    """Another member of the group. When it leaves, the sidecar is assigned the replay topic."""
    rig.policy(topic=TOPIC, maxRetries=0, concurrency=2, timeout="10m")
    settings = {"partition.assignment.strategy": "cooperative-sticky", "heartbeat.interval.ms": 100}
    with closing(rig.consumer(rig.names().group, **settings)) as member:
        member.subscribe([rig.names().replay_topic])
        poll_until(member, member.assignment)
        yield member


def poll_until(member, check):
    def poll_and_check():
        member.poll(0)
        return check()

    eventually(poll_and_check, timeout=120)


def test_an_assignment_that_fails_hands_the_earlier_partitions_over_with_no_suspects(rig, rival, kafka):
    log_in(rig, kafka, kafka.endpoint_of("MTLS", "alice"))
    rig.send(["ok 1"])
    replica = rig.replica().start()
    poll_until(rival, replica.handled)

    # It may then stay in the group and commit, but not read what was committed.
    group = (ResourceType.GROUP, rig.names().group, ResourcePatternType.LITERAL)
    denial = AclBinding(*group, "User:alice", "*", AclOperation.DESCRIBE, AclPermissionType.DENY)
    rig.admin.create_acls([denial])[denial].result()
    rival.unsubscribe()
    poll_until(rival, lambda: replica.events("released") or replica.events("lost"))

    checkpoint = rig.checkpoints()[0]
    assert (checkpoint.offset, checkpoint.lease_end) == (1, 0)


def test_a_last_failure_is_waived_when_a_new_partition_tells_of_an_outage(rig, rival):
    # The third starts once the failure is heard. With two that hang, no later record rules on it.
    rig.send(["fail 1", "hang 2", "hang 3"])
    replica = rig.replica().start()
    poll_until(rival, lambda: replica.calls("hang 3"))

    outage = encode(Checkpoint(0, breaker=Memory(streak=10, opened_at=now_ms())))
    offsets = [TopicPartition(rig.names().replay_topic, 0, 0, outage)]
    patiently(lambda: rival.commit(offsets=offsets, asynchronous=False))
    rival.unsubscribe()

    poll_until(rival, lambda: replica.metric("requeued_total") == 1)
    assert rig.dead_count() == 0


async def test_no_record_starts_between_a_drain_and_the_halt_that_follows_it(rig):
    rig.policy(topic=TOPIC)
    rig.send(["ok 1"])
    replica, pod = rig.replica(), Pod(1)

    async with serving(replica, pod) as context:
        await eventually_async(lambda: context.tally.handled, timeout=120)
        pod.stopping.set()
        await asyncio.to_thread(rig.send, ["ok 2"])
        await until_claim(context, rig.names().topic, lambda claim: claim.window.position == 2)

    assert replica.handled() == ["ok 1"]
    assert rig.backlog() == 1
