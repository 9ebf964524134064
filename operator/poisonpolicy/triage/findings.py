"""What a read of the queue brings back: a count, the causes, or the messages. Each is bounded in size."""

from base64 import b64encode
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from poisonpolicy.api.sealing import encoded
from poisonpolicy.triage.causes import LONGEST_ERROR, cause_of
from poisonpolicy.triage.record import Record, format_time

# Sealed and in base64 it is a third larger, which leaves room for the spec under etcd's 1.5 MiB.
RESULT_BYTES = 720 * 1024
MOST_GROUPS = 50
_MOST_TRACKED = 2000
_EXAMPLE_BYTES = 256
_BODY_FIELDS = len(',"body":"====","cut":false,')


class Count:
    def __init__(self, limit: int | None) -> None:
        self.matched = 0
        self._limit = limit

    @property
    def full(self) -> bool:
        return self.matched == self._limit

    def add(self, record: Record) -> None:
        self.matched += 1

    def result(self) -> dict[str, Any]:
        return {}


@dataclass(slots=True)
class _Group:
    shown: dict[str, Any]
    count: int = 0
    first: datetime | None = None
    last: datetime | None = None


class Causes(Count):
    def __init__(self, limit: int | None) -> None:
        super().__init__(limit)
        self._groups: dict[str, _Group] = {}

    def add(self, record: Record) -> None:
        self.matched += 1
        code, pattern = cause_of(record.reason, record.error)
        if (group := self._groups.get(code)) is None:
            if len(self._groups) == _MOST_TRACKED:
                return
            example = _identity(record) | _with_body(record.body, len(record.body), _EXAMPLE_BYTES)
            shown = {"cause": code, "reason": record.reason, "pattern": pattern, "example": example}
            group = self._groups[code] = _Group(shown | {"filter": {"causes": [code]}})
        group.count += 1
        if moment := record.dead_at:
            group.first, group.last = min(group.first or moment, moment), max(group.last or moment, moment)

    def result(self) -> dict[str, Any]:
        """The largest groups first. `others` counts the messages that are in none of those shown."""
        groups: list[dict[str, Any]] = []
        room = RESULT_BYTES
        for group in islice(sorted(self._groups.values(), key=lambda it: -it.count), MOST_GROUPS):
            times = {"first": format_time(group.first), "last": format_time(group.last)}
            entry = {"count": group.count} | times | group.shown
            if (room := room - len(encoded(entry))) > 0:
                groups.append(entry)
        return {"groups": groups, "others": self.matched - sum(it["count"] for it in groups)}


class Messages(Count):
    """Bodies share the room that the rest leaves. Small ones stay whole, and large ones are cut alike."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._kept: list[tuple[dict[str, Any], bytes, int]] = []
        self._room = RESULT_BYTES
        self._body_bytes = 0
        self._out_of_room = False

    @property
    def full(self) -> bool:
        return self._out_of_room or super().full

    def add(self, record: Record) -> None:
        shown, size = _identity(record) | record.details(), len(record.body)
        room = self._room - len(encoded(shown | {"size": size})) - _BODY_FIELDS
        if room < 0:
            self._out_of_room = True
            return
        self._room = room
        self.matched += 1
        # No later share can be larger than this, so the rest of the body is never needed.
        start = record.body[: max(room // self.matched, room - self._body_bytes)]
        self._body_bytes += len(start)
        self._kept.append((shown, start, size))

    def result(self) -> dict[str, Any]:
        share = _largest_share([len(start) for _, start, _ in self._kept], self._room * 3 // 4)
        return {"messages": [shown | _with_body(start, size, share) for shown, start, size in self._kept]}


def _largest_share(sizes: list[int], room: int) -> int:
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            return share
        room -= size
    return max(sizes, default=0)


def _identity(record: Record) -> dict[str, Any]:
    return {
        "id": record.id,
        "reason": record.reason,
        "error": record.error[:LONGEST_ERROR],
        "deadAt": format_time(record.dead_at),
        "routingKey": record.routing_key,
    }


def _with_body(start: bytes, size: int, most: int) -> dict[str, Any]:
    body = start[:most]
    return {"size": size, "cut": len(body) < size, "body": b64encode(body).decode()}
