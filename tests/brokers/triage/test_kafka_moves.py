"""On Kafka, an action copies no more than it must, and loses and repeats nothing when it is interrupted."""

import asyncio
from contextlib import suppress
from copy import copy
from itertools import count

import pytest

from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.kafka.triage.desk import TopicDesk
from poisonpolicy.brokers.kafka.triage.moving import BATCH
from poisonpolicy.triage.desk import BlockedError
from poisonpolicy.triage.findings import Count
from tests.brokers.triage.shelves import TopicShelf
from tests.support.dead_records import dead_record

REJECTED = {"reasons": ["rejected"]}


class KilledError(Exception):
    pass


@pytest.mark.parametrize(
    ("spec", "taken"),
    [({"limit": 4}, 4), ({"filter": {"ids": ["order-0", "order-1"]}}, 2), ({"filter": {"error": "none"}}, 0)],
)
def test_nothing_is_copied_to_the_end_when_the_selection_is_a_prefix(topic_shelf, spec, taken):
    topic_shelf.mixed(range(10))
    topic_shelf.move(**spec)
    assert topic_shelf.rig.bounds(topic_shelf.dead_letters) == {0: (taken, 10)}


def test_the_oldest_come_first_across_partitions_and_only_a_mixed_partition_is_rotated(kafka_rig):
    shelf = TopicShelf(kafka_rig, partitions=4)
    for partition in range(3):
        records = [
            # Large enough for each partition to be read in several turns.
            dead_record(
                it,
                "crashed" if it == 1 else "rejected",
                at=f"2026-05-04T03:02:{it:02}.000Z",
                key=b"k" * 300_000,
            )
            for it in range(partition, 60, 3)
        ]
        shelf.fill(records, partition)
    assert [it["id"] for it in shelf.peek(5)] == [f"order-{it}" for it in range(5)]
    shelf.move(filter=REJECTED, limit=40)
    replayed, left = shelf.outcome()
    assert replayed == [0, *range(2, 41)] and sorted(left) == [1, *range(41, 60)]
    assert kafka_rig.bounds(shelf.dead_letters) == {0: (14, 20), 1: (20, 27), 2: (13, 20), 3: (0, 0)}


@pytest.mark.parametrize("identical", [False, True])
def test_kills_before_and_after_each_save_lose_nothing_and_repeat_nothing(topic_shelf, identical):
    shelf, numbers = topic_shelf, [it % 6 if identical else it for it in range(2 * BATCH + 100)]
    shelf.mixed(numbers)
    saved, saves, later, counts = shelf.begin(), count(), [], []

    async def save():
        nonlocal saved
        counts.append((shelf.desk.exactly, len(numbers) + len(later) - saved.processed))
        if next(saves) % 2:
            saved = copy(progress)
        raise KilledError

    while True:
        progress = copy(saved)
        with suppress(KilledError):
            shelf.finish(shelf.mover(progress, save, bool(later), filter=REJECTED, limit=1500))
            break
        later.append(30_000 + 3 * len(later))
        shelf.mixed(later[-1:])

    taken = [index for index, it in enumerate(numbers) if it % 3 == 0][:1500]
    replayed, left = shelf.outcome()
    assert len(later) >= 8 and progress.processed == 1500 and replayed == [numbers[it] for it in taken]
    assert [it for it in left if it >= 30_000] == later
    assert [it for it in left if it < 30_000] == [
        it for at, it in enumerate(numbers) if at % 3 or at > taken[-1]
    ]
    # At each save after the survey's, the broker counts a batch's staying records twice, and status must not.
    assert [told for told, _ in counts[2:]] == [true for _, true in counts[2:]]


def test_nothing_is_deleted_while_the_replay_topic_is_missing_or_refuses_copies(topic_shelf, kafka):
    shelf, rig = topic_shelf, topic_shelf.rig
    shelf.mixed(range(21))
    for right in ("read", "write", "delete", "describe_configs"):
        kafka.allow("alice", "topic", shelf.dead_letters, right)
    kafka.allow("alice", "topic", shelf.replay, "describe_configs")
    kafka.allow("alice", "topic", shelf.replay, "read")
    shelf.desk = TopicDesk(lambda: (kafka.endpoint_of("SASLTLS", "alice"), shelf.policy))
    mover = shelf.mover(shelf.begin(), filter=REJECTED)
    with pytest.raises(NotReadyError, match=f"write to topic {shelf.replay}"):
        asyncio.run(mover.leg())
    shelf.delete(shelf.replay)
    with pytest.raises(NotReadyError, match=f"topic {shelf.replay} is missing"):
        asyncio.run(mover.leg())
    assert rig.bounds(shelf.dead_letters)[0][0] == 0

    shelf.create(shelf.replay)
    kafka.allow("alice", "topic", shelf.replay, "write")
    shelf.finish(mover)
    assert shelf.outcome() == ([*range(0, 21, 3)], [it for it in range(21) if it % 3])


def test_a_dead_letter_topic_that_is_made_anew_is_left_alone(topic_shelf):
    shelf = topic_shelf
    shelf.mixed(range(5))
    mover = shelf.mover(shelf.begin(), action="Drop", all=True)
    shelf.delete(shelf.dead_letters)
    shelf.create(shelf.dead_letters)
    shelf.mixed(range(5, 12))
    with pytest.raises(BlockedError, match="made anew"):
        shelf.finish(mover)
    asyncio.run(mover.tidy())
    assert shelf.outcome() == ([], [*range(5, 12)])


def test_a_topic_beyond_the_cap_is_read_from_its_oldest_and_said_to_be(topic_shelf):
    topic_shelf.mixed(range(100))
    extent = asyncio.run(TopicDesk(topic_shelf.locate, 30).browse(lambda _: True, Count(None)))
    assert (extent.total, extent.examined, extent.capped) == (100, 30, True)
