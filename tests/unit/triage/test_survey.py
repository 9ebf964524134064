"""A survey narrows a Kafka action to the oldest matches, and rotates only where it has to."""

from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.api.action import Stretch
from poisonpolicy.triage.survey import Survey


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans())), st.none() | st.integers(1, 8))
def test_the_stretches_take_the_oldest_matches_and_leave_the_rest_in_order(history, limit):
    # Offsets have gaps, as transactions leave them.
    records = [(partition, offset, matches) for offset, (partition, matches) in enumerate(history)]
    survey = Survey(
        [Stretch(partition=it, next=0, cut=len(records), end=len(records)) for it in range(3)], limit
    )
    all(survey.see(*it) for it in records)
    stretches = {it.partition: it for it in survey.stretches()}
    wanted = [it for it in records if it[2]][:limit]

    for partition in range(3):
        own = [it for it in records if it[0] == partition]
        cut, end = (it.cut, it.end) if (it := stretches.get(partition)) else (0, 0)
        taken = [it for it in own if it[1] < cut and it[2]]
        rotated = [it for it in own if it[1] < end and it not in taken]
        assert taken == [it for it in wanted if it[0] == partition]
        assert [it for it in own if it[1] >= end] + rotated == [it for it in own if it not in taken]
        assert bool(rotated) == (taken != own[: len(taken)])
