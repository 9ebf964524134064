import pytest

from tests.chaos.faults import FAULTS, schedule
from tests.chaos.ledger import Ledger, policy_of


def audit(confirmed, history, unconfirmed=(), still_queued=()):
    """`history` is a list of (what happened, body), a second apart. The policy `strict` is ordered."""
    ledger = Ledger("strict")
    ledger.sent([*confirmed, *unconfirmed])
    ledger.confirm(confirmed)
    for at, (happened, body) in enumerate(history):
        ledger.called(body, at)
        if happened == "handled":
            ledger.handled(body, at)
        elif happened.startswith("dead"):
            ledger.dead_lettered(body, policy_of(body) if happened == "dead" else "another", at)
    return ledger.audit(still_queued)


def broken(found):
    return {name: bodies for name, bodies in found.violations.items() if bodies}


@pytest.mark.parametrize(
    ("confirmed", "history", "expected"),
    [
        (["ok a-1"], [("tried", "ok a-1")], {"lost": ["ok a-1"]}),
        (["flaky=1 a-1"], [("dead", "flaky=1 a-1")], {"healthy dead-lettered": ["flaky=1 a-1"]}),
        (["ok a-1"], [("handled", "ok a-1"), ("dead", "ok a-1")], {"healthy dead-lettered": ["ok a-1"]}),
        (["kill a-1"], [("handled", "kill a-1")], {"poison not dead-lettered": ["kill a-1"]}),
        ([], [("dead", "fail a-1")], {"altered or misplaced": ["fail a-1"]}),
        ([], [("dead elsewhere", "fail a-1")], {"altered or misplaced": ["fail a-1", "fail a-1"]}),
        (
            ["fail strict-1", "ok strict-2"],
            [("tried", "fail strict-1"), ("handled", "ok strict-2"), ("dead", "fail strict-1")],
            {"out of order": ["ok strict-2"]},
        ),
    ],
)
def test_each_broken_promise_is_found_and_named(confirmed, history, expected):
    found = audit(confirmed, history)

    assert broken(found) == expected
    assert not found.passed


def test_a_message_left_in_a_queue_is_stuck_and_not_lost():
    assert broken(audit(["ok a-1"], [], still_queued=["ok a-1"])) == {"stuck in a queue": ["ok a-1"]}


def test_duplicates_are_counted_and_an_unconfirmed_publish_may_vanish():
    history = [("handled", "ok a-2"), ("dead", "fail a-1")] * 2

    found = audit(["fail a-1", "ok a-2"], history, unconfirmed=["ok a-3"])

    assert found.passed
    assert (found.figures["duplicates handled"], found.figures["duplicates dead-lettered"]) == (1, 1)


@pytest.mark.parametrize("count", [1, 16, 200])
def test_a_seed_fixes_the_schedule_which_has_enough_faults_and_every_kind(count):
    lanes = schedule(7, count, 60, FAULTS)

    names = [fault.name for faults in lanes.values() for _, fault in faults]
    assert len(names) >= count
    assert set(names) == FAULTS.keys()
    assert lanes == schedule(7, count, 60, FAULTS) != schedule(8, count, 60, FAULTS)
