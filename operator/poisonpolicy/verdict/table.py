"""The verdict on one message, taken by itself. `judge` then weighs it against what the others did."""

from dataclasses import dataclass, replace

from poisonpolicy.api.settings import Rules
from poisonpolicy.verdict.events import (
    DeadLetter,
    Done,
    Event,
    History,
    Isolate,
    Reason,
    Report,
    Retry,
    Verdict,
)


@dataclass(frozen=True, slots=True)
class Charge:
    """There is evidence against the message, unless the app turns out to fail on everything."""

    upheld: Retry | Isolate | DeadLetter
    waived: Retry | Isolate

    @property
    def is_crash(self) -> bool:
        return isinstance(self.waived, Isolate)


def weigh(rules: Rules, history: History, report: Report, now: int) -> Verdict | Charge:
    match report.event:
        case Event.DONE:
            return Done()
        case Event.REDELIVERED if report.hearsay and not history.doubted:
            return Isolate(replace(history, doubted=True))
        case Event.CUT | Event.REDELIVERED if report.alone and not report.stopping:
            return _crash(rules, history)
        case Event.CUT | Event.REDELIVERED:
            return Isolate(history)
        case Event.TIMED_OUT if not (report.alone or report.others_succeeded):
            return Isolate(history)
        case _ if report.stopping or report.event is Event.UNTRIED:
            return Retry(history)
        case Event.REJECTED:
            return DeadLetter(replace(history, attempts=history.attempts + 1), Reason.REJECTED)
        case Event.BUSY if history.busy_since is None or now - history.busy_since < rules.breaker_grace_ms:
            since = now if history.busy_since is None else history.busy_since
            return Retry(
                replace(history, busy_since=since), covering_delay(rules, report.retry_after_ms or 0)
            )
        case _:
            return _attempt(rules, history)


def covering_delay(rules: Rules, at_least_ms: int) -> int:
    """The shortest backoff step that is long enough, or else the longest: only those have wait queues."""
    long_enough = [delay for delay in rules.backoff_ms if delay >= at_least_ms]
    return min(long_enough) if long_enough else max(rules.backoff_ms, default=0)


def _attempt(rules: Rules, history: History) -> Charge:
    charged = replace(history, attempts=history.attempts + 1)
    if charged.attempts > rules.max_retries:
        return Charge(DeadLetter(charged, Reason.RETRIES_EXHAUSTED), Retry(history))
    steps = rules.backoff_ms or (0,)
    return Charge(Retry(charged, steps[min(history.attempts, len(steps) - 1)]), Retry(history))


def _crash(rules: Rules, history: History) -> Charge:
    charged = replace(history, crashes=history.crashes + 1)
    if charged.crashes >= rules.max_crashes:
        return Charge(DeadLetter(charged, Reason.CRASHED), Isolate(history))
    return Charge(Isolate(charged), Isolate(history))
