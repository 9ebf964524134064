"""A message as an HTTP request: a CloudEvent in binary mode, or the structured one that Dapr sends."""

import json
import re
from base64 import b64encode
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import quote_from_bytes

from poisonpolicy.api.settings import AppProtocol, Settings
from poisonpolicy.brokers.message import Message

# Common servers refuse a request whose headers pass 8 KiB or 100 fields. That would condemn the message.
MOST_HEADER_BYTES = 6144
MOST_HEADERS = 80

_DEFAULT_TYPE = b"dev.poisonpolicy.message"
_OCTETS = b"application/octet-stream"
_LAST_RFC3339_SECOND = 253_402_300_799
_VALUE_SAFE = bytes(byte for byte in range(0x21, 0x7F) if byte not in b'"%')
# Turns safe bytes into letters and the rest into spaces: the quickest test of a value.
_AS_LETTERS = b"".join(b"a" if byte in _VALUE_SAFE else b" " for byte in range(256))
_MEDIA_TYPE = re.compile(rb"[!#$&^_.+\w-]+/[!#$&^_.+\w-]+(?: *;[ -~]*[!-~])?")
_TRACING = {
    b"traceparent": re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"),
    b"tracestate": re.compile(rb"[!-~][ -~]{0,510}[!-~]"),
}


class Requests:
    def __init__(self, settings: Settings[Any]) -> None:
        self._start = f"POST {settings.app.path} HTTP/1.1\r\nHost: 127.0.0.1:{settings.app.port}\r\n".encode()
        self._source = f"/namespaces/{settings.namespace}/poisonpolicies/{settings.policy}".encode()
        self._policy = settings.policy
        self.encode = self._dapr if settings.app.protocol is AppProtocol.DAPR else self._binary

    def _binary(self, message: Message) -> tuple[bytes, bytes]:
        """Returns the head and the body."""
        subject, timestamp, kind = message.subject, message.timestamp, message.type
        head = (
            b"%bContent-Length: %d\r\nContent-Type: %b\r\nX-Poison-Attempt: %d\r\n"
            b"ce-specversion: 1.0\r\nce-id: %b\r\nce-source: %b\r\nce-type: %b\r\n%b%b%b\r\n"
        ) % (
            self._start,
            len(message.body),
            _content_type(message.content_type),
            message.history.attempts + 1,
            _escape(message.id),
            self._source,
            _escape(kind) if kind else _DEFAULT_TYPE,
            b"ce-subject: %b\r\n" % _escape(subject) if subject else b"",
            _time_line(timestamp) if timestamp else b"",
            _header_lines(message),
        )
        return head, message.body

    def _dapr(self, message: Message) -> tuple[bytes, bytes]:
        body = message.body if _is_cloud_event(message.body) else self._dapr_envelope(message)
        head = (
            b"%bContent-Length: %d\r\nContent-Type: application/cloudevents+json\r\n"
            b"X-Poison-Attempt: %d\r\n%b\r\n"
        ) % (self._start, len(body), message.history.attempts + 1, _header_lines(message))
        return head, body

    def _dapr_envelope(self, message: Message) -> bytes:
        """What Dapr builds for a raw payload."""
        attributes = {
            "specversion": "1.0",
            "id": _escape(message.id).decode(),
            "source": self._source.decode(),
            "type": "com.dapr.event.sent",
            "topic": message.topic.decode(errors="replace"),
            "pubsubname": self._policy,
            "datacontenttype": _OCTETS.decode(),
        }
        return b'%b, "data_base64": "%b"}' % (json.dumps(attributes)[:-1].encode(), b64encode(message.body))


def _is_cloud_event(body: bytes) -> bool:
    """A Dapr publisher sends the envelope as the body, whatever content type the message has."""
    if b'"specversion"' not in body:
        return False
    try:
        # Only the outermost keys matter. Keeping no values spares the memory of a large document.
        keys = json.loads(body, object_pairs_hook=lambda pairs: "specversion" in dict(pairs))
    except (ValueError, RecursionError):
        return False
    return keys is True


def _header_lines(message: Message) -> bytes:
    lines, room, omitted = [], MOST_HEADER_BYTES, 0
    for name, text in message.text_properties():
        lines.append(b"%b: %b\r\n" % (name, _escape(text)))
        room -= len(lines[-1])
    for name, value in message.text_headers():
        if value is not None and len(value) < room and len(lines) < MOST_HEADERS:
            line = _line_start(name) + _escape(value) + b"\r\n"
            if name in _TRACING and _TRACING[name].fullmatch(value):
                line += b"%b: %b\r\n" % (name, value)
            if len(line) <= room:
                room -= len(line)
                lines.append(line)
                continue
        omitted += 1
    if omitted:
        lines.append(b"X-Poison-Omitted-Headers: %d\r\n" % omitted)
    return b"".join(lines)


def _escape(text: bytes) -> bytes:
    """The percent-encoding of the CloudEvents HTTP binding."""
    return text if text.translate(_AS_LETTERS).isalpha() else quote_from_bytes(text, _VALUE_SAFE).encode()


@lru_cache(maxsize=512)
def _line_start(name: bytes) -> bytes:
    return b"X-Message-%b: " % quote_from_bytes(name, "").encode()


@lru_cache(maxsize=64)
def _content_type(stated: bytes | None) -> bytes:
    return stated if stated and _MEDIA_TYPE.fullmatch(stated) else _OCTETS


@lru_cache(maxsize=64)
def _time_line(timestamp: int) -> bytes:
    if timestamp > _LAST_RFC3339_SECOND:
        return b""
    return datetime.fromtimestamp(timestamp, UTC).strftime("ce-time: %Y-%m-%dT%H:%M:%SZ\r\n").encode()
