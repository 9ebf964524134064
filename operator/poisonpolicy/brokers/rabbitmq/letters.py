"""A RabbitMQ message as its publisher sent it, our marks on it, and the copies that carry both.

docs/messages.md describes the marks. They are a stored format: copies must open in every later release.
"""

from collections.abc import Iterator
from random import getrandbits

from poisonpolicy.brokers import marks as shared
from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.properties import (
    Fields,
    Header,
    as_integer,
    as_text,
    integer,
    join,
    split,
    string,
)
from poisonpolicy.verdict.events import History, Reason

PREFIX = shared.PREFIX.encode()
ID = shared.ID.encode()
ATTEMPTS = shared.ATTEMPTS.encode()
CRASHES = shared.CRASHES.encode()
REASON = shared.REASON.encode()
ERROR = shared.ERROR.encode()
FIRST_FAILED_AT = shared.FIRST_FAILED_AT.encode()
DEAD_AT = shared.DEAD_AT.encode()
REPLAYS = shared.REPLAYS.encode()
EXCHANGE = PREFIX + b"exchange"
ROUTING_KEY = PREFIX + b"routing-key"
BUSY_SINCE = PREFIX + b"busy-since"
DOUBTED = PREFIX + b"doubted"
PACKED = PREFIX + b"packed"
_ORIGINAL = PREFIX + b"original-"

# On a copy, CC would route it to more queues, and a death record would get it dropped as a cycle.
_DEATHS = [
    b"x-%b-death-%b" % (when, what)
    for when in (b"first", b"last")
    for what in (b"reason", b"queue", b"exchange")
]
_MOVED_HEADERS = {name: _ORIGINAL + name for name in (b"CC", b"BCC", b"x-death", *_DEATHS)}
_RESTORED_HEADERS = {moved: name for name, moved in _MOVED_HEADERS.items()}
# An expiration would delete a dead letter, and another user's id would close the channel.
_MOVED_FIELDS = {"expiration": _ORIGINAL + b"expiration", "user_id": _ORIGINAL + b"user-id"}
_ORIGINAL_DELIVERY_MODE = _ORIGINAL + b"delivery-mode"
_PERSISTENT = b"\x02"
_BROKER_COUNTERS = (b"x-delivery-count", b"x-acquired-count")

_HTTP_NAMES = {
    "correlation_id": b"X-Amqp-Correlation-Id",
    "reply_to": b"X-Amqp-Reply-To",
    "content_encoding": b"X-Amqp-Content-Encoding",
    "user_id": b"X-Amqp-User-Id",
    "app_id": b"X-Amqp-App-Id",
}
_CLEAN = History()

Copy = tuple[bytes, bytes]


