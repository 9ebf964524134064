"""The AMQP frames that carry messages. pika gets all the others.

pika would decode every header, and silently reject a message whose headers nest deeply.
"""

import struct
from collections.abc import Callable
from typing import Protocol

CHANNEL = 1
_METHOD, _HEADER, _BODY = 1, 2, 3
_END = b"\xce"
_FRAME = struct.Struct(">BHI")
_read_frame = _FRAME.unpack_from
_read_method_id = struct.Struct(">I").unpack_from
_read_tag_and_flag = struct.Struct(">QB").unpack_from
_read_body_size = struct.Struct(">4xQ").unpack_from
_CONTENT_HEADER = struct.Struct(">BHIHHQ")
_SETTLE = struct.Struct(">BHIIQBc")

_BASIC = 60
_PUBLISH, _RETURN, _DELIVER, _GET_OK, _GET_EMPTY, _ACK, _REJECT, _NACK = (
    _BASIC << 16 | method for method in (40, 50, 60, 71, 72, 80, 90, 120)
)
_TX = 90
_COMMIT, _COMMIT_OK = (_TX << 16 | method for method in (20, 21))

COMMIT_FRAME = _FRAME.pack(_METHOD, CHANNEL, 4) + _COMMIT.to_bytes(4) + _END
FRAME_OVERHEAD = _FRAME.size + len(_END)
PROPERTIES_OVERHEAD = _CONTENT_HEADER.size + len(_END)


class Settler(Protocol):
    """The link that a delivery came on: only it can settle the delivery."""

    is_open: bool

    def ack(self, tag: int) -> None: ...

    def reject(self, tag: int) -> None: ...


class Delivery:
    __slots__ = ("body", "consumer", "exchange", "link", "properties", "redelivered", "routing_key", "tag")

    link: Settler
    # Empty where it was fetched or returned.
    consumer: bytes
    tag: int
    redelivered: bool
    exchange: bytes
    routing_key: bytes
    properties: bytes
    body: bytes

    def ack(self) -> None:
        self.link.ack(self.tag)

    def reject(self) -> None:
        """Have the broker dead-letter it."""
        self.link.reject(self.tag)


class Listener(Protocol):
    def on_delivered(self, delivery: Delivery) -> None: ...

    def on_fetched(self, delivery: Delivery | None) -> None: ...

    def on_returned(self, delivery: Delivery) -> None: ...

    def on_confirmed(self, tag: int, multiple: bool, taken: bool) -> None: ...

    def on_other_frame(self, frame: bytes) -> None: ...


class FrameReader:
    """Reads the stream of a connection that has one channel."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._rest = b""
        self._delivery = Delivery()
        self._receive: Callable[[Delivery], None] = listener.on_delivered
        # Views of what was received, so that a body is copied only once, however it was cut.
        self._chunks: list[memoryview] = []
        self._missing = 0
        # What is still to come of a body frame, its end byte included.
        self._frame_left = 0

    def feed(self, data: bytes) -> None:
        if self._rest:
            data = self._rest + data
        at = self._read_body(data, 0, self._frame_left) if self._frame_left else 0
        available = len(data)
        while at + FRAME_OVERHEAD <= available:
            kind, _, size = _read_frame(data, at)
            start = at + 7
            end = start + size
            if kind == _BODY and size == self._missing and end < available and not self._chunks:
                self._finish(data[start:end])
            elif kind == _BODY:
                self._missing -= size
                self._read_body(data, start, size + 1)
            elif end >= available:
                break
            elif kind == _HEADER:
                self._delivery.properties = data[start + 12 : end]
                (self._missing,) = _read_body_size(data, start)
                if not self._missing:
                    self._finish(b"")
            elif kind != _METHOD or not self._read_method(data, start):
                self._listener.on_other_frame(data[at : end + 1])
            at = end + 1
        self._rest = data[at:]

    def _read_body(self, data: bytes, at: int, frame_left: int) -> int:
        """Returns where the next frame starts, which may be beyond `data`."""
        after = at + frame_left
        self._chunks.append(memoryview(data)[at : after - 1])
        self._frame_left = after - len(data) if after > len(data) else 0
        if not (self._frame_left or self._missing):
            body, self._chunks = b"".join(self._chunks), []
            self._finish(body)
        return after

    def _read_method(self, data: bytes, at: int) -> bool:
        (method,) = _read_method_id(data, at)
        at += 4
        if method == _DELIVER:
            tag_at = at + 1 + data[at]
            self._begin(self._listener.on_delivered, data[at + 1 : tag_at], data, tag_at, tag_at + 9)
        elif method in (_ACK, _NACK):
            tag, flags = _read_tag_and_flag(data, at)
            self._listener.on_confirmed(tag, bool(flags & 1), method == _ACK)
        elif method == _GET_OK:
            self._begin(self._listener.on_fetched, b"", data, at, at + 9)
        elif method == _GET_EMPTY:
            self._listener.on_fetched(None)
        elif method == _RETURN:
            self._begin(self._listener.on_returned, b"", data, None, at + 3 + data[at + 2])
        elif method != _COMMIT_OK:
            return False
        return True

    def _begin(
        self, receive: Callable[[Delivery], None], consumer: bytes, data: bytes, tag_at: int | None, at: int
    ) -> None:
        self._receive = receive
        delivery = self._delivery
        delivery.consumer = consumer
        if tag_at is not None:
            delivery.tag, flags = _read_tag_and_flag(data, tag_at)
            delivery.redelivered = flags == 1
        key_at = at + 1 + data[at]
        delivery.exchange = data[at + 1 : key_at]
        delivery.routing_key = data[key_at + 1 : key_at + 1 + data[key_at]]

    def _finish(self, body: bytes) -> None:
        delivery, self._delivery = self._delivery, Delivery()
        delivery.body = body
        self._receive(delivery)


def ack_frame(tag: int, multiple: bool = False) -> bytes:
    return _SETTLE.pack(_METHOD, CHANNEL, 13, _ACK, tag, multiple, _END)


def reject_frame(tag: int) -> bytes:
    return _SETTLE.pack(_METHOD, CHANNEL, 13, _REJECT, tag, False, _END)


def publish_frames(
    exchange: bytes, key: bytes, properties: bytes, body: bytes, frame_max: int
) -> list[bytes | memoryview]:
    """A mandatory publish. The body is not copied."""
    method = b"%b\0\0%c%b%c%b\1" % (_PUBLISH.to_bytes(4), len(exchange), exchange, len(key), key)
    header = _CONTENT_HEADER.pack(_HEADER, CHANNEL, 12 + len(properties), _BASIC, 0, len(body))
    frames: list[bytes | memoryview] = [
        b"".join((_FRAME.pack(_METHOD, CHANNEL, len(method)), method, _END, header, properties, _END))
    ]
    step = frame_max - FRAME_OVERHEAD
    for start in range(0, len(body), step):
        chunk = memoryview(body)[start : start + step]
        frames += [_FRAME.pack(_BODY, CHANNEL, len(chunk)), chunk, _END]
    return frames
