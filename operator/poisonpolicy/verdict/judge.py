"""The fate of every message of one policy, and the pace at which the app gets them.

Invariants:
- Every hearing ends in exactly one ruling: at once, or from a later `hear`, `fall_quiet` or `dismiss`.
  Only `withdraw` ends one with none.
- Only a success gives `Done`. Every other verdict is a copy that must be safe before the original goes.
- A charge needs evidence against that one message, and none is made while the pod stops.
- A last charge waits for the next message. A success upholds it, an open breaker waives it, and so
  an outage condemns nothing while enough messages are in play, whatever `maxRetries` and the backoff are.
"""

from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, Protocol, TypeVar

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.settings import Rules
from poisonpolicy.verdict.breaker import Breaker, Memory
from poisonpolicy.verdict.events import DeadLetter, Event, History, Report, Verdict
from poisonpolicy.verdict.table import Charge, covering_delay, weigh
from poisonpolicy.verdict.throttle import Throttle

PROBE_INTERVAL_MS = 250

# A long pause may be a run of poison with healthy messages behind it. Probes then look deeper, by passing
# messages over untried. The cap keeps a real outage from moving the whole backlog.
LOOK_DEEPER_AFTER_MS = 15_000
PASSED_OVER_PER_PROBE = 32
MOST_PASSED_OVER = 5000


class Case(Protocol):
    @property
    def id(self) -> Hashable: ...

    @property
    def history(self) -> History: ...


C = TypeVar("C", bound=Case)


class Ruling(NamedTuple, Generic[C]):
    case: C
    report: Report
    verdict: Verdict


class Judge(Generic[C]):
    def __init__(self, rules: Rules, concurrency: int, breaker: Breaker) -> None:
        self._rules = rules
        self._concurrency = concurrency
        self._breaker = breaker
        self._throttle = Throttle(concurrency)
        self._deferred: list[tuple[C, Report, Charge]] = []
        self._crashing = False
        self._next_probe = 0
        self._passed_over = 0
        # A success shows that the pause was poison, and healthy messages may be among those passed over.
        # So many then start at full pace, even if the breaker opens again.
        self._owed_a_try = 0
        self.deferred_since: int | None = None
        # While this holds, a success changes nothing here, and there is no pace to keep.
        self.calm = True

    def hear(self, case: C, report: Report, now: int) -> list[Ruling[C]]:
        finding = weigh(self._rules, case.history, report, now)
        if report.event is Event.DONE:
            self._breaker.succeeded()
            self._throttle.succeeded()
            if self._passed_over:
                self._owed_a_try, self._passed_over = 2 * self._passed_over, 0
            unthrottled = self._throttle.limit == self._concurrency and self._throttle.held_until <= now
            self.calm = unthrottled and not self._owed_a_try
        elif report.event is Event.BUSY:
            self._slow_down(case.history, report.retry_after_ms, now)
        elif report.event is Event.TIMED_OUT and not (report.alone or report.others_succeeded):
            # The app may have fewer workers than we have requests.
            self.calm = False
            self._throttle.narrow()

        if isinstance(finding, Charge):
            return self._charge(case, report, finding, now)
        ruling = Ruling(case, report, finding)
        return [ruling, *self._uphold()] if report.event is Event.DONE else [ruling]

    def _uphold(self) -> list[Ruling[C]]:
        return [Ruling(case, report, charge.upheld) for case, report, charge in self._take_deferred()]

    def fall_quiet(self, now: int) -> list[Ruling[C]]:
        """This replica has no message left to try."""
        if self._deferred and self._breaker.opens_for_crowd(now):
            return self.dismiss()
        rulings = []
        # Those that were singled out go first, as the others may make the breaker wary.
        for case, report, charge in sorted(self._take_deferred(), key=lambda each: not each[1].singled_out):
            if self._breaker.wary:
                rulings.append(Ruling(case, report, charge.waived))
            else:
                rulings.append(self._condemn(case, report, charge))
        return rulings

    def _condemn(self, case: C, report: Report, charge: Charge) -> Ruling[C]:
        if not report.singled_out:
            self._breaker.condemned()
        return Ruling(case, report, charge.upheld)

    def recall(self, memory: Memory) -> None:
        """Take over from the breaker of a process that had these messages before."""
        self.calm = False
        self._breaker.recall(memory)

    def saw_retrying(self, count: int) -> None:
        """So many messages of all replicas are waiting out a backoff."""
        self._breaker.saw_retrying(count)

    @property
    def streak(self) -> int:
        """How many different messages have failed since the latest success, while the breaker is closed."""
        return self._breaker.streak if self._breaker.awaits_evidence else 0

    def dismiss(self) -> list[Ruling[C]]:
        """Waive the charges that were waiting for evidence."""
        return [Ruling(case, report, charge.waived) for case, report, charge in self._take_deferred()]

    def withdraw(self, is_gone: Callable[[C], bool]) -> None:
        """Make no ruling on messages that another replica is to have. Their last failure is heard there."""
        self._deferred = [each for each in self._deferred if not is_gone(each[0])]
        if not self._deferred:
            self.deferred_since = None

    @property
    def probing(self) -> bool:
        return self._breaker.opened_at is not None and not self._owed_a_try

    @property
    def limit(self) -> int:
        """How many messages the app may have at once."""
        return 1 if self.probing else self._throttle.limit

    def wait_ms(self, now: int) -> int:
        """How long until the next message may start."""
        return max(self._throttle.held_until - now, self._next_probe - now if self.probing else 0, 0)

    def starting(self, now: int) -> int:
        """Record that a message starts. Returns how many fresh ones to pass over before the next."""
        if self._breaker.opened_at is None or self._owed_a_try:
            self._owed_a_try = max(self._owed_a_try - 1, 0)
            return 0
        self._next_probe = now + PROBE_INTERVAL_MS
        if now - self._breaker.opened_at < LOOK_DEEPER_AFTER_MS:
            return 0
        count = min(PASSED_OVER_PER_PROBE, MOST_PASSED_OVER - self._passed_over)
        self._passed_over += count
        return count

    def pause_cause(self, now: int) -> PauseCause | None:
        if self.probing:
            return PauseCause.APP_CRASHING if self._crashing else PauseCause.APP_FAILING
        return PauseCause.APP_BUSY if self._throttle.held_until > now else None

    def _slow_down(self, history: History, retry_after_ms: int | None, now: int) -> None:
        self.calm = False
        asked = retry_after_ms or 0
        waits_by_itself = history.busy_since is not None and covering_delay(self._rules, asked) >= asked
        self._throttle.busy(retry_after_ms, waits_by_itself, now)

    def _charge(self, case: C, report: Report, charge: Charge, now: int) -> list[Ruling[C]]:
        self.calm = False
        self._crashing = charge.is_crash
        first_charge = not (case.history.attempts or case.history.crashes)
        if not self._breaker.upholds(case.id, first_charge, now):
            return [Ruling(case, report, charge.waived), *self.dismiss()]
        if isinstance(charge.upheld, DeadLetter):
            if self._breaker.awaits_evidence:
                self._deferred.append((case, report, charge))
                if self.deferred_since is None:
                    self.deferred_since = now
                return []
            return [self._condemn(case, report, charge)]
        return [Ruling(case, report, charge.upheld)]

    def _take_deferred(self) -> list[tuple[C, Report, Charge]]:
        deferred, self._deferred = self._deferred, []
        self.deferred_since = None
        return deferred
