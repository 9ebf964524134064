"""Reading a dead-letter queue from its head. Whatever is not acked goes back, however the reading ends.

A quorum queue puts returned messages behind those that were returned earlier. So every reading takes the
whole window, even to look at one message: the order then stays as it was.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.brokers.pacing import Turns
from poisonpolicy.brokers.rabbitmq.dead_letters import DeadLetter
from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.link import Endpoint, Link, LinkError, dial
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.brokers.rabbitmq.management import Management
from poisonpolicy.topology.names import Names

# The largest prefetch that AMQP has.
WINDOW = 65_535
# The broker loads a whole window into its memory, whether or not we read it yet.
WINDOW_BYTES = 256 * 2**20
# What we keep in ours, beyond the message that passes it.
BUFFER_BYTES = 16 * 2**20

_IDLE_SECONDS = 1
_VACANCY_SECONDS = 5
_POLL_SECONDS = 0.02
_BARRIER_SECONDS, _LAST_ACKS_SECONDS = 60, 0.3


class DeadLetterQueue:
    def __init__(self, login: Login, policy: PoisonPolicy) -> None:
        self.login = login
        self.policy = policy
        self.name = policy.dead_letter_queue
        self.names = Names(policy.queue)
        # The queue has at least this many messages. The broker's own count leaves out those that we hold.
        self.floor = 0

    async def dial(self) -> Link:
        login, spec = self.login, self.login.spec
        tls = login.tls if spec.tls else None
        endpoint = Endpoint(spec.endpoints, spec.vhost, login.username, login.password, tls)
        return await dial(endpoint, f"poisonpolicy triage of {self.name}")

    async def manage(self, method: str, kind: str, *path: str, query: str = "", body: Any = None) -> Any:
        management = Management(self.login)
        try:
            return await management.call(method, kind, self.login.spec.vhost, *path, query=query, body=body)
        finally:
            await management.close()

    async def window(self) -> int:
        """How many messages to hold at most, going by their mean size."""
        totals = await self.manage("GET", "queues", self.name, query="columns=messages,message_bytes")
        # A new queue has no statistics yet.
        size = totals and totals.get("message_bytes")
        if not size or not totals.get("messages"):
            return WINDOW
        # A power of two, so that it mostly stays the same from one reading to the next.
        fitting = max(2, int(WINDOW_BYTES * totals["messages"] // size))
        return min(WINDOW, 1 << (fitting.bit_length() - 1))

    @asynccontextmanager
    async def reader(self) -> AsyncIterator["Reader"]:
        link = await self.dial()
        try:
            self.floor = depth = await self._depth_once_vacant(link)
            yield Reader(self, link, depth)
        finally:
            link.abort("the reading is over")

    async def until_returned(self) -> None:
        """Wait for the broker to take back what we held, after which its own count is right again."""
        with suppress(LinkError):
            link = await self.dial()
            try:
                await self._depth_once_vacant(link)
            finally:
                await link.close()

    async def _depth_once_vacant(self, link: Link) -> int:
        """A consumer may be our own from before an interruption, with messages still to give back."""
        deadline = time.monotonic() + _VACANCY_SECONDS
        while True:
            ready, consumers = await link.census(self.name)
            if not consumers:
                break
            if time.monotonic() > deadline:
                raise LinkError(f"something else consumes queue {self.name}")
            await asyncio.sleep(_POLL_SECONDS)
        # A quorum queue that is slow to answer reports zero.
        if ready == 0 and await link.get(self.name):
            raise LinkError(f"queue {self.name} was slow to count its messages")
        return ready


class Reader:
    def __init__(self, queue: DeadLetterQueue, link: Link, depth: int) -> None:
        self.link = link
        self.depth = depth
        self.prefetch = 0
        self.count = 0
        self.bytes = 0
        self._queue = queue
        self._inbox: deque[Delivery] = deque()
        self._arrived = asyncio.Event()
        self._consumer: str | None = None
        self._received = 0
        self._discarding = False
        self._turns = Turns()

    async def start(self, window: int) -> None:
        self.prefetch = min(window, self.depth)
        self.link.byte_budget = BUFFER_BYTES
        if self.prefetch:
            self._consumer = await self.link.consume(self._queue.name, self.prefetch, self._receive)

    async def next(self) -> DeadLetter | None:
        """None once all that the queue had at the start is read, or someone else has emptied it."""
        if self.count == self.depth or not (self._inbox or await self._wait()):
            return None
        await self._turns.give_way()
        delivery = self._inbox.popleft()
        self.count += 1
        self.bytes += len(delivery.body) + len(delivery.properties)
        return DeadLetter(delivery, self._queue.names)

    def upcoming(self) -> DeadLetter | None:
        """What `next` will return, if it has arrived."""
        return DeadLetter(self._inbox[0], self._queue.names) if self._inbox else None

    @property
    def congested(self) -> bool:
        """Whether the broker may have more to send than we take in."""
        return self._received < self.prefetch or self.depth > self.prefetch

    def hold(self, letter: DeadLetter) -> None:
        self.link.keep(letter.delivery.tag)

    async def close(self, *, for_good: bool) -> bool:
        """Return whether the broker is known to have applied every ack. A busy channel holds some back.

        A cancel makes it apply them. But what is on its way to us then goes back ahead of what we hold, and
        that could be a newer message. So there is none unless the action is over, `for_good`.
        """
        self._discarding = True
        self.link.byte_budget = float("inf")
        while self._inbox:
            self.link.keep(self._inbox.pop().tag)
        async with asyncio.timeout(_BARRIER_SECONDS):
            applied = self.link.unsettled == self._received or await self._until_refilled()
            if not applied and for_good and self._consumer:
                await self.link.cancel(self._consumer)
            elif not applied:
                await asyncio.sleep(_LAST_ACKS_SECONDS)
            await self.link.close()
        return applied

    async def _until_refilled(self) -> bool:
        """A full window proves that each ack has made room. False where the queue has too few to fill it."""
        while self.link.unsettled < self.prefetch:
            await asyncio.sleep(_POLL_SECONDS)
            received = self._received
            ready, _ = await self.link.census(self._queue.name)
            if not ready and (self._received >= self.depth or self._received == received):
                return False
        return True

    async def _wait(self) -> bool:
        idle = 0
        while not self._inbox and idle < 3:
            self._arrived.clear()
            try:
                await asyncio.wait_for(self._arrived.wait(), _IDLE_SECONDS)
            except TimeoutError:
                ready, consumers = await self.link.census(self._queue.name)
                idle += bool(consumers and not ready)
        return bool(self._inbox)

    def _receive(self, delivery: Delivery) -> None:
        self._received += 1
        if self._discarding:
            self.link.keep(delivery.tag)
        else:
            self._inbox.append(delivery)
            self._arrived.set()