class Letter:
    __slots__ = ("body", "delivery", "exchange", "fields", "headers", "history", "id", "marks", "subject")

    def __init__(self, delivery: Delivery, ours: bool) -> None:
        """`ours`: it comes from one of our own queues. Anywhere else, marks could be forged."""
        self.delivery = delivery
        self.body = delivery.body
        self.exchange = delivery.exchange
        self.subject = delivery.routing_key
        self.history = _CLEAN
        self.marks: dict[bytes, bytes] = {}
        self.fields, self.headers = split(delivery.properties)
        if ours and self._read_marks():
            return
        if b"x-" in delivery.properties:
            self.headers = [
                header
                for header in self.headers
                if not header[0].startswith(PREFIX) and header[0] not in _BROKER_COUNTERS
            ]
        # Never a hash of the content: receivers deduplicate on the id, and two payments may look alike.
        self.id: bytes = self.fields.get("message_id") or b"%032x" % getrandbits(128)

    @property
    def topic(self) -> bytes:
        return self.exchange or self.subject

    @property
    def content_type(self) -> bytes | None:
        return self.fields.get("content_type")

    @property
    def type(self) -> bytes | None:
        return self.fields.get("type")

    @property
    def timestamp(self) -> int | None:
        raw = self.fields.get("timestamp")
        return None if raw is None else int.from_bytes(raw)

    def text_headers(self) -> list[tuple[bytes, bytes | None]]:
        return [(name, as_text(value)) for name, value in self.headers]

    def text_properties(self) -> list[tuple[bytes, bytes]]:
        known = []
        for name in self.fields:
            if name in _HTTP_NAMES:
                known.append((_HTTP_NAMES[name], self.fields[name]))
        if REPLAYS in self.marks:
            known.append((b"X-Poison-Replays", self.mark(REPLAYS)))
        return known

    def mark(self, name: bytes) -> bytes:
        return (as_text(self.marks[name]) or b"") if name in self.marks else b""

    def record_failure(self, error: str, now_ms: int) -> None:
        self.marks[ERROR] = string(error.encode())
        if FIRST_FAILED_AT not in self.marks:
            self.marks[FIRST_FAILED_AT] = string(shared.time_mark(now_ms))

    def live_copy(self, room: int) -> Copy:
        """The properties and body of a copy that a sidecar will read again. Properties must fit in `room`."""
        properties = self._marked_properties({})
        return (properties, self.body) if len(properties) <= room else self._packed(properties)

    def dead_copy(self, reason: Reason, now_ms: int, room: int) -> Copy:
        """Any tool may read a dead letter, so where room is short our marks give way before its body does."""
        verdict = {REASON: string(reason.encode()), DEAD_AT: string(shared.time_mark(now_ms))}
        marked = self._marked_properties(verdict)
        for properties in self._ever_shorter(marked, (REASON, verdict[REASON])):
            if len(properties) <= room:
                return properties, self.body
        return self._packed(marked)

    def plain_copy(self, room: int) -> Copy:
        """A replay that any client can read. It is never packed, so it may not fit in `room` at all."""
        for properties in self._ever_shorter(self._marked_properties({}), (REPLAYS, self.marks[REPLAYS])):
            if len(properties) <= room:
                break
        return properties, self.body

    def _ever_shorter(self, marked: bytes, last_mark: Header) -> Iterator[bytes]:
        yield marked
        harmless = [header for header in self.headers if header[0] not in _MOVED_HEADERS]
        yield join(self._harmless_fields(), [*harmless, last_mark])
        yield join(self._harmless_fields(), harmless)

    def _harmless_fields(self) -> Fields:
        kept = {name: value for name, value in self.fields.items() if name not in _MOVED_FIELDS}
        return kept | {"delivery_mode": _PERSISTENT}

    def _marked_properties(self, verdict: dict[bytes, bytes]) -> bytes:
        marks = self.marks | verdict
        marks[ID] = string(self.id)
        marks[EXCHANGE] = string(self.exchange)
        marks[ROUTING_KEY] = string(self.subject)
        marks[ATTEMPTS] = integer(self.history.attempts)
        marks[CRASHES] = integer(self.history.crashes)
        if self.history.busy_since is not None:
            marks[BUSY_SINCE] = integer(self.history.busy_since)
        if self.history.doubted:
            marks[DOUBTED] = integer(1)
        for name, moved in _MOVED_FIELDS.items():
            if name in self.fields:
                marks[moved] = string(self.fields[name])
        if (mode := self.fields.get("delivery_mode", b"\0")) != _PERSISTENT:
            marks[_ORIGINAL_DELIVERY_MODE] = integer(mode[0])
        headers = [(_MOVED_HEADERS.get(name, name), value) for name, value in self.headers]
        return join(self._harmless_fields(), [*headers, *marks.items()])

    def _packed(self, properties: bytes) -> Copy:
        """Properties must fit in one frame. Those that do not travel in front of the body."""
        return join(
            {"delivery_mode": _PERSISTENT}, [(PACKED, integer(len(properties)))]
        ), properties + self.body

    def _read_marks(self) -> bool:
        by_name = dict(self.headers)
        if packed := as_integer(by_name.get(PACKED)):
            self.fields, self.headers = split(self.body[:packed])
            self.body = self.body[packed:]
        elif ID not in by_name:
            return False

        headers: list[Header] = []
        for name, value in self.headers:
            if name in _RESTORED_HEADERS:
                headers.append((_RESTORED_HEADERS[name], value))
            elif name.startswith(PREFIX):
                self.marks[name] = value
            elif name not in _MOVED_HEADERS and name not in _BROKER_COUNTERS:
                # What is left out here, the broker added on the way through our queues.
                headers.append((name, value))
        self.headers = headers

        self.id = self.mark(ID)
        self.exchange = self.mark(EXCHANGE)
        self.subject = self.mark(ROUTING_KEY)
        self.history = History(
            max(as_integer(self.marks.get(ATTEMPTS)) or 0, 0),
            max(as_integer(self.marks.get(CRASHES)) or 0, 0),
            as_integer(self.marks.pop(BUSY_SINCE, None)),
            self.marks.pop(DOUBTED, None) is not None,
        )
        for field, moved in _MOVED_FIELDS.items():
            if moved in self.marks:
                self.fields[field] = self.mark(moved)
        return True
