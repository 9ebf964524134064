"""A link's consumers, with a prefetch that is raised for a lookahead and lowered for the byte budget.

Prefetch counts messages, so bytes are bounded by not reading. But the broker drops a connection that it
cannot write to for 30 seconds, and its reply to a request comes behind every message that it has sent.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, TypeVar

from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.link import Link
from poisonpolicy.sidecar.waiting import until

T = TypeVar("T")

# A quorum queue flags as redelivered whatever is on its way to a consumer that cancels.
_IN_TRANSIT_SECONDS = 0.15
_LONGEST_UNREAD_SECONDS = 10
# With less of the budget in use than this, messages are small again.
_SMALL_SHARE = 1 / 8


class Feed(NamedTuple):
    queue: str
    prefetch: int
    receive: Callable[[Delivery], None]


class Subscription:
    def __init__(self, link: Link, feeds: Sequence[Feed]) -> None:
        self._link = link
        self._feeds = feeds
        self._consumers: list[str] = []
        # How many more than its prefetch the last feed may have.
        self.lookahead = 0
        self._narrowed_to: int | None = None
        self._large_until = 0.0
        # Messages are being read past the budget to reach a reply. Each must be handed back as it arrives.
        self.overdrawn = False

    @property
    def is_active(self) -> bool:
        return bool(self._consumers)

    @property
    def is_steady(self) -> bool:
        """Whether it is consuming in full, with nothing for `fit_to_budget` to watch."""
        return self.is_active and not (self._narrowed_to or self._link.seconds_unread)

    async def start(self) -> None:
        if self._link.budget_used <= 1:
            for queue, prefetch, receive in self._feeds:
                consuming = self._link.consume(queue, min(prefetch, self._narrowed_to or prefetch), receive)
                self._consumers.append(await self._reach_reply(consuming))

    async def cancel(self) -> None:
        if self._consumers:
            await asyncio.sleep(_IN_TRANSIT_SECONDS)
        while self._consumers:
            await self._reach_reply(self._link.cancel(self._consumers.pop()))
        self.lookahead = 0

    async def fills_up(self) -> bool:
        """Wait a moment for the last feed to use all its prefetch. Nothing is then on its way to it."""

        def is_full() -> bool:
            return self._link.unsettled_of(self._consumers[-1]) >= self._feeds[-1].prefetch + self.lookahead

        await until(is_full, _IN_TRANSIT_SECONDS, every_seconds=0.001)
        return is_full()

    async def look_ahead(self, lookahead: int) -> None:
        """A consumer's prefetch cannot be changed, so another takes its place."""
        queue, prefetch, receive = self._feeds[-1]
        await self._reach_reply(self._link.cancel(self._consumers.pop()))
        consuming = self._link.consume(queue, prefetch + lookahead, receive)
        self._consumers.append(await self._reach_reply(consuming))
        self.lookahead = lookahead

    async def fit_to_budget(self) -> None:
        """Cancel where the prefetch must change. `start` then asks for what fits."""
        now = asyncio.get_running_loop().time()
        if self._link.budget_used > _SMALL_SHARE:
            self._large_until = now + _LONGEST_UNREAD_SECONDS
        if self._link.seconds_unread > _LONGEST_UNREAD_SECONDS:
            self._narrowed_to = max(self._link.unsettled // len(self._feeds), 1)
            await self.cancel()
        elif self._narrowed_to and now > self._large_until:
            self._narrowed_to = None
            await self.cancel()

    async def _reach_reply(self, request: Coroutine[Any, Any, T]) -> T:
        asking, budget = asyncio.create_task(request), self._link.byte_budget
        try:
            while not (await asyncio.wait([asking], timeout=0.1))[0]:
                if self._link.seconds_unread and not self.overdrawn:
                    self.overdrawn = True
                    self._link.overdraw()
            return asking.result()
        finally:
            asking.cancel()
            self.overdrawn, self._link.byte_budget = False, budget
