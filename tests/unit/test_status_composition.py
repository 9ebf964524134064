"""What a status says, and when it is written."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.status import Reason
from poisonpolicy.controllers.conditions import Counts, policy_status
from poisonpolicy.controllers.outcome import Outcome, Problem
from poisonpolicy.controllers.pacing import Pace
from tests.support.health import kstatus
from tests.support.policies import check_invariants

count = st.none() | st.integers(0, 3)
counts = st.builds(Counts, count, count, count, count, count, st.none() | st.sampled_from(PauseCause))
problems = st.none() | st.builds(Problem, st.sampled_from(Reason), st.just("Do this."), st.booleans())
READY = Outcome("uid", 1)


@given(problems, counts)
def test_every_status_keeps_the_invariants_and_no_count_bears_on_health(problem, counts):
    status = policy_status(Outcome("uid", 1, problem), counts, {}, "then")
    resource = {"kind": "PoisonPolicy", "metadata": {"generation": 1}, "status": status}
    check_invariants(resource)
    assert (kstatus(resource) == "Current") == (problem is None)
    assert policy_status(Outcome("uid", 1, problem), counts, status, "later") == status


def write_times(readings):
    """The seconds at which status is written, given a reading each second, and what is written last."""
    pace, stored, times = Pace(), policy_status(READY, Counts(0, 0, 0, 0, 0), {}, ""), []
    for now, reading in enumerate(readings):
        status = policy_status(READY, reading, stored, "")
        if pace.allows(stored, status, now):
            assert status != stored
            pace.record(stored, status, now)
            stored = status
            times.append(now)
    return times, stored


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=60))
def test_dead_letters_are_written_at_most_every_5_seconds_and_never_later(readings):
    _, stored = write_times(
        [Counts(dead, backlog, 0, 0, 0) for dead, backlog in readings + readings[-1:] * 5]
    )
    assert stored["deadLetters"] == readings[-1][0]
    times, _ = write_times([Counts(dead, 0, 0, 0, 0) for dead, _ in readings])
    assert all(later - earlier >= 5 for earlier, later in pairwise(times))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=100))
def test_other_counts_are_written_at_most_every_30_seconds_and_never_later(backlogs):
    times, stored = write_times([Counts(0, backlog, 0, 0, 0) for backlog in backlogs + backlogs[-1:] * 30])
    assert all(later - earlier >= 30 for earlier, later in pairwise(times))
    assert stored["backlog"] == backlogs[-1]
