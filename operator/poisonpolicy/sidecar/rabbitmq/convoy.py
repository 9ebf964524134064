"""Sending retries off together while messages flow quickly.

A retry takes five writes to quorum logs on its way through the wait and due queues. Those that set out
together expire together, and share all five.
"""

import asyncio
from collections.abc import Callable

_LONGEST_WAIT_SECONDS = 0.05
# The originals stay unacked meanwhile. They must leave prefetch for the places and, after a crash, room for
# its real suspects among the first redeliveries.
_SHARE_OF_LOOKAHEAD = 1 / 4


class Convoy:
    def __init__(self) -> None:
        self.lookahead: Callable[[], int] = lambda: 0
        self._waiting = 0
        self._gone = asyncio.Event()

    async def join(self) -> None:
        """Return when it sets out. With no lookahead, that is at once."""
        gone = self._gone
        self._waiting += 1
        if self._waiting >= self.lookahead() * _SHARE_OF_LOOKAHEAD:
            self._set_out(gone)
        elif self._waiting == 1:
            asyncio.get_running_loop().call_later(_LONGEST_WAIT_SECONDS, self._set_out, gone)
        await gone.wait()

    def _set_out(self, gone: asyncio.Event) -> None:
        if gone is self._gone:
            self._waiting, self._gone = 0, asyncio.Event()
            gone.set()
