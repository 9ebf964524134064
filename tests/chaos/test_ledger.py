import pytest

from tests.chaos.faults import schedule
from tests.chaos.ledger import Ledger, policy_of
from tests.chaos.suite import KAFKA, RABBITMQ


def audit(confirmed, history, unconfirmed=(), still_queued=(), aborted=()):
    """`history` is a list of (what happened, body), a second apart."""
    ledger = Ledger()
    ledger.sent([*confirmed, *unconfirmed, *aborted])
    ledger.abort(aborted)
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
            ["fail a-1/0", "ok a-2/0"],
            [("tried", "fail a-1/0"), ("handled", "ok a-2/0"), ("dead", "fail a-1/0")],
            {"out of order": ["ok a-2/0"]},
        ),
    ],
)
def test_each_broken_promise_is_found_and_named(confirmed, history, expected):
    found = audit(confirmed, history)

    assert broken(found) == expected
    assert not found.passed


def test_order_is_judged_within_a_line_and_a_late_duplicate_is_counted_but_does_not_break_it():
    published = ["ok a-1/0", "ok a-2/1", "ok b-3/0", "ok a-4/0"]
    history = ["ok b-3/0", "ok a-2/1", "ok a-1/0", "ok a-4/0", "ok a-1/0"]

    found = audit(published, [("handled", body) for body in history])

    assert found.passed
    assert found.figures["duplicates behind a later message of their line"] == 1


def test_an_aborted_record_must_not_reach_the_app():
    found = audit([], [("tried", "ok a-1")], aborted=["ok a-1", "ok a-2"])

    assert broken(found) == {"aborted, yet delivered": ["ok a-1"]}


def test_a_message_left_in_a_queue_is_stuck_and_not_lost():
    assert broken(audit(["ok a-1"], [], still_queued=["ok a-1"])) == {"stuck in a queue": ["ok a-1"]}


def test_duplicates_are_counted_and_an_unconfirmed_publish_may_vanish():
    history = [("handled", "ok a-2"), ("dead", "fail a-1")] * 2

    found = audit(["fail a-1", "ok a-2"], history, unconfirmed=["ok a-3"])

    assert found.passed
    assert (found.figures["duplicates handled"], found.figures["duplicates dead-lettered"]) == (1, 1)


@pytest.mark.parametrize("plan", [RABBITMQ, KAFKA], ids=lambda plan: plan.broker)
@pytest.mark.parametrize("count", [1, 16, 200])
def test_a_seed_fixes_the_schedule_which_has_enough_faults_and_every_kind(count, plan):
    kinds = plan.kinds.values()
    lanes = schedule(7, count, 60, kinds)

    names = [fault.name for faults in lanes.values() for _, fault in faults]
    assert len(names) >= count
    assert set(names) == plan.kinds.keys()
    assert lanes == schedule(7, count, 60, kinds) != schedule(8, count, 60, kinds)
