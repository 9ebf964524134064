"""One connection with one channel, for moving messages. It is never reopened: dial a new one."""

import asyncio
import random
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, cast

import pika
import pika.channel
import pika.exceptions
import pika.frame
import pika.spec

from poisonpolicy.brokers.rabbitmq import frames
from poisonpolicy.brokers.rabbitmq.confirms import Confirms, Receipt
from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.transport import PikaConnection

HEARTBEAT_SECONDS = 10
_DIAL_SECONDS = 10
_CLOSE_SECONDS = 3
_LONG_READ_BYTES = 250_000


class LinkError(Exception):
    """The broker cannot be reached, or has ended the link."""


@dataclass(frozen=True)
class Endpoint:
    addresses: tuple[tuple[str, int], ...]
    vhost: str
    username: str
    password: str = field(repr=False)
    tls: ssl.SSLContext | None = None


async def dial(endpoint: Endpoint, name: str, properties: Mapping[str, str] | None = None) -> "Link":
    """Open a link to the first address that works. The order is random, to spread pods over a cluster."""
    parameters = pika.ConnectionParameters(
        virtual_host=endpoint.vhost,
        credentials=pika.PlainCredentials(endpoint.username, endpoint.password),
        heartbeat=HEARTBEAT_SECONDS,
        client_properties={"connection_name": name, **(properties or {})},
    )
    failures = []
    for host, port in random.sample(endpoint.addresses, len(endpoint.addresses)):
        link = Link(parameters)
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                await link.open(host, port, endpoint.tls)
        except (OSError, LinkError) as error:
            failures.append(f"{host}:{port}: {str(error) or 'no answer'}")
        else:
            return link
    raise LinkError("; ".join(failures))


