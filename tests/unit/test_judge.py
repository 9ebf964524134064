"""The invariants that verdict/judge.py states, under any order of events."""

from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from poisonpolicy.api.settings import Rules
from poisonpolicy.verdict.breaker import CHARGE_INTERVAL_MS, Breaker, HeadBreaker, LanesBreaker
from poisonpolicy.verdict.events import DeadLetter, Done, Event, History, Isolate, Reason, Report, Retry
from poisonpolicy.verdict.judge import MOST_PASSED_OVER, PROBE_INTERVAL_MS, Judge
from poisonpolicy.verdict.throttle import LONGEST_HOLD_MS

RULES = st.builds(
    Rules,
    max_retries=st.integers(0, 3),
    max_crashes=st.integers(1, 3),
    backoff_ms=st.lists(st.sampled_from([0, 1000, 60_000]), max_size=3).map(tuple),
    breaker_failures=st.integers(0, 4),
    breaker_grace_ms=st.sampled_from([0, 5000, 600_000]),
)
REPORTS = st.builds(
    Report,
    st.sampled_from([*Event, Event.FAILED, Event.FAILED, Event.CUT]),
    retry_after_ms=st.none() | st.integers(0, 10**9),
    alone=st.booleans(),
    others_succeeded=st.booleans(),
    hearsay=st.booleans(),
    stopping=st.sampled_from([False, False, False, True]),
)
FAILED, DONE = Report(Event.FAILED), Report(Event.DONE)


@dataclass(eq=False)
class Message:
    id: int
    history: History = History()  # noqa: RUF009


class Court(RuleBasedStateMachine):
    """Messages are `queued` until heard, `heard` until ruled on, and `ended` once done or dead."""

    @initialize(
        rules=RULES, kind=st.sampled_from([Breaker, HeadBreaker, LanesBreaker]), concurrency=st.integers(1, 5)
    )
    def open(self, rules, kind, concurrency):
        self.rules, self.concurrency, self.now = rules, concurrency, 0
        self.judge = Judge(rules, concurrency, kind(rules))
        self.queued = [Message(number) for number in range(6)]
        self.heard, self.ended, self.published = {}, [], 6

    @rule(report=REPORTS, data=st.data())
    def hear(self, report, data):
        message = self.queued.pop(data.draw(st.integers(0, len(self.queued) - 1)))
        self.heard[message] = report
        was_calm, limit = self.judge.calm, self.judge.limit
        rulings = self.judge.hear(message, report, self.now)
        if was_calm and report.event is Event.DONE:
            # The sidecar skips the judge in this case, so nothing may depend on it.
            assert (len(rulings), self.judge.calm, self.judge.limit) == (1, True, limit)
        self.carry_out(rulings)
        self.queued.append(Message(self.published))
        self.published += 1

    @rule(milliseconds=st.sampled_from([1, 250, 20_000, 700_000]))
    def time_passes(self, milliseconds):
        self.now += milliseconds
        self.judge.starting(self.now)

    @rule(count=st.integers(0, 5))
    def other_replicas_retry(self, count):
        self.judge.saw_retrying(count)

    @precondition(lambda self: self.heard)
    @rule(quiet=st.booleans())
    def nothing_more_comes(self, quiet):
        rulings = self.judge.fall_quiet(self.now) if quiet else self.judge.dismiss()
        assert quiet or all(ruling.verdict.history == ruling.case.history for ruling in rulings)
        self.carry_out(rulings)
        assert not self.heard

    def carry_out(self, rulings):
        for message, report, verdict in rulings:
            assert self.heard.pop(message) is report
            # Only a success lets the original go without a copy.
            assert isinstance(verdict, Done) == (report.event is Event.DONE)
            if not isinstance(verdict, Done):
                self.check_evidence(message.history, report, verdict)
                message.history = verdict.history
            (self.queued if isinstance(verdict, Retry | Isolate) else self.ended).append(message)

    def check_evidence(self, before, report, verdict):
        attempts, crashes = (
            verdict.history.attempts - before.attempts,
            verdict.history.crashes - before.crashes,
        )
        assert (attempts, crashes) in [(0, 0), (1, 0), (0, 1)]
        assert not (report.stopping and attempts + crashes)
        if crashes:
            assert report.alone and report.event in (Event.CUT, Event.REDELIVERED)
        if crashes and report.event is Event.REDELIVERED and report.hearsay:
            assert before.doubted
        if attempts and report.event is Event.TIMED_OUT:
            assert report.alone or report.others_succeeded
        elif attempts and report.event is Event.BUSY:
            assert self.now - before.busy_since >= self.rules.breaker_grace_ms
        elif attempts:
            assert report.event in (Event.FAILED, Event.REJECTED)
        if isinstance(verdict, Retry):
            assert verdict.delay_ms in (0, *self.rules.backoff_ms)
        if isinstance(verdict, DeadLetter):
            assert attempts + crashes == 1
            assert {
                Reason.REJECTED: report.event is Event.REJECTED,
                Reason.RETRIES_EXHAUSTED: verdict.history.attempts == self.rules.max_retries + 1,
                Reason.CRASHED: verdict.history.crashes == self.rules.max_crashes,
            }[verdict.reason]

    @invariant()
    def no_message_is_lost_and_none_lives_past_its_limits(self):
        assert len({*self.queued, *self.heard, *self.ended}) == self.published
        assert all(it.history.attempts <= self.rules.max_retries for it in self.queued)
        assert all(it.history.crashes < self.rules.max_crashes for it in self.queued)
        assert bool(self.heard) == (self.judge.deferred_since is not None)

    @invariant()
    def intake_never_stops_for_good(self):
        assert 1 <= self.judge.limit <= self.concurrency
        assert self.judge.wait_ms(self.now) <= LONGEST_HOLD_MS


