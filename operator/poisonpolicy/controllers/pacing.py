"""When a changed status is worth a write. Every write wakes each tool that watches the resource. Pure."""

from dataclasses import dataclass
from math import inf
from typing import Any

from poisonpolicy.api.status import ConditionType
from poisonpolicy.controllers.conditions import Status

PROMPT_SECONDS = 5
RELAXED_SECONDS = 30

_COUNTS = ("backlog", "retrying", "suspects", "consumers", "sidecars")

_PROMPT_CONDITIONS = (ConditionType.CONSUMING, ConditionType.SIDECARS)


@dataclass(slots=True)
class Pace:
    """The times of one policy's latest writes. Any write carries all the latest counts."""

    anything: float = -inf
    dead_letters: float = -inf
    counts: float = -inf

    def allows(self, old: Status, new: Status, now: float) -> bool:
        if _readiness(old) != _readiness(new):
            return True
        if old.get("deadLetters") != new.get("deadLetters") and now - self.dead_letters >= PROMPT_SECONDS:
            return True
        if now - self.anything < PROMPT_SECONDS:
            return False
        if any(_condition(old, kind) != _condition(new, kind) for kind in _PROMPT_CONDITIONS):
            return True
        return old != new and now - self.counts >= RELAXED_SECONDS

    def record(self, old: Status, new: Status, now: float) -> None:
        """A count that first becomes known starts no wait, so that a new policy's first change shows soon."""
        self.anything = now
        if "deadLetters" in old and old["deadLetters"] != new.get("deadLetters"):
            self.dead_letters = now
        if any(name in old and old[name] != new.get(name) for name in _COUNTS):
            self.counts = now


def _readiness(status: Status) -> tuple[Any, Any]:
    return status.get("observedGeneration"), _condition(status, ConditionType.READY)


def _condition(status: Status, kind: ConditionType) -> Any:
    return next((it for it in status.get("conditions", []) if it["type"] == kind), None)
