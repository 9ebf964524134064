"""The invariants that sidecar/kafka/window.py states, through any run of verdicts, gaps and deaths."""

from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, Mark, Standing, decode, encode
from poisonpolicy.sidecar.kafka.doubts import MOST_ALONE, MOST_NAMED
from poisonpolicy.sidecar.kafka.window import MOST_MARKED, MOST_OPEN, Window
from poisonpolicy.verdict.events import History

FOR_EVER = 10**15


@dataclass(eq=False)
class Record:
    offset: int
    lane: str | None = None
    size: int = 1
    history: History = History()  # noqa: RUF009


def open_window(start):
    return Window(start, lambda record: record.lane)


class Partition(RuleBasedStateMachine):
    """`log` is the broker's records. `done` is what this owner may believe finished."""

    @initialize()
    def begin(self):
        self.log, self.end, self.done, self.attempts = {}, 0, set(), {}
        self.stored = (0, "", set(), {})
        self.since_commit = set()
        self.take_over()

    @rule(lanes=st.lists(st.sampled_from([None, "a", "a", "b", "gap"]), min_size=1, max_size=8))
    def produce(self, lanes):
        for lane in lanes:
            if lane != "gap":
                self.log[self.end] = lane
            self.end += 1

    @precondition(lambda self: self.log)
    @rule(data=st.data())
    def compact(self, data):
        offset = data.draw(st.sampled_from(sorted(self.log)))
        if offset >= self.window.position:
            del self.log[offset]

    @rule(count=st.integers(1, 12), overlap=st.integers(0, 2))
    def fetch(self, count, overlap):
        ahead = [it for it in self.log if it >= self.window.position - overlap]
        for offset in ahead[:count]:
            self.window.add(Record(offset, self.log[offset]))
        if len(ahead) < count:
            self.window.end_at(self.end)

    @rule(records=st.sampled_from([1, 2, 6, 2 * MOST_ALONE]), answered=st.booleans())
    def commit(self, records, answered=True):
        self.window.extend_lease(records)
        checkpoint = self.window.checkpoint()
        self.stored = checkpoint.offset, encode(checkpoint), set(self.done), dict(self.attempts)
        self.named = set(checkpoint.marks)
        if answered:
            self.leased_to = checkpoint.lease_end
            self.window.confirm_lease()
        self.since_commit = set(self.running)

    @rule(count=st.integers(1, 4))
    def start(self, count):
        for _ in range(count):
            if record := self.window.take(self.leased_to):
                assert record.offset < self.leased_to
                if record.offset in self.suspected:
                    assert record.offset in self.named - self.named_before, "a suspect ran in company unnamed"
                    self.suspected.discard(record.offset)
                self.note_start(record)

    @precondition(lambda self: self.window.first_suspect)
    @rule()
    def start_alone(self):
        self.note_start(record := self.window.take_suspect())
        self.suspected.discard(record.offset)
        self.commit(1)

    def note_start(self, record):
        assert record.offset not in self.running.keys() | self.done
        assert record.history.attempts == self.attempts.get(record.offset, 0)
        earlier = [it for it, lane in self.log.items() if it < record.offset and lane == record.lane]
        assert record.lane is None or self.done.issuperset(earlier), "it overtook one of its lane"
        self.running[record.offset] = record
        self.since_commit.add(record.offset)

    @precondition(lambda self: self.running)
    @rule(data=st.data(), standing=st.sampled_from([None, None, Standing.WAITING, Standing.SUSPECT]))
    def end_one(self, data, standing):
        record = self.running.pop(data.draw(st.sampled_from(sorted(self.running))))
        if standing is None:
            self.window.finish(record)
            self.done.add(record.offset)
        else:
            self.attempts[record.offset] = record.history.attempts + 1
            self.window.put_back(record, Mark(standing, History(self.attempts[record.offset]), 5))

    @rule(count=st.integers(0, 2))
    def let_time_pass(self, count):
        self.window.wake(FOR_EVER)
        self.window.pass_over(count)

    @rule()
    def take_over(self):
        offset, text, done, attempts = self.stored
        self.done, self.attempts = set(done), dict(attempts)
        self.suspected = self.since_commit - self.done
        start = decode(offset, text).taken_over(1, 1, FOR_EVER)
        self.window, self.named, self.named_before = open_window(start), set(), set(start.marks)
        self.running, self.leased_to = {}, 0

    @invariant()
    def a_checkpoint_calls_finished_just_what_is(self):
        checkpoint = self.window.checkpoint()
        for offset in self.log:
            said = offset < checkpoint.offset or (
                offset < checkpoint.reach and offset not in checkpoint.unfinished
            )
            assert said == (offset in self.done)

    def teardown(self):
        """Whatever has happened, successes alone bring the commit to the partition's end."""
        if not hasattr(self, "window"):
            return
        self.fetch(len(self.log) + 1, 0)
        for _ in range(len(self.log) + 1):
            self.let_time_pass(0)
            self.commit(1)
            self.start_alone() if self.window.first_suspect else self.start(1)
            for record in self.running.values():
                self.window.finish(record)
            self.done |= self.running.keys()
            self.running = {}
        checkpoint = self.window.checkpoint()
        assert (checkpoint.offset, checkpoint.marks, checkpoint.suspects) == (self.end, {}, 0)
        assert (len(self.window), self.window.size) == (0, 0)


