"""Telling an outage from poison: when every message fails, the fault is not theirs."""

from collections.abc import Hashable
from typing import NamedTuple

from poisonpolicy.api.settings import Rules

# Once the grace is over, this lets a run of real poison end without letting a long outage drain the queue.
CHARGE_INTERVAL_MS = 30_000


class Memory(NamedTuple):
    """What a breaker hands on, so that an app that takes its whole pod down is not trusted anew each time."""

    streak: int = 0
    wary: bool = False
    opened_at: int | None = None


class Breaker:
    """Opens when enough different messages fail in a row. One success closes it."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._failed: set[Hashable] = set()
        self.streak = 0
        self._crowd = 0
        self._next_charge = 0
        self._recalled = False
        self.opened_at: int | None = None
        # A message was condemned in a way that an outage would also explain, and none has succeeded since.
        self.wary = False

    @property
    def memory(self) -> Memory:
        return Memory(self.streak, self.wary, self.opened_at)

    def recall(self, memory: Memory) -> None:
        """It counts only where it tells of more failures than this breaker knows."""
        if self._rules.breaker_failures and memory[:2] > self.memory[:2]:
            self.streak, self.wary, self.opened_at = memory
            self._next_charge = (memory.opened_at or 0) + self._rules.breaker_grace_ms
            self._recalled = True

    @property
    def awaits_evidence(self) -> bool:
        """Whether the next few messages could still show the latest failures to be an outage."""
        return self.streak > 0 and self.opened_at is None

    def succeeded(self) -> None:
        self._failed.clear()
        self.streak = self._crowd = 0
        self.wary = self._recalled = False
        self.opened_at = None

    def upholds(self, message_id: Hashable, first_charge: bool, now: int) -> bool:
        """Record a failure, and say whether it counts against the message."""
        if not self._rules.breaker_failures:
            return True
        if self.opened_at is not None:
            if now < self._next_charge:
                return False
            self._next_charge = now + CHARGE_INTERVAL_MS
            return True
        # A first charge is a new message even where a publisher gives them all one id.
        # A recalled streak has already counted those that were charged before.
        self.streak += first_charge or not (self._recalled or message_id in self._failed)
        self._failed.add(message_id)
        return not self._opens(self.streak, now)

    def saw_retrying(self, count: int) -> None:
        if self.awaits_evidence:
            self._crowd = max(self._crowd, count)

    def opens_for_crowd(self, now: int) -> bool:
        """Replicas share the messages of an outage, so none of them may see enough fail by itself."""
        return self._opens(self._crowd, now)

    def _opens(self, failing: int, now: int) -> bool:
        if failing >= self._rules.breaker_failures:
            self.opened_at = now
            self._next_charge = now + self._rules.breaker_grace_ms
        return self.opened_at is not None

    def condemned(self) -> None:
        """A message has used up its attempts or its crashes."""

    def filed(self, is_safe: bool) -> None:
        """The dead letter of the one that was condemned is safe, or has been given up."""


class HeadBreaker(Breaker):
    """The breaker of an ordered queue, where only the first message can be tried.

    One head that is condemned may be poison. If the next fails too, it is held free for the grace.
    """

    def upholds(self, message_id: Hashable, first_charge: bool, now: int) -> bool:
        if not self.wary:
            return True
        if self.opened_at is None:
            self.opened_at = now
        return now - self.opened_at >= self._rules.breaker_grace_ms

    def condemned(self) -> None:
        self.wary = self._rules.breaker_failures > 0
        self.opened_at = None


class LanesBreaker(HeadBreaker):
    """The breaker of ordered partitions or keys, which have one head each.

    With enough heads an outage shows in their number. With too few, it shows as it does in a single queue.

    A head whose dead letter is never written is heard again, and must not pass for the next one to fail.
    So until it is safe, the state from before it was condemned is what is handed on, or gone back to.
    """

    _before_condemning: Memory | None = None

    @property
    def memory(self) -> Memory:
        return self._before_condemning or super().memory

    def succeeded(self) -> None:
        self._before_condemning = None
        super().succeeded()

    def upholds(self, message_id: Hashable, first_charge: bool, now: int) -> bool:
        return (HeadBreaker if self.wary else Breaker).upholds(self, message_id, first_charge, now)

    def condemned(self) -> None:
        if self.wary or self.opened_at is None:
            self._before_condemning = self.memory
            super().condemned()

    def filed(self, is_safe: bool) -> None:
        if self._before_condemning and not is_safe:
            _, self.wary, self.opened_at = self._before_condemning
        self._before_condemning = None
