"""AMQP properties and headers, split apart and joined again without decoding their values.

Client libraries change types when they decode and encode, and fail on values that the broker accepts: deep
nesting, text that is not UTF-8, timestamps out of range. Here a value stays the bytes that were sent.
"""

import json
import struct
from functools import cache

import pika.data
import pika.exceptions

# A header's value is its type byte and then its encoding.
Header = tuple[bytes, bytes]
Fields = dict[str, bytes]

_SHORT_STRING, _TABLE = 0, -1
_FIELDS = {
    "content_type": _SHORT_STRING,
    "content_encoding": _SHORT_STRING,
    "headers": _TABLE,
    "delivery_mode": 1,
    "priority": 1,
    "correlation_id": _SHORT_STRING,
    "reply_to": _SHORT_STRING,
    "expiration": _SHORT_STRING,
    "message_id": _SHORT_STRING,
    "timestamp": 8,
    "type": _SHORT_STRING,
    "user_id": _SHORT_STRING,
    "app_id": _SHORT_STRING,
    "cluster_id": _SHORT_STRING,
}
_FLAGS = {name: 1 << (15 - position) for position, name in enumerate(_FIELDS)}

_LENGTH_PREFIXED = -1
_VALUE_SIZES = {
    kind: size
    for kinds, size in [
        (b"V", 0),
        (b"tbB", 1),
        (b"suU", 2),
        (b"Iif", 4),
        (b"D", 5),
        (b"lLdT", 8),
        (b"SxAF", -1),
    ]
    for kind in kinds
}
_TEXTS = frozenset(b"Sx")
_TIMESTAMP = ord("T")
_INTEGERS = b"bBsuUIilL"
_LENGTH = struct.Struct(">I")
_read_length = _LENGTH.unpack_from


class UnreadablePropertiesError(ValueError):
    pass


def split(raw: bytes) -> tuple[Fields, list[Header]]:
    fields: Fields = {}
    headers: list[Header] = []
    try:
        at = 2
        for name, size in _layout(raw[0] << 8 | raw[1]):
            if size == _SHORT_STRING:
                start = at + 1
                at = start + raw[at]
                fields[name] = raw[start:at]
            elif size == _TABLE:
                end = at + 4 + _read_length(raw, at)[0]
                at += 4
                while at < end:
                    start = at + 1 + raw[at]
                    value_size = _VALUE_SIZES[raw[start]]
                    if value_size == _LENGTH_PREFIXED:
                        value_size = 4 + _read_length(raw, start + 1)[0]
                    stop = start + 1 + value_size
                    headers.append((raw[at + 1 : start], raw[start:stop]))
                    at = stop
            else:
                fields[name] = raw[at : at + size]
                at += size
    except (IndexError, KeyError, struct.error) as error:
        raise UnreadablePropertiesError from error
    return fields, headers


def join(fields: Fields, headers: list[Header]) -> bytes:
    flags = 0
    pieces = []
    for name, size in _FIELDS.items():
        if size == _TABLE and headers:
            table = b"".join([b"%c%b%b" % (len(key), key, value) for key, value in headers])
            pieces += [_LENGTH.pack(len(table)), table]
        elif name in fields:
            value = fields[name]
            pieces.append(b"%c%b" % (len(value), value) if size == _SHORT_STRING else value)
        else:
            continue
        flags |= _FLAGS[name]
    return flags.to_bytes(2) + b"".join(pieces)


@cache
def _layout(flags: int) -> tuple[tuple[str, int], ...]:
    return tuple((name, size) for name, size in _FIELDS.items() if flags & _FLAGS[name])


def string(text: bytes) -> bytes:
    return b"S%b%b" % (_LENGTH.pack(len(text)), text)


def integer(number: int) -> bytes:
    return b"l" + number.to_bytes(8, signed=True)


def as_integer(value: bytes | None) -> int | None:
    if value is None or value[0] not in _INTEGERS:
        return None
    return int(pika.data.decode_value(value, 0)[0])


def as_text(value: bytes) -> bytes | None:
    """Strings as they are, and the rest as JSON. None where it nests too deep or has no JSON form."""
    kind = value[0]
    if kind in _TEXTS:
        return value[5:]
    if kind == _TIMESTAMP:
        return b"%d" % int.from_bytes(value[1:])
    try:
        decoded = pika.data.decode_value(value, 0)[0]
        if type(decoded) is int:
            return b"%d" % decoded
        return json.dumps(decoded, separators=(",", ":"), default=_plain).encode()
    except (pika.exceptions.AMQPError, TypeError):
        return None


def _plain(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
