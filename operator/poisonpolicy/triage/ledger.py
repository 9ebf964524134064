"""The books of a replay or drop, kept so that it can be killed at any moment and carry on.

A queue has no positions, so the action counts: it began with so many messages, and those are the ones at
the head. That needs no clock, and holds for messages that carry no time of death.

Each batch is counted as settled, and its fingerprints are saved, before any of it is touched. After an
interruption, a message with one of those fingerprints was not settled after all. It gets its fate again and
is not counted again, so neither the limit nor the boundary moves.

Where the message after a batch is identical to one in it, nothing could tell the two apart later. No
fingerprints are saved then, so what was not settled is counted twice: the action takes too few, not too many.
"""

from base64 import b64decode, b64encode
from collections import Counter, deque
from enum import Enum, auto
from math import inf

from poisonpolicy.api.action import Cursor

FINGERPRINT_BYTES = 6


class Fate(Enum):
    # Replay or drop it.
    TAKE = auto()
    # Move it to the end of the queue.
    ROTATE = auto()
    # Leave it unacknowledged, so that the broker puts it back in its place.
    HOLD = auto()


_Entry = tuple[Fate, bytes]


class Ledger:
    """For one reading of the queue from its head. `depth` is how many messages the queue has now."""

    def __init__(self, cursor: Cursor, limit: int | None, depth: int) -> None:
        self._start = cursor
        self._limit = inf if limit is None else limit
        self.ahead, self.taken, self.rotated = cursor.ahead, cursor.taken, cursor.rotated
        self.rotating = cursor.rotating
        # Of those ahead, how many this reading has not come to.
        self.unread = cursor.ahead
        self.held = 0
        # The fingerprint of the message that follows the latest batch, if it is known.
        self.upcoming: bytes | None = None
        self._doubts = {
            Fate.TAKE: _Doubts(cursor.taken_in_doubt),
            Fate.ROTATE: _Doubts(cursor.rotated_in_doubt),
        }
        # How many more messages can come before one that is in doubt. Below zero, none is left in doubt.
        self._reach = cursor.held if cursor.taken_in_doubt or cursor.rotated_in_doubt else -1
        # Messages can be identical. At most so many of those taken are still there: newcomers add to it.
        self._spare = depth - cursor.ahead - cursor.rotated
        # The broker confirms no ack, so a batch stays in doubt until the one after it is settled too.
        self._previous: list[_Entry] = []
        self._batch: list[_Entry] = []

    @property
    def wants_more(self) -> bool:
        """A rotation goes on past the limit: only a full turn restores the order."""
        return self._reach >= 0 or self.seeking or (self.rotating and self.unread > 0)

    @property
    def seeking(self) -> bool:
        return self.unread > 0 and self.allowance > 0

    @property
    def allowance(self) -> float:
        return self._limit - self.taken

    def decide(
        self, fingerprint: bytes, *, matches: bool, newcomer: bool = False, movable: bool = True
    ) -> Fate:
        """A `newcomer` died after the action began, and has overtaken older messages."""
        if self._reach >= 0 and (fate := self._counted_as(fingerprint, matches)):
            if movable:
                return self._enter(fate, fingerprint)
            self._count(fate, -1)
        elif self.unread and not newcomer:
            self.unread -= 1
            taking = matches and self.taken < self._limit
            if movable and (taking or self.rotating):
                fate = Fate.TAKE if taking else Fate.ROTATE
                self._count(fate, 1)
                return self._enter(fate, fingerprint)
        self.held += 1
        return Fate.HOLD

    def next_batch(self) -> None:
        """Every message decided so far has been acked."""
        self._previous, self._batch = self._batch, []

    def close(self) -> None:
        """Every message decided so far has been acked, and the broker has applied the acks."""
        self._previous, self._batch = [], []

    def cursor(self) -> Cursor:
        recent = [*self._previous, *self._batch]
        earlier = [(fate, it) for fate, doubts in self._doubts.items() for it in doubts.in_order]
        doubts = [*recent, *earlier] if self._reach >= 0 else recent
        if self._may_be_mistaken(recent):
            doubts = []
        return self._start.model_copy(
            update={
                "ahead": self.ahead,
                "taken": self.taken,
                "rotated": self.rotated,
                "rotating": self.rotating,
                "taken_in_doubt": _fingerprints(Fate.TAKE, doubts),
                "rotated_in_doubt": _fingerprints(Fate.ROTATE, doubts),
                "held": self.held + max(self._reach, 0),
            }
        )

    def _may_be_mistaken(self, entries: list[_Entry]) -> bool:
        distinct = {fingerprint for _, fingerprint in entries}
        return len(distinct) < len(entries) if self.upcoming is None else self.upcoming in distinct

    def _counted_as(self, fingerprint: bytes, matches: bool) -> Fate | None:
        if matches and self._spare > 0 and self._doubts[Fate.TAKE].resolve(fingerprint):
            self._spare -= 1
            return Fate.TAKE
        if self._doubts[Fate.ROTATE].resolve(fingerprint):
            return Fate.ROTATE
        self._reach -= 1
        return None

    def _enter(self, fate: Fate, fingerprint: bytes) -> Fate:
        self._batch.append((fate, fingerprint))
        return fate

    def _count(self, fate: Fate, amount: int) -> None:
        self.ahead -= amount
        if fate is Fate.TAKE:
            self.taken += amount
        else:
            self.rotated += amount


class _Doubts:
    def __init__(self, text: str) -> None:
        raw = b64decode(text)
        self.in_order = deque(
            raw[at : at + FINGERPRINT_BYTES] for at in range(0, len(raw), FINGERPRINT_BYTES)
        )
        self._counts = Counter(self.in_order)

    def resolve(self, fingerprint: bytes) -> bool:
        """Those before it would have come first, so they were settled. Their copies may yet come round."""
        while self._counts[fingerprint]:
            oldest = self.in_order.popleft()
            self._counts[oldest] -= 1
            if oldest == fingerprint:
                return True
        return False


def _fingerprints(fate: Fate, entries: list[_Entry]) -> str:
    return b64encode(b"".join([fingerprint for its, fingerprint in entries if its is fate])).decode()