class Link(asyncio.Protocol):
    _transport: asyncio.Transport
    _connection: PikaConnection
    _channel: pika.channel.Channel

    def __init__(self, parameters: pika.ConnectionParameters) -> None:
        self._parameters = parameters
        self._loop = asyncio.get_running_loop()
        self._reader = frames.FrameReader(self)
        self._confirms = Confirms()
        self._consumers: dict[bytes, Callable[[Delivery], None]] = {}
        self._consumer_numbers = count()
        self._turn = asyncio.Lock()
        self._reply: asyncio.Future[Any] = self._loop.create_future()
        # By delivery tag, the consumer and the size.
        self._unsettled: dict[int, tuple[bytes, int]] = {}
        self._acked: list[int] = []
        self._commit = b""
        self._held_bytes = 0
        self._reading = True
        self._unread_since = 0.0
        self._why_closed = "the link is not open"
        self.is_open = False
        self.closed = asyncio.Event()
        # Reading stops while unsettled messages hold more bytes than this.
        self.byte_budget = float("inf")

    async def open(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        try:
            await self._loop.create_connection(lambda: self, host, port, ssl=tls)
            await self._reply
            self.is_open = True
            self._channel = await self._ask(lambda reply: self._connection.channel(frames.CHANNEL, reply))
        except BaseException:
            self._reply.cancel()
            self.abort("the link was not opened")
            raise
        self._channel.add_on_close_callback(self._on_end)
        self._channel.add_on_cancel_callback(lambda _: self.abort("the broker cancelled the consumer"))

    @property
    def error(self) -> LinkError:
        return LinkError(self._why_closed)

    async def close(self) -> None:
        """Close in good order, so that the broker has seen every ack."""
        try:
            if self.is_open:
                self._flush_acks()
                self.is_open = False
                self._read()
                self._connection.close()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.closed.wait(), _CLOSE_SECONDS)
        finally:
            self.abort("the link was closed")

    def abort(self, why: str) -> None:
        if self.closed.is_set():
            return
        self.is_open = False
        self._why_closed = why
        self.closed.set()
        self._confirms.abandon(why)
        if not self._reply.done():
            self._reply.set_exception(self.error)
        if hasattr(self, "_transport"):
            self._transport.abort()

    # Consuming

    async def consume(self, queue: str, prefetch: int, receive: Callable[[Delivery], None]) -> str:
        """Returns the consumer's tag."""
        tag = f"poisonpolicy-{next(self._consumer_numbers)}"
        self._consumers[tag.encode()] = receive
        await self._ask(lambda reply: self._channel.basic_qos(prefetch_count=prefetch, callback=reply))
        await self._ask(
            lambda reply: self._channel.basic_consume(queue, _unused, consumer_tag=tag, callback=reply)
        )
        return tag

    async def cancel(self, tag: str) -> None:
        await self._ask(lambda reply: self._channel.basic_cancel(tag, reply))
        del self._consumers[tag.encode()]

    async def group_acks(self) -> None:
        """Make each write of acks a transaction. For a link that never publishes, before it consumes.

        Otherwise each ack that overtakes a slower message is an entry of its own in a quorum queue's log.
        """
        await self._ask(self._channel.tx_select)
        self._commit = frames.COMMIT_FRAME

    def unsettled_of(self, tag: str) -> int:
        return [consumer for consumer, _ in self._unsettled.values()].count(tag.encode())

    def overdraw(self) -> None:
        """Raise the budget to what is held, so that one message at a time is read beyond it."""
        self.byte_budget = max(self.byte_budget, self._held_bytes)
        self._read()

    @property
    def bytes_received(self) -> int:
        return int(self._connection.bytes_received)

    @property
    def budget_used(self) -> float:
        return self._held_bytes / self.byte_budget

    @property
    def seconds_unread(self) -> float:
        """The broker drops a connection that it cannot write to for 30 seconds."""
        return 0 if self._reading else self._loop.time() - self._unread_since

    async def get(self, queue: str) -> Delivery | None:
        self._flush_acks()
        request = pika.frame.Method(frames.CHANNEL, pika.spec.Basic.Get(queue=queue)).marshal()
        return cast(Delivery | None, await self._ask(lambda _: self._transport.write(request)))

    async def depth(self, queue: str) -> int:
        return (await self.census(queue))[0]

    async def census(self, queue: str) -> tuple[int, int]:
        """How many messages are ready, and how many consumers there are. A missing queue ends the link."""
        declared = await self._ask(
            lambda reply: self._channel.queue_declare(queue, passive=True, callback=reply)
        )
        return declared.method.message_count, declared.method.consumer_count

    def ack(self, tag: int) -> None:
        if not self._acked:
            self._loop.call_soon(self._flush_acks)
        self._acked.append(tag)
        self._release(tag)

    def reject(self, tag: int) -> None:
        if self.is_open:
            self._transport.write(frames.reject_frame(tag) + self._commit)
        self._release(tag)

    @property
    def unsettled(self) -> int:
        return len(self._unsettled)

    def keep(self, tag: int) -> None:
        """Leave it unsettled for good, and no longer count its bytes."""
        consumer, size = self._unsettled[tag]
        self._held_bytes -= size
        self._unsettled[tag] = consumer, 0
        if not self._reading and self._held_bytes <= self.byte_budget:
            self._read()

    def _flush_acks(self) -> None:
        """One frame for the finished prefix and one each for the rest: a slow message holds up no other."""
        acked, self._acked = self._acked, []
        if not acked or not self.is_open:
            return
        oldest = next(iter(self._unsettled), float("inf"))
        prefix = max([tag for tag in acked if tag < oldest], default=0)
        settling = [frames.ack_frame(tag) for tag in acked if tag > oldest]
        if prefix:
            settling.append(frames.ack_frame(prefix, multiple=True))
        self._transport.write(b"".join(settling) + self._commit)

    def _hold(self, delivery: Delivery) -> None:
        delivery.link = self
        size = len(delivery.body) + len(delivery.properties)
        self._unsettled[delivery.tag] = delivery.consumer, size
        self._held_bytes += size
        if self._held_bytes > self.byte_budget and self._reading and self.is_open:
            self._reading = False
            self._unread_since = self._loop.time()
            self._transport.pause_reading()
            self._excuse_silence()

    def _release(self, tag: int) -> None:
        self._held_bytes -= self._unsettled.pop(tag)[1]
        if not self._reading and self._held_bytes <= self.byte_budget:
            self._read()

    def _read(self) -> None:
        if not self._reading:
            self._reading = True
            self._read_on()

    def _read_on(self) -> None:
        if self._reading and not self._transport.is_closing():
            self._transport.resume_reading()

    def _excuse_silence(self) -> None:
        """While we do not read, the broker's heartbeats cannot arrive. Our own still find a dead peer."""
        if not self._reading and self.is_open:
            self._connection.bytes_received += 1
            self._loop.call_later(HEARTBEAT_SECONDS / 2, self._excuse_silence)

    # Publishing

    async def enable_confirms(self) -> None:
        await self._ask(lambda reply: self._channel.confirm_delivery(_unused, reply))

    @property
    def properties_room(self) -> int:
        """The most bytes of properties that a publish may have. One more would end the connection."""
        return int(self._connection.params.frame_max) - frames.PROPERTIES_OVERHEAD

    @property
    def awaits_confirms(self) -> bool:
        return self._confirms.any_pending

    def publish(self, exchange: bytes, key: bytes, properties: bytes, body: bytes) -> asyncio.Future[Receipt]:
        receipt = self._confirms.expect(key, body)
        if self.is_open:
            frame_max = self._connection.params.frame_max
            self._transport.writelines(frames.publish_frames(exchange, key, properties, body, frame_max))
        else:
            self._confirms.abandon(self._why_closed)
        return receipt

    # What the transport, the frame reader and pika call

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connection = PikaConnection(self._transport, self._parameters, self._on_reply, self._on_end)

    def data_received(self, data: bytes) -> None:
        self._connection.bytes_received += len(data)
        self._reader.feed(data)
        if len(data) >= _LONG_READ_BYTES and self._reading and self.is_open:
            # uvloop would read on for up to 8 MiB, while replies wait that would let earlier messages go.
            self._transport.pause_reading()
            self._loop.call_soon(self._read_on)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.lost(exc)

    def on_delivered(self, delivery: Delivery) -> None:
        self._hold(delivery)
        self._consumers[delivery.consumer](delivery)

    def on_fetched(self, delivery: Delivery | None) -> None:
        if delivery is not None:
            self._hold(delivery)
        self._on_reply(delivery)

    def on_returned(self, delivery: Delivery) -> None:
        self._confirms.returned(delivery.routing_key, delivery.body)

    def on_confirmed(self, tag: int, multiple: bool, taken: bool) -> None:
        self._confirms.confirmed(tag, multiple, taken)

    def on_other_frame(self, frame: bytes) -> None:
        self._connection.receive(frame)

    def _on_end(self, _source: object, reason: Exception) -> None:
        self.abort(repr(reason))

    def _on_reply(self, reply: object) -> None:
        if not self._reply.done():
            self._reply.set_result(reply)

    async def _ask(self, request: Callable[[Callable[[Any], None]], object]) -> Any:
        async with self._turn:
            if not self.is_open or self._transport.is_closing():
                raise self.error
            self._reply = self._loop.create_future()
            request(self._on_reply)
            try:
                return await self._reply
            except asyncio.CancelledError:
                # Its reply would be taken for that of the next request.
                self.abort("a request was cancelled")
                raise


def _unused(*_: object) -> None:
    """pika asks for callbacks for deliveries and confirms, though the frame reader takes those first."""
