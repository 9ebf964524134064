"""Sending dead letters on. Each is acked only once its copy is confirmed and routed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.dead_letters import DeadLetter
from poisonpolicy.brokers.rabbitmq.letters import Copy
from poisonpolicy.brokers.rabbitmq.link import Link, LinkError
from poisonpolicy.brokers.rabbitmq.reading import DeadLetterQueue

# Also the most messages that a kill can duplicate.
IN_FLIGHT = 500


class TooLargeError(LinkError):
    def __init__(self, fingerprint: bytes) -> None:
        super().__init__("the broker takes no copy of this size")
        self.fingerprint = fingerprint


async def open_replay_route(queue: DeadLetterQueue) -> None:
    """For an app's own client. A fanout with one binding keeps the routing key and reaches nobody else."""
    exchange = queue.names.replay_exchange
    # Being its own alternate, it cannot get one from a broker policy, which would hide returns.
    arguments = {"alternate-exchange": exchange}
    declaration = {"type": "fanout", "durable": True, "auto_delete": True, "arguments": arguments}
    await queue.manage("PUT", "exchanges", exchange, body=declaration)
    await queue.manage("POST", "bindings", "e", exchange, "q", queue.names.queue, body={})


async def close_replay_route(queue: DeadLetterQueue) -> None:
    """One that is left behind does no harm, and goes with the work queue."""
    if queue.policy.spec.consumer is None:
        with suppress(NotReadyError):
            await queue.manage("DELETE", "exchanges", queue.names.replay_exchange)


class Forwarder:
    """On a link of its own: under a resource alarm the broker stops reading from one that has published."""

    def __init__(self, queue: DeadLetterQueue, link: Link) -> None:
        self._queue = queue
        self._link = link
        self._room = link.properties_room
        self._due = queue.names.exchange.encode(), queue.names.due.encode()
        self._in_flight = 0
        self._landed = asyncio.Event()
        self._trouble: LinkError | None = None

    def replay(self, letter: DeadLetter, fingerprint: bytes, then: Callable[[], None], plainly: bool) -> None:
        """`plainly`: a sidecar's copy was too large once packed, so our marks must give way."""
        if self._queue.policy.spec.consumer is None:
            exchange, key = self._queue.names.replay_exchange.encode(), letter.raw_routing_key
            plainly = True
        else:
            exchange, key = self._due
        copy = letter.for_client(self._room) if plainly else letter.for_sidecar(self._room)
        self._send(exchange, key, copy, fingerprint, then)

    def rotate(self, letter: DeadLetter, fingerprint: bytes) -> None:
        """By the default exchange: the private key of dead letters can also lead to other teams' queues."""
        copy = letter.for_rotation(self._room)
        self._send(b"", self._queue.name.encode(), copy, fingerprint, letter.delivery.ack)

    @property
    def needs_a_wait(self) -> bool:
        return self._in_flight >= IN_FLIGHT or self._trouble is not None

    async def until_in_flight(self, most: int) -> None:
        """Raises if a copy has failed. There is no timeout, since under an alarm confirms come late."""
        while self._in_flight > most and not self._trouble:
            self._landed.clear()
            await self._landed.wait()
        if self._trouble:
            raise self._trouble

    async def drain(self) -> None:
        while self._in_flight:
            self._landed.clear()
            await self._landed.wait()

    def _send(
        self, exchange: bytes, key: bytes, copy: Copy, fingerprint: bytes, then: Callable[[], None]
    ) -> None:
        if len(copy[0]) > self._room:
            raise TooLargeError(fingerprint)
        self._in_flight += 1
        receipt = self._link.publish(exchange, key, *copy)
        receipt.add_done_callback(partial(self._on_receipt, fingerprint, then))

    def _on_receipt(
        self, fingerprint: bytes, then: Callable[[], None], receipt: asyncio.Future[Receipt]
    ) -> None:
        self._in_flight -= 1
        self._landed.set()
        match receipt.result():
            case Receipt.SAFE:
                then()
            case Receipt.TOO_LARGE:
                self._trouble = TooLargeError(fingerprint)
            case Receipt.RETURNED:
                self._trouble = self._trouble or LinkError("the queue to move messages to is missing")
            case Receipt.REFUSED:
                self._trouble = self._trouble or LinkError("the queue to move messages to is full or down")
            case Receipt.UNKNOWN:
                self._trouble = self._trouble or self._link.error
