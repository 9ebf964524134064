"""What can happen to a message, and what can be decided about it. Times are Unix milliseconds."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


@dataclass(frozen=True, slots=True)
class History:
    """What a message has been charged with so far. It travels with the message."""

    attempts: int = 0
    crashes: int = 0
    busy_since: int | None = None
    # It has once been spared a crash that nobody could vouch for.
    doubted: bool = False


class Event(Enum):
    DONE = auto()
    REJECTED = auto()
    FAILED = auto()
    BUSY = auto()
    TIMED_OUT = auto()
    # The connection to the app ended before its reply.
    CUT = auto()
    # The broker had handed the message out before, and nobody settled it.
    REDELIVERED = auto()
    # The app never saw the message.
    UNTRIED = auto()


@dataclass(frozen=True, slots=True)
class Report:
    """One event, with the circumstances that say whether it is evidence against the message."""

    event: Event
    # The app's own words may quote the payload, so `detail` goes only on the message, never in a log.
    summary: str = ""
    detail: str = ""
    retry_after_ms: int | None = None
    # The app had no other message at the time.
    alone: bool = False
    others_succeeded: bool = False
    # Since this message first failed, another has been sent and has succeeded. No outage explains both.
    singled_out: bool = False
    # A solo run broke off elsewhere. Its pod may have died, or only lost the broker.
    hearsay: bool = False
    # The pod is shutting down.
    stopping: bool = False


class Reason(StrEnum):
    REJECTED = "rejected"
    RETRIES_EXHAUSTED = "retries-exhausted"
    CRASHED = "crashed"


@dataclass(frozen=True, slots=True)
class Done:
    pass


@dataclass(frozen=True, slots=True)
class Retry:
    history: History
    delay_ms: int = 0


@dataclass(frozen=True, slots=True)
class Isolate:
    """Run it again with no other message in the pod."""

    history: History


@dataclass(frozen=True, slots=True)
class DeadLetter:
    history: History
    reason: Reason


Verdict = Done | Retry | Isolate | DeadLetter
