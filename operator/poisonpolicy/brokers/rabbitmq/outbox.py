"""Publishing with confirms, on a connection of its own.

Under a resource alarm the broker stops reading from every connection that has published. Acks must still
get through then, since they are what clears the alarm.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.letters import Copy
from poisonpolicy.brokers.rabbitmq.link import Link, LinkError

# RabbitMQ 3.13 goes on refusing a channel's publishes after a full queue's limit is lifted. A new one works.
_RENEW_SECONDS = 5


class Outbox:
    def __init__(self, dial: Callable[[], Awaitable[Link]], exchange: str) -> None:
        self._dial = dial
        self._exchange = exchange.encode()
        self._link: Link | None = None
        self._renew_at = 0.0
        self._retired: set[Link] = set()
        self._dialling: asyncio.Task[Link | None] | None = None
        # Why the latest attempt to reach the broker failed.
        self.trouble = ""

    async def send(self, key: str, copy: Callable[[int], Copy]) -> Receipt:
        """`copy` gets the room that the broker allows for properties.

        There is no timeout: under an alarm the confirm comes late, and a second publish would duplicate.
        """
        link = self._link if self._link and self._link.is_open else await self._reopened()
        if link is None:
            return Receipt.UNKNOWN
        receipt = await link.publish(self._exchange, key.encode(), *copy(link.properties_room))
        self.trouble = "" if link.is_open else str(link.error)
        if receipt is Receipt.REFUSED and link is self._link and time.monotonic() > self._renew_at:
            self._retired.add(link)
            self._link = None
        if link in self._retired and not link.awaits_confirms:
            self._retired.remove(link)
            await link.close()
        return receipt

    async def close(self) -> None:
        if self._dialling:
            self._dialling.cancel()
        for link in self._retired:
            link.abort("the outbox was closed")
        if self._link:
            await self._link.close()

    async def _reopened(self) -> Link | None:
        if self._dialling is None or self._dialling.done():
            self._dialling = asyncio.create_task(self._open())
        return await asyncio.shield(self._dialling)

    async def _open(self) -> Link | None:
        try:
            link = await self._dial()
            await link.enable_confirms()
        except LinkError as error:
            self.trouble = str(error)
            return None
        self._link, self._renew_at = link, time.monotonic() + _RENEW_SECONDS
        return link
