"""A record in a dead-letter topic, whether a sidecar or another producer put it there."""

from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from poisonpolicy.brokers import marks
from poisonpolicy.brokers.kafka.letters import Copy, Letter
from poisonpolicy.triage.record import (
    SHOWN_HEADER_BYTES,
    UNKNOWN,
    format_time,
    moment_at,
    read_time,
    readable,
)

_LONGEST_TEXT = 4096
_UNREADABLE = "a header's name is not UTF-8, so no header can be read or replayed"


class _Filed(Letter):
    __slots__ = ()

    def kept_copies(self, dead_at: str | None) -> Iterator[Copy]:
        """Ever shorter. Another producer's record is named after its place, so its copy must say which."""
        if marks.ID not in self.marks:
            time = {marks.DEAD_AT: dead_at.encode()} if dead_at else {}
            yield next(self._copies(dict(self.marks), time))
        yield self.same_copy()


class DeadLetter:
    __slots__ = ("letter", "partition", "reason", "written_ms")

    def __init__(self, record: Any) -> None:
        self.letter = _Filed(record, ours=True)
        self.partition: int = record.partition()
        self.written_ms: int = record.timestamp()[1]
        self.reason = self._mark(marks.REASON)[:255] or UNKNOWN

    @property
    def id(self) -> str:
        return readable(self.letter.id[:1024])

    @property
    def error(self) -> str:
        return self._mark(marks.ERROR) if self.letter.readable else _UNREADABLE

    @property
    def dead_at(self) -> datetime | None:
        return read_time(self._mark(marks.DEAD_AT)) or moment_at(self.written_ms)

    @property
    def unmarked_time_ms(self) -> int:
        """The timestamp for a copy that may have no other record of its age. Zero stands for now."""
        return 0 if read_time(self._mark(marks.DEAD_AT)) else self.written_ms

    @property
    def routing_key(self) -> str:
        return readable((self.letter.key or b"")[:_LONGEST_TEXT])

    @property
    def body(self) -> bytes:
        return self.letter.body

    def header_values(self, name: str) -> list[str | None]:
        return [_text(value) for its, value in self.letter.headers if its == name]

    def details(self) -> dict[str, Any]:
        letter, counted = self.letter, marks.ATTEMPTS in self.letter.marks
        shown, room = [], SHOWN_HEADER_BYTES
        for name, value in letter.headers:
            # Each also costs its brackets, which count where there are thousands.
            if (size := len(name) + len(value or b"") + 8) <= room:
                room -= size
                shown.append((name, value))
        key = None if letter.key is None else letter.key[:SHOWN_HEADER_BYTES]
        return {
            "topic": letter.origin.topic[:255],
            "partition": letter.origin.partition,
            "offset": letter.origin.offset,
            "timestamp": format_time(moment_at(letter.origin.timestamp_ms)),
            "attempts": letter.history.attempts if counted else None,
            "crashes": letter.history.crashes if counted else None,
            "replays": letter.number(marks.REPLAYS),
            "firstFailedAt": format_time(read_time(self._mark(marks.FIRST_FAILED_AT))),
            "tombstone": letter.value is None,
            "headers": {name: _text(value) for name, value in shown},
            "headersOmitted": len(letter.headers) - len(shown),
            "rawKey": _base64(key),
            "keyCut": key != letter.key,
            "rawHeaders": [{"name": name, "value": _base64(value)} for name, value in shown],
        }

    def kept_copies(self) -> Iterator[Copy]:
        """None where a copy would lack its headers."""
        if self.letter.readable:
            marked = marks.ID in self.letter.marks
            yield from self.letter.kept_copies(None if marked else format_time(self.dead_at))

    def _mark(self, name: str) -> str:
        return readable(self.letter.mark(name)[:_LONGEST_TEXT])


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else readable(raw)


def _base64(raw: bytes | None) -> str | None:
    return None if raw is None else b64encode(raw).decode()
