"""A message in a dead-letter queue, whether a sidecar or the broker put it there, and its copies."""

import json
from base64 import b64encode
from contextlib import suppress
from datetime import datetime
from hashlib import blake2b
from typing import Any

from pydantic.alias_generators import to_camel

from poisonpolicy.brokers.rabbitmq import letters
from poisonpolicy.brokers.rabbitmq.deaths import Death, read_death
from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.letters import Copy, Letter
from poisonpolicy.brokers.rabbitmq.properties import (
    UnreadablePropertiesError,
    as_integer,
    as_text,
    integer,
    join,
    split,
    string,
)
from poisonpolicy.topology.names import Names
from poisonpolicy.triage.filters import died_after
from poisonpolicy.triage.record import SHOWN_HEADER_BYTES, UNKNOWN, format_time, read_time, readable
from poisonpolicy.verdict.events import History

_X_DEATH = b"x-death"
_DEATH_HEADERS = (_X_DEATH, b"x-first-death-", b"x-last-death-")
_ROUTING_HEADERS = {b"CC", b"BCC"}
# A quorum queue lets a high priority overtake, so a rotated copy would come round again too early.
_PRIORITY = letters.PREFIX + b"original-priority"
_NUMERIC_FIELDS = ("delivery_mode", "priority", "timestamp")
_VERDICT_MARKS = (letters.REASON, letters.ERROR, letters.FIRST_FAILED_AT, letters.DEAD_AT, _PRIORITY)
_MOST_REPLAYS = 2**31
_LONGEST_TEXT = 4096


