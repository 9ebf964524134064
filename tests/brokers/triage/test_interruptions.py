"""However a replay is interrupted, it loses nothing, keeps its limit, and takes nothing that died later."""

from contextlib import suppress
from copy import copy
from datetime import UTC, datetime

import pytest

from poisonpolicy.brokers.rabbitmq.reading import WINDOW
from tests.support.triage import dead, empty, fill, mixed, numbers_in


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
        move = desk.mover(progress, save, resumed=kills > 0, **spec)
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


@pytest.mark.parametrize("limit", [130, None])
def test_the_limit_and_the_boundary_hold_among_identical_messages(rig, desk, limit):
    fill(rig, [dead(7)] * 200)
    _, kills = run_with_kills(desk, desk.progress(20), 3, lambda: fill(rig, [dead(8)] * 30), limit=limit)
    taken, left = numbers_in(rig, "orders.poison.due"), numbers_in(rig, "orders.dlq")
    assert kills >= 2 and set(taken) == {7} and len(taken) + len(left) == 200 + 30 * kills
    # A kill can leave one batch behind.
    assert (limit or 200) - 20 * kills <= len(taken) <= (limit or 200)


BEGAN, LATER = datetime(2026, 5, 5, tzinfo=UTC), "2026-05-05T00:00:01.000Z"


@pytest.mark.parametrize("restarted", [True, False])
def test_an_interrupted_drop_leaves_what_has_refilled_an_emptied_queue(rig, desk, restarted):
    async def fail_once():
        if failures:
            raise failures.pop()

    fill(rig, mixed(range(5)))
    failures = [] if restarted else [KilledError]
    move = desk.mover(desk.progress(), fail_once, BEGAN, restarted, action="Drop", all=True, ratePerSecond=1)
    if not restarted:
        with pytest.raises(KilledError):
            desk.finish(move)
    empty(rig, "orders.dlq")
    fill(rig, [dead(it, at=LATER) for it in range(5, 12)])
    desk.finish(move)
    assert numbers_in(rig, "orders.dlq") == [*range(5, 12)]


def test_an_uninterrupted_action_takes_what_a_fast_clock_has_stamped(rig, desk):
    fill(rig, [dead(it, at=LATER) for it in range(5)])
    desk.finish(desk.mover(desk.progress(), began=BEGAN))
    assert numbers_in(rig, "orders.poison.due") == [*range(5)]
