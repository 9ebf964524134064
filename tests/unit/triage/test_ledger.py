"""The ledger against a model of a queue, with a kill at any point."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poisonpolicy.api.action import Cursor
from poisonpolicy.triage.ledger import FINGERPRINT_BYTES, Fate, Ledger

# How many batches a leg completes, whether it saves one more, and how many of its last acks the broker loses.
KILLS = st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 6)), max_size=6)
BATCH = 3


@settings(max_examples=400)
@given(st.lists(st.booleans(), max_size=40), st.none() | st.integers(1, 20), st.booleans(), KILLS)
def test_any_kills_leave_the_outcome_of_a_run_with_none(matching, limit, rotating, kills):
    queue, newcomers = [*range(len(matching))], count(1000)
    saved = Cursor.model_validate({"policyUid": "", "window": 0, "ahead": len(queue), "rotating": rotating})
    taken = []

    for batches, saves_more, lost in [*kills, (100, False, 0)]:
        ledger, unread, acked, kept = Ledger(saved, limit, len(queue)), [*queue], [], 0
        for number in range(batches + saves_more):
            batch = []
            while len(batch) < BATCH and unread and ledger.wants_more:
                message = unread.pop(0)
                matches = message >= 1000 or matching[message]
                fate = ledger.decide(message.to_bytes(FINGERPRINT_BYTES), matches=matches)
                batch += [] if fate is Fate.HOLD else [(fate, message)]
            if not batch:
                break
            # Acks older than the batch before the one that is saved have been applied.
            saved, kept = ledger.cursor(), max(0, len(acked) - BATCH)
            if number < batches:
                acked += batch
                ledger.next_batch()
        for fate, message in acked[: max(kept, len(acked) - lost)]:
            queue.remove(message)
            (taken if fate is Fate.TAKE else queue).append(message)
        queue.append(next(newcomers))

    expected = [message for message, matches in enumerate(matching) if matches][:limit]
    assert taken == expected and saved.taken == len(expected)
    assert [it for it in queue if it < 1000] == [it for it in range(len(matching)) if it not in expected]


def test_a_message_that_the_filter_passes_over_is_never_taken_for_its_twin_in_doubt():
    # A fingerprint leaves out the routing key and the error, which a filter can tell apart.
    twin = bytes(FINGERPRINT_BYTES)
    cursor = Cursor.model_validate({"policyUid": "", "window": 2, "ahead": 2})
    for _ in ("killed before its ack", "resumed"):
        ledger = Ledger(cursor, None, 2)
        assert [ledger.decide(twin, matches=it) for it in (False, True)] == [Fate.HOLD, Fate.TAKE]
        cursor = ledger.cursor()
    assert cursor.taken == 1


@pytest.mark.parametrize("limit", [None, 7])
@pytest.mark.parametrize(("old", "sees_next"), [("a" * 10, True), ("a" * 10, False), ("abcde" * 2, True)])
def test_newcomers_let_no_identical_message_past_the_limit_or_the_boundary(old, sees_next, limit):
    queue = [it.encode() * FINGERPRINT_BYTES for it in old + "xyz"]
    ledger = Ledger(Cursor.model_validate({"policyUid": "", "window": 10, "ahead": 10}), limit, 10)
    fates = [ledger.decide(it, matches=True) for it in queue[:5]]
    ledger.upcoming = queue[5] if sees_next else None
    ledger = Ledger(ledger.cursor(), limit, 8)
    fates += [ledger.decide(it, matches=True) for it in queue[5:]]
    assert fates.count(Fate.TAKE) == ledger.taken == (limit or 10)