class DeadLetter:
    __slots__ = ("_death", "_letter", "_marks", "_named", "delivery", "reason")

    def __init__(self, delivery: Delivery, names: Names) -> None:
        self.delivery = delivery
        self._death: Death | None = None
        letter = None
        if _X_DEATH in delivery.properties:
            letter = Letter(delivery, ours=False)
            if header := dict(letter.headers).get(_X_DEATH):
                self._death = read_death(header, names.queue)
        if self._death is None or self._death.private:
            with suppress(UnreadablePropertiesError):
                letter = Letter(delivery, ours=True)
        self._letter = letter = letter or Letter(delivery, ours=False)
        self._marks = letter.marks
        self._named = bool(letter.marks or letter.fields.get("message_id"))
        if not letter.marks:
            self._read_unmarked(names)
        elif (priority := as_integer(letter.marks.get(_PRIORITY))) is not None:
            letter.fields["priority"] = bytes([priority % 256])
        self.reason = self._death.reason if self._death else self._mark(letters.REASON)[:255] or UNKNOWN

    def _read_unmarked(self, names: Names) -> None:
        letter, death = self._letter, self._death
        has_marks = letters.PREFIX in self.delivery.properties
        claimed = dict(split(self.delivery.properties)[1]) if has_marks else {}
        if death is None:
            # A sidecar that had room for no other mark.
            believed = [letters.REASON]
        elif death.exchange == names.replay_exchange.encode():
            believed = [letters.REPLAYS, letters.EXCHANGE]
        else:
            # It went from a publisher to the work queue to here, so any marks are the publisher's.
            believed = []
        self._marks = {name: claimed[name] for name in believed if name in claimed}
        if death and death.exchange is not None and death.routing_key is not None:
            original = as_text(self._marks.get(letters.EXCHANGE, string(death.exchange)))
            letter.exchange, letter.subject = (original or b"")[:255], death.routing_key

    @property
    def id(self) -> str:
        """A message with no id is named after its content, so that a filter can find it again."""
        return readable(self._letter.id[:255]) if self._named else f"unnamed-{self.fingerprint(b'', 8).hex()}"

    @property
    def error(self) -> str:
        return self._death.explanation if self._death else self._mark(letters.ERROR)

    @property
    def dead_at(self) -> datetime | None:
        return self._death.time if self._death else read_time(self._mark(letters.DEAD_AT))

    @property
    def routing_key(self) -> str:
        return readable(self._letter.subject[:255])

    @property
    def body(self) -> bytes:
        return self._letter.body

    @property
    def replays(self) -> int:
        return min(max(as_integer(self._marks.get(letters.REPLAYS)) or 0, 0), _MOST_REPLAYS)

    def has_overtaken(self, began: datetime) -> bool:
        """Whether it died after `began`, and has a priority that can put it ahead of older messages."""
        return "priority" in self._letter.fields and died_after(self, began)

    def header_values(self, name: str) -> list[str | None]:
        wanted = name.encode()
        texts = (as_text(value) for its, value in self._letter.headers if its == wanted)
        return [None if text is None else readable(text) for text in texts]

    def fingerprint(self, key: bytes, size: int) -> bytes:
        """The same on every delivery, though the broker adds counters and may sort the headers."""
        letter = self._letter
        parts = [
            *letter.fields.values(),
            *(name + value for name, value in sorted(letter.headers)),
            *(self._marks.get(name, b"") for name in (letters.ID, letters.DEAD_AT, letters.REPLAYS)),
        ]
        digest = blake2b(b"\0".join(parts), key=key, digest_size=size)
        digest.update(letter.body)
        return digest.digest()

    def details(self) -> dict[str, Any]:
        letter, counted = self._letter, bool(self._letter.marks)
        headers, room = {}, SHOWN_HEADER_BYTES
        for name, value in letter.headers:
            if len(name) + len(value) <= room:
                room -= len(name) + len(value)
                headers[readable(name)] = _as_json(value)
        return {
            "exchange": readable(letter.exchange[:255]),
            "attempts": letter.history.attempts if counted else None,
            "crashes": letter.history.crashes if counted else None,
            "replays": self.replays,
            "firstFailedAt": format_time(read_time(self._mark(letters.FIRST_FAILED_AT))),
            "properties": {
                to_camel(name): int.from_bytes(value) if name in _NUMERIC_FIELDS else readable(value)
                for name, value in letter.fields.items()
            },
            "headers": headers,
            "headersOmitted": len(letter.headers) - len(headers),
            "rawProperties": b64encode(join(letter.fields, letter.headers)).decode(),
        }

    # Making a copy changes the letter, so each of these is the last use of it.

    def for_sidecar(self, room: int) -> Copy:
        """A copy with fresh attempts, for the due queue."""
        self._revive()
        return self._letter.live_copy(room)

    def for_client(self, room: int) -> Copy:
        """A copy for an app's own client, which cannot unpack one. Its properties may not fit in `room`."""
        self._revive()
        return self._letter.plain_copy(room)

    @property
    def raw_routing_key(self) -> bytes:
        return self._letter.subject[:255]

    def for_rotation(self, room: int) -> Copy:
        """The message as it is, where that is harmless and loses nothing. Otherwise a marked copy."""
        delivery, letter = self.delivery, self._letter
        fields, headers = split(delivery.properties)
        if (
            (self._death or letter.marks)
            and len(delivery.properties) <= room
            and fields.keys().isdisjoint(("user_id", "expiration", "priority"))
            and _ROUTING_HEADERS.isdisjoint([name for name, _ in headers])
        ):
            return delivery.properties, delivery.body
        texts = {
            letters.REASON: self.reason,
            letters.ERROR: self.error,
            letters.DEAD_AT: format_time(self.dead_at),
        }
        letter.marks = self._marks | {name: string(text.encode()) for name, text in texts.items() if text}
        if priority := letter.fields.pop("priority", None):
            letter.marks[_PRIORITY] = integer(priority[0])
        return letter.live_copy(room)

    def _revive(self) -> None:
        letter = self._letter
        marks = {name: value for name, value in letter.marks.items() if name not in _VERDICT_MARKS}
        letter.marks = marks | {letters.REPLAYS: integer(self.replays + 1)}
        letter.history = History()
        letter.headers = [it for it in letter.headers if not it[0].startswith(_DEATH_HEADERS)]

    def _mark(self, name: bytes) -> str:
        return readable((as_text(self._marks[name]) or b"")[:_LONGEST_TEXT]) if name in self._marks else ""


def _as_json(value: bytes) -> Any:
    if (text := as_text(value)) is None:
        return None
    return readable(text) if value[:1] in b"Sx" else json.loads(text, parse_constant=str)
