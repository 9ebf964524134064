"""The books of a replay or drop, kept so that it can be killed at any moment and carry on.

A queue has no positions, so the action counts: it began with so many messages, and those are the ones at
the head. That needs no clock, and holds for messages that carry no time of death.

Each batch is counted as settled, and its fingerprints are saved, before any of it is touched. After an
interruption, a message with one of those fingerprints was not settled after all. It gets its fate again and
is not counted again, so neither the limit nor the boundary moves.
"""

from base64 import b64decode, b64encode
from collections import Counter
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
        self._doubts = Counter(
            [*_entries(Fate.TAKE, cursor.taken_in_doubt), *_entries(Fate.ROTATE, cursor.rotated_in_doubt)]
        )
        self._reach = cursor.reach if self._doubts else 0
        # Messages can be identical. The depth then tells how many of those taken can still be there.
        self._spare = depth - cursor.ahead - cursor.rotated
        # The broker confirms no ack, so a batch stays in doubt until the one after it is settled too.
        self._previous: list[_Entry] = []
        self._batch: list[_Entry] = []

    @property
    def wants_more(self) -> bool:
        """A rotation goes on past the limit: only a full turn restores the order."""
        return self._reach > 0 or self.seeking or (self.rotating and self.unread > 0)

    @property
    def seeking(self) -> bool:
        return self.unread > 0 and self.taken < self._limit

    def decide(
        self, fingerprint: bytes, *, matches: bool, newcomer: bool = False, movable: bool = True
    ) -> Fate:
        """A `newcomer` died after the action began, and has overtaken older messages."""
        if self._reach and (fate := self._counted_as(fingerprint)):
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
        doubts = [*recent, *(self._doubts.elements() if self._reach else ())]
        return self._start.model_copy(
            update={
                "ahead": self.ahead,
                "taken": self.taken,
                "rotated": self.rotated,
                "rotating": self.rotating,
                "taken_in_doubt": _fingerprints(Fate.TAKE, doubts),
                "rotated_in_doubt": _fingerprints(Fate.ROTATE, doubts),
                "reach": self.held + len(recent) + self._reach if doubts else 0,
            }
        )

    def _counted_as(self, fingerprint: bytes) -> Fate | None:
        self._reach -= 1
        if self._spare > 0 and self._doubts[Fate.TAKE, fingerprint]:
            self._spare -= 1
            fate = Fate.TAKE
        elif self._doubts[Fate.ROTATE, fingerprint]:
            fate = Fate.ROTATE
        else:
            return None
        self._doubts[fate, fingerprint] -= 1
        return fate

    def _enter(self, fate: Fate, fingerprint: bytes) -> Fate:
        self._batch.append((fate, fingerprint))
        return fate

    def _count(self, fate: Fate, amount: int) -> None:
        self.ahead -= amount
        if fate is Fate.TAKE:
            self.taken += amount
        else:
            self.rotated += amount


def _entries(fate: Fate, text: str) -> list[_Entry]:
    raw = b64decode(text)
    return [(fate, raw[at : at + FINGERPRINT_BYTES]) for at in range(0, len(raw), FINGERPRINT_BYTES)]


def _fingerprints(fate: Fate, entries: list[_Entry]) -> str:
    return b64encode(b"".join([fingerprint for its, fingerprint in entries if its is fate])).decode()
