"""However a replay is interrupted, it loses nothing, keeps its limit, and takes nothing that died later."""

import asyncio
from contextlib import suppress
from copy import copy

import pytest

from poisonpolicy.brokers.rabbitmq.reading import WINDOW
from tests.support.triage import dead, fill, mixed, numbers_in


class KilledError(Exception):
    pass


def run_with_kills(desk, progress, every, between=lambda: None, **spec):
    """Kill it at every so many saves, just before one and just after in turn. What was saved survives."""
    saved, saves, kills = copy(progress), 0, 0

    async def save():
        nonlocal saved, saves
        saves += 1
        if saves % every or kills % 2:
            saved = copy(progress)
        if saves % every == 0:
            raise KilledError

    while True:
        progress = copy(saved)
        move = desk.mover(progress, save, **spec)
        with suppress(KilledError):
            desk.finish(move)
            return move, kills
        kills += 1
        between()


@pytest.mark.parametrize(("window", "limit"), [(WINDOW, None), (WINDOW, 250), (60, None), (60, 150)])
def test_kills_around_each_save_change_nothing_of_the_outcome(rig, desk, window, limit):
    fill(rig, mixed(range(900)))
    progress, later = desk.progress(window), []

    def more_die():
        later.append(1000 + len(later))
        fill(rig, [dead(later[-1], "rejected")])

    # A rate makes batches of twice its size.
    rate = {"ratePerSecond": 50} if window == WINDOW else {}
    spec = {"filter": {"reasons": ["rejected"]}, "limit": limit} | rate
    move, kills = run_with_kills(desk, progress, 2 if rate else 3, more_die, **spec)

    taken = [*range(0, 900, 3)][:limit]
    assert kills >= 2 and move.progress.processed == len(taken)
    assert numbers_in(rig, "orders.poison.due") == taken
    left = numbers_in(rig, "orders.dlq")
    assert [it for it in left if it < 1000] == [it for it in range(900) if it not in taken]
    assert sorted(it for it in left if it >= 1000) == later


def test_the_limit_holds_among_identical_messages(rig, desk):
    fill(rig, [dead(7)] * 200)
    move, kills = run_with_kills(desk, desk.progress(20), 3, limit=130)
    assert kills >= 2 and move.progress.processed == 130
    assert (len(numbers_in(rig, "orders.poison.due")), len(numbers_in(rig, "orders.dlq"))) == (130, 70)


def test_a_cancelled_replay_leaves_no_duplicate(rig, desk):
    fill(rig, mixed(range(3000)))
    move = desk.mover(desk.progress(), ratePerSecond=1000)

    async def cancel_midway():
        leg = asyncio.create_task(move.leg(desk.queue))
        while not 0 < desk.queue.floor < 2800:
            await asyncio.sleep(0.005)
        leg.cancel()
        await asyncio.wait([leg])

    asyncio.run(cancel_midway())
    replayed, left = numbers_in(rig, "orders.poison.due"), numbers_in(rig, "orders.dlq")
    assert replayed and left and replayed + left == [*range(3000)]
