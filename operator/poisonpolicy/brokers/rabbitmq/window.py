"""How many queues to declare at once.

A node starts new quorum queues one by one, and gives up on one that has waited some seconds. On RabbitMQ 4.2
the dead-letter worker of that queue then fails over and over, until it takes all the node's others with it:
no wait queue expires a message again before the node restarts. So only a broker that is quick gets many.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

NARROWEST, WIDEST = 4, 32
QUICK_SECONDS = 0.5


class Window:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._width = NARROWEST
        self._inside = 0
        self._door = asyncio.Lock()
        self._one_left = asyncio.Event()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._door:
            while self._inside >= self._width:
                self._one_left.clear()
                await self._one_left.wait()
        self._inside += 1
        began = self._clock()
        try:
            yield
        finally:
            if self._clock() - began > QUICK_SECONDS:
                self._width = max(self._width // 2, NARROWEST)
            else:
                # Only as far as it has been tried: answers to one at a time say nothing of many.
                self._width = min(self._width + 1, max(self._inside + 1, NARROWEST), WIDEST)
            self._inside -= 1
            self._one_left.set()
