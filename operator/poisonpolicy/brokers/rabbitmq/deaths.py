"""The broker's own record of why it dead-lettered a message: the header x-death."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import pika.data
import pika.exceptions

from poisonpolicy.topology.names import owner_of
from poisonpolicy.triage.record import UNKNOWN

_EXPLANATIONS = {
    "delivery_limit": "delivered more often than queue {} allows",
    "rejected": "rejected by a consumer of queue {}",
    "expired": "expired in queue {}",
    "maxlen": "pushed out of queue {}, which was full",
}
_LONGEST_CACHED = 1024


class Death(NamedTuple):
    reason: str = UNKNOWN
    queue: str = ""
    time: datetime | None = None
    exchange: bytes | None = None
    routing_key: bytes | None = None
    # It died only in queues that no publisher can reach, so its marks are a sidecar's.
    private: bool = False

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS.get(self.reason, "").format(self.queue)


def read_death(header: bytes, work_queue: str) -> Death:
    """Messages that died in the same second mostly have the same header."""
    return (_read_cached if len(header) <= _LONGEST_CACHED else _read)(header, work_queue)


def _read(header: bytes, work_queue: str) -> Death:
    # A publisher can send this header too, with anything in it.
    with suppress(pika.exceptions.AMQPError, LookupError, TypeError, AttributeError, ValueError):
        deaths = pika.data.decode_value(header, 0)[0]
        latest, time = deaths[0], deaths[0].get("time")
        return Death(
            reason=_short(latest["reason"]).decode(errors="backslashreplace"),
            queue=_short(latest["queue"]).decode(errors="backslashreplace"),
            time=time.replace(tzinfo=UTC) if isinstance(time, datetime) else None,
            exchange=_short(latest["exchange"]),
            routing_key=_short(latest["routing-keys"][0]),
            private=all(owner_of(death["queue"]) == work_queue for death in deaths),
        )
    return Death()


_read_cached = lru_cache(maxsize=256)(_read)


def _short(text: Any) -> bytes:
    return (text if isinstance(text, bytes) else text.encode())[:255]
