"""How many messages to fetch beyond those that the app can take at once.

With none, a free place stays empty until its ack has passed through the broker. That is much of a quick
handler's time. It is next to nothing of a slow one's, and there they would only be kept from other replicas.
"""

from typing import NamedTuple

MOST_LOOKAHEAD = 96
_FOR_EACH_PLACE = 3
_QUICK_SECONDS = 0.025
_IDLE_SECONDS = 2
_SMALL_BYTES = 1024 * 1024


class Totals(NamedTuple):
    """What has passed through a link so far."""

    at: float
    handled: int
    received: int
    from_work_queue: int
    received_bytes: int
    # How many were received before the oldest message that still waits for a place.
    past_waiting: int


def lookahead(current: int, concurrency: int, before: Totals, after: Totals) -> int:
    """It takes more to begin than to go on, so that a steady flow makes no changes."""
    seconds, fresh = after.at - before.at, after.from_work_queue - before.from_work_queue
    if after.past_waiting < before.received:
        return 0
    if not fresh:
        return current if seconds < _IDLE_SECONDS else 0
    extra = min(_FOR_EACH_PLACE * concurrency, MOST_LOOKAHEAD)
    extra_bytes = extra * (after.received_bytes - before.received_bytes) / (after.received - before.received)
    if current:
        return current if extra_bytes <= 2 * _SMALL_BYTES else 0
    is_quick = min(after.handled - before.handled, fresh) * _QUICK_SECONDS >= concurrency * seconds
    return extra if is_quick and extra_bytes <= _SMALL_BYTES else 0