TestCourt = Court.TestCase
TestCourt.settings = settings(max_examples=150, stateful_step_count=40)


def run_until_settled(judge, queued, report, now, step_ms, most):
    """Hear the same report of each in turn. Returns the dead letters."""
    dead = []
    for _ in range(most):
        rulings = judge.hear(queued.pop(0), report, now) if queued else judge.fall_quiet(now)
        now += step_ms
        for message, _, verdict in rulings:
            message.history = verdict.history
            (dead if isinstance(verdict, DeadLetter) else queued).append(message)
    return dead


@given(RULES.filter(lambda it: it.breaker_failures and it.breaker_grace_ms), st.booleans(), st.data())
def test_an_outage_within_the_grace_condemns_nothing_while_enough_messages_are_in_play(rules, crashing, data):
    judge = Judge(rules, 10, Breaker(rules))
    queued = [Message(number) for number in range(rules.breaker_failures)]
    report = Report(Event.CUT, alone=True) if crashing else FAILED

    for now in range(40):
        message = queued.pop(data.draw(st.integers(0, len(queued) - 1)))
        for ruled, _, verdict in judge.hear(message, report, now):
            assert not isinstance(verdict, DeadLetter)
            ruled.history = verdict.history
            queued.append(ruled)


@given(RULES, st.sampled_from([Breaker, HeadBreaker]), st.integers(1, 8), st.booleans())
def test_poison_always_ends_dead_lettered_even_with_no_success_to_compare(rules, kind, count, crashing):
    poison = [Message(number) for number in range(count)]
    report = Report(Event.CUT, alone=True) if crashing else FAILED

    dead = run_until_settled(Judge(rules, 10, kind(rules)), poison.copy(), report, 0, CHARGE_INTERVAL_MS, 400)

    assert sorted(it.id for it in dead) == list(range(count))


def test_the_breaker_opens_even_where_every_message_has_the_same_id():
    judge = Judge(Rules(), 10, Breaker(Rules()))
    for _ in range(10):
        judge.hear(Message(1), FAILED, 0)
    assert judge.probing


def test_after_the_grace_one_probe_in_30_seconds_is_charged():
    rules = Rules(max_retries=0, breaker_failures=2, breaker_grace_ms=60_000)
    queued = [Message(number) for number in range(100)]

    dead = run_until_settled(Judge(rules, 10, Breaker(rules)), queued, FAILED, 0, 1000, 60 + 100)

    assert len(dead) == 4


def test_a_long_outage_moves_a_bounded_number_of_messages_untried():
    judge = Judge(Rules(), 10, Breaker(Rules()))
    for number in range(10):
        judge.hear(Message(number), FAILED, 0)

    passed_over = [judge.starting(now) for now in range(0, 600_000, PROBE_INTERVAL_MS)]

    assert sum(passed_over[:60]) == 0
    assert sum(passed_over) == MOST_PASSED_OVER


def test_one_message_that_is_always_busy_does_not_hold_back_others_that_succeed():
    judge = Judge(Rules(), 10, Breaker(Rules()))
    busy, message = Report(Event.BUSY, retry_after_ms=30_000), Message(0)
    (first,) = judge.hear(message, busy, 0)
    assert (first.verdict.delay_ms, judge.wait_ms(0)) == (60_000, 30_000)
    message.history = first.verdict.history
    judge.hear(Message(1), DONE, 59_000)

    (second,) = judge.hear(message, busy, 60_000)

    assert (second.verdict.delay_ms, judge.wait_ms(60_000)) == (60_000, 0)
