"""A Kafka record as its producer sent it, our marks on it, and the copies that carry both.

docs/kafka-delivery.md describes the marks. They are a stored format: copies must open in every later release.
"""

from collections.abc import Iterator, Mapping
from operator import methodcaller
from typing import Any, NamedTuple

from poisonpolicy.brokers.marks import (
    ATTEMPTS,
    CRASHES,
    DEAD_AT,
    ERROR,
    FIRST_FAILED_AT,
    ID,
    PREFIX,
    REASON,
    REPLAYS,
    time_mark,
)
from poisonpolicy.verdict.events import History, Reason

TOPIC = PREFIX + "topic"
PARTITION = PREFIX + "partition"
OFFSET = PREFIX + "offset"
TIMESTAMP = PREFIX + "timestamp"
GROUP = PREFIX + "group"

# Longer ones would crowd the request's head, and a server that refuses it would condemn the record.
_LONGEST_ATTRIBUTE = 255
_LONGEST_KEY = 1900
# About what the objects of one record take, beside its bytes.
_RECORD_OVERHEAD, _HEADER_OVERHEAD = 500, 160
_CLEAN = History()
_NO_MARKS: Mapping[str, bytes] = {}
# For a name that is not UTF-8, the client both raises and returns a broken list. A plain call stops looking
# for the error once Python has specialised it, and the list would then crash the process.
_headers_of = methodcaller("headers")

Header = tuple[str, bytes | None]


class Copy(NamedTuple):
    """The arguments of `Producer.produce`. It gets no timestamp: an old one would age it out early."""

    key: bytes | None
    value: bytes | None
    headers: list[Header]


class Origin(NamedTuple):
    """Where a record was first produced."""

    topic: str
    partition: int
    offset: int
    timestamp_ms: int


class Letter:
    __slots__ = (
        "body",
        "content_type",
        "headers",
        "history",
        "id",
        "key",
        "marks",
        "offset",
        "origin",
        "readable",
        "size",
        "subject",
        "type",
        "value",
    )

    def __init__(self, record: Any, ours: bool) -> None:
        """`record` is a confluent_kafka.Message, whose `headers` nobody else may call.

        `ours`: it comes from the dead-letter or the replay topic. Anywhere else, marks could be forged.
        """
        self.key: bytes | None = record.key()
        self.value: bytes | None = record.value()
        # Where it was fetched, which for a copy is not its origin.
        self.offset: int = record.offset()
        self.origin = Origin(record.topic(), record.partition(), self.offset, record.timestamp()[1])
        self.body = self.value or b""
        key = self.key or b""
        self.subject = key if len(key) <= _LONGEST_ATTRIBUTE else b""
        self.size = len(self.body) + len(key) + _RECORD_OVERHEAD
        self.history = _CLEAN
        self.marks = _NO_MARKS
        self.id = b""
        self.type: bytes | None = None
        self.content_type: bytes | None = None
        self.readable = True
        try:
            self.headers: list[Header] = _headers_of(record) or []
        except (SystemError, UnicodeDecodeError):
            # A name that is not UTF-8. The client has kept a broken list, and a second call would crash.
            self.headers, self.readable = [], False
        if self.headers:
            self._read_headers(ours)
        if not self.id:
            # With the time, since a topic that is made anew uses its offsets again.
            self.id = ("%s:%d:%d:%d" % self.origin).encode()  # noqa: UP031

    @property
    def topic(self) -> bytes:
        return self.origin.topic.encode()

    @property
    def timestamp(self) -> int | None:
        return self.origin.timestamp_ms // 1000 if self.origin.timestamp_ms > 0 else None

    def text_headers(self) -> list[tuple[bytes, bytes | None]]:
        return [(name.encode(), value or b"") for name, value in self.headers]

    def text_properties(self) -> list[tuple[bytes, bytes]]:
        topic, partition, offset, _ = self.origin
        known = [
            (b"X-Kafka-Topic", topic.encode()),
            (b"X-Kafka-Partition", b"%d" % partition),
            (b"X-Kafka-Offset", b"%d" % offset),
        ]
        if self.key is not None:
            fits = len(self.key) <= _LONGEST_KEY
            known.append((b"X-Kafka-Key", self.key) if fits else (b"X-Kafka-Key-Omitted", b"true"))
        if self.value is None:
            known.append((b"X-Kafka-Tombstone", b"true"))
        if REPLAYS in self.marks:
            known.append((b"X-Poison-Replays", b"%d" % self.number(REPLAYS)))
        return known

    def mark(self, name: str) -> bytes:
        return self.marks.get(name, b"")

    def number(self, name: str, default: int = 0) -> int:
        text = self.mark(name)
        return int(text) if text.isdigit() and len(text) < 20 else default

    def dead_copies(
        self, group: str, reason: Reason, error: str, first_failed_ms: int, now_ms: int
    ) -> Iterator[Copy]:
        """Ever shorter, for a topic that refuses the size: our marks give way, and nothing else does."""
        return self._copies(
            {REASON: reason.encode()} | ({REPLAYS: self.mark(REPLAYS)} if REPLAYS in self.marks else {}),
            {
                GROUP: group.encode(),
                ATTEMPTS: b"%d" % self.history.attempts,
                CRASHES: b"%d" % self.history.crashes,
                ERROR: error.encode(),
                FIRST_FAILED_AT: time_mark(first_failed_ms),
                DEAD_AT: time_mark(now_ms),
            },
        )

    def replay_copies(self) -> Iterator[Copy]:
        """Of a dead letter, for the replay topic: the same id and origin, and no charges. Ever shorter."""
        return self._copies({REPLAYS: b"%d" % (self.number(REPLAYS) + 1)}, {})

    def same_copy(self) -> Copy:
        """Of a dead letter that stays one."""
        return self._copy(self.marks)

    def _copies(self, essential: dict[str, bytes], details: dict[str, bytes]) -> Iterator[Copy]:
        topic, partition, offset, timestamp = self.origin
        identity = {
            ID: self.id,
            TOPIC: topic.encode(),
            PARTITION: b"%d" % partition,
            OFFSET: b"%d" % offset,
            TIMESTAMP: b"%d" % timestamp,
        }
        if details:
            yield self._copy(identity | essential | details)
        yield from map(self._copy, (identity | essential, essential, {}))

    def _copy(self, marks: Mapping[str, bytes]) -> Copy:
        return Copy(self.key, self.value, [*self.headers, *marks.items()])

    def _read_headers(self, ours: bool) -> None:
        marks = {}
        for name, value in self.headers:
            value = value or b""
            self.size += len(name) + len(value) + _HEADER_OVERHEAD
            if name.startswith(PREFIX):
                marks[name] = value
            elif len(value) <= _LONGEST_ATTRIBUTE:
                # The names of the CloudEvents binding for Kafka.
                if name == "ce_id":
                    self.id = value
                elif name == "ce_type":
                    self.type = value
                elif name == "content-type":
                    self.content_type = value
        if marks:
            self.headers = [header for header in self.headers if header[0] not in marks]
            if ours:
                self._adopt(marks)

    def _adopt(self, marks: dict[str, bytes]) -> None:
        self.marks = marks
        self.history = History(self.number(ATTEMPTS), self.number(CRASHES))
        if ID in marks:
            self.id = marks[ID]
            self.origin = Origin(
                self.mark(TOPIC).decode(errors="replace"),
                self.number(PARTITION),
                self.number(OFFSET),
                self.number(TIMESTAMP, -1),
            )
