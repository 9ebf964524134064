"""Keeping the whole pod clear, across all its policies, while one message runs alone."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

# An app may answer with an error and die of it a moment later, when the next message would get the blame.
_AFTERMATH_SECONDS = 0.2


class Gate:
    def __init__(self) -> None:
        self.is_open = True
        # Requests that the app may still be working on, and the message ids of those that have timed out.
        self.running = 0
        self.overdue: list[bytes] = []
        self.started = 0
        # When the latest success ended, and when the latest request that succeeded was sent.
        self.last_success = self.last_success_sent = float("-inf")
        # When the app last answered that it had not handled a message.
        self.last_failure = float("-inf")
        self.on_open: set[Callable[[], None]] = set()
        self._turn = asyncio.Lock()
        self._clear = asyncio.Event()
        self._opened = asyncio.Event()
        self._holders: set[object] = set()

    def enter(self, message_id: bytes) -> int | None:
        """Count a request in. Returns a ticket for `was_alone`."""
        self.running += 1
        self.started += 1
        its_own = 1 + self.overdue.count(message_id) if self.overdue else 1
        return self.started if self.running == its_own else None

    def was_alone(self, ticket: int | None) -> bool:
        return ticket == self.started

    def leave(self) -> None:
        self.running -= 1
        if not self.running and not self.is_open:
            self._clear.set()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._turn:
            self._close(self._turn)
            try:
                while self.running:
                    self._clear.clear()
                    await self._clear.wait()
                await self.outlast_aftermath()
                yield
            finally:
                self._reopen(self._turn)

    async def outlast_aftermath(self) -> bool:
        """Wait until a crash is unlikely to come from a request that failed. Returns whether it had to."""
        seconds = self.last_failure + _AFTERMATH_SECONDS - asyncio.get_running_loop().time()
        if seconds > 0:
            await asyncio.sleep(seconds)
        return seconds > 0

    def hush(self, until: asyncio.Future[None], at_most_seconds: float) -> None:
        """Start nothing new for a moment."""
        self._close(until)
        until.add_done_callback(self._reopen)
        until.get_loop().call_later(at_most_seconds, self._reopen, until)

    async def passage(self) -> None:
        """Return once the gate is open."""
        while not self.is_open:
            await self._opened.wait()

    def _close(self, holder: object) -> None:
        self._holders.add(holder)
        self.is_open = False
        self._opened.clear()

    def _reopen(self, holder: object) -> None:
        self._holders.discard(holder)
        if not self._holders and not self.is_open:
            self.is_open = True
            self._opened.set()
            for resume in list(self.on_open):
                resume()
