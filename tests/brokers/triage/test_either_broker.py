"""What an action does alike on RabbitMQ and on Kafka."""

import asyncio
import time

import pytest

REJECTED = {"reasons": ["rejected"]}


def test_a_peek_selects_by_each_criterion_and_changes_nothing(shelf):
    shelf.mixed(range(6))
    shelf.fill([shelf.dead(6, error="HTTP 502: Gateway down", at="2026-05-06T00:00:00.000Z")])

    def ids(limit=10, **wanted):
        return [int(it["id"].removeprefix("order-")) for it in shelf.peek(limit, **wanted)]

    assert ids(2) == [0, 1] and ids(**REJECTED) == [0, 3] and ids(ids=["order-4"]) == [4]
    assert ids(error="gateway") == ids(since="2026-05-05T00:00:00Z") == [6]
    assert ids(routingKey="orders.*", until="2026-05-05T00:00:00Z") == [*range(6)]
    assert ids(routingKey="refunds.#") == []
    assert shelf.outcome() == ([], [*range(7)])


@pytest.mark.parametrize("limit", [None, 70])
def test_a_replay_takes_the_oldest_matches_and_nothing_that_died_after_it_began(shelf, limit):
    shelf.mixed(range(300))
    progress = shelf.begin()
    shelf.mixed([300])
    shelf.finish(shelf.mover(progress, filter=REJECTED, limit=limit))
    taken, (replayed, left) = [*range(0, 300, 3)][:limit], shelf.outcome()
    assert replayed == taken and progress.processed == len(taken)
    left.remove(300)
    assert left == [it for it in range(300) if it not in taken]


def test_a_drop_of_thousands_of_scattered_messages_has_taken_effect_when_it_ends(shelf):
    shelf.mixed(range(6000), every=2)
    progress, _ = shelf.move(action="Drop", filter=REJECTED)
    assert progress.processed == 3000 and shelf.outcome() == ([], [*range(1, 6000, 2)])


def test_a_replay_keeps_to_its_rate(shelf):
    shelf.mixed(range(31))
    began = time.monotonic()
    shelf.move(ratePerSecond=20)
    assert time.monotonic() - began >= 1.45 and shelf.replays() == 31


def test_a_deleted_replay_leaves_no_duplicate(shelf):
    shelf.mixed(range(3000))
    mover = shelf.mover(shelf.begin(), ratePerSecond=100)

    async def delete_midway():
        leg = asyncio.create_task(mover.leg())
        while not await asyncio.to_thread(shelf.replays):
            await asyncio.sleep(0.02)
        leg.cancel()
        await asyncio.wait([leg])
        await mover.tidy()

    asyncio.run(delete_midway())
    replayed, left = shelf.outcome()
    assert replayed and left and replayed + left == [*range(3000)]


def test_an_action_ends_when_someone_has_removed_the_dead_letters(shelf):
    shelf.mixed(range(5))
    progress = shelf.begin()
    shelf.purge()
    shelf.finish(shelf.mover(progress))
    assert progress.processed == 0