TestPartition = Partition.TestCase
TestPartition.settings = settings(max_examples=150, stateful_step_count=60)


def test_records_past_the_window_wait_for_room_and_the_lease_covers_records_not_offsets():
    window = open_window(Checkpoint(0))
    records = [Record(1000 * number) for number in range(MOST_OPEN + 1)]
    for record in records:
        window.add(record)
    window.extend_lease(10)
    assert window.checkpoint().lease_end == records[9].offset + 1

    assert list(iter(lambda: window.take(FOR_EVER), None)) == records[:-1]
    window.finish(records[5])
    assert window.take(FOR_EVER) is records[-1]


def test_no_fresh_record_starts_while_the_most_are_waiting_for_a_retry():
    window = open_window(Checkpoint(0))
    for offset in range(MOST_OPEN):
        window.add(Record(offset))
    while record := window.take(FOR_EVER):
        window.put_back(record, Mark(history=History(1), not_before=5))
    assert (window.checkpoint().retrying, window.fresh) == (MOST_MARKED, 0)

    window.wake(5)
    assert MOST_MARKED in {window.take(FOR_EVER).offset for _ in range(2)}


def test_passing_over_reaches_past_a_window_that_is_full_of_failures():
    window = open_window(Checkpoint(0))
    for offset in range(3 * MOST_OPEN):
        window.add(Record(offset))
    window.pass_over(2 * MOST_OPEN)
    assert 2 * MOST_OPEN in {window.take(FOR_EVER).offset for _ in range(2)}
    assert window.checkpoint().finished == 0


@pytest.mark.parametrize("lanes", [1, 7, MOST_OPEN])
def test_a_killer_deep_in_a_long_lease_costs_one_more_crash_and_few_solo_runs(lanes):
    killer, stored, crashes, solo_runs = 900, Checkpoint(0, lease_end=MOST_OPEN), 0, []
    while killer not in solo_runs:
        window = open_window(stored)
        for offset in range(stored.offset, MOST_OPEN):
            window.add(Record(offset, str(offset % lanes)))
        while killer not in solo_runs:
            if window.first_suspect:
                solo_runs.append((record := window.take_suspect()).offset)
            elif (record := window.take(stored.lease_end)) is None:
                assert window.has_ready
                window.extend_lease(16)
                stored = window.checkpoint()
                window.confirm_lease()
                continue
            elif record.offset == killer:
                crashes += 1
                assert crashes == 1
                break
            window.finish(record)
    assert len(solo_runs) <= MOST_NAMED
