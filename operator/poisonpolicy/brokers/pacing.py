"""How a long action shares the event loop, and keeps to a rate."""

import asyncio
import time

_TURN_SECONDS = 0.01


class Turns:
    """The controllers run on the same event loop."""

    def __init__(self) -> None:
        self._ends_at = 0.0

    async def give_way(self) -> None:
        if time.monotonic() > self._ends_at:
            await asyncio.sleep(0)
            self._ends_at = time.monotonic() + _TURN_SECONDS


class Pace:
    def __init__(self, per_second: int) -> None:
        self._interval = 1 / per_second
        self._next_at = 0.0

    async def wait(self) -> None:
        """Only a turn's worth of lost time is made up for, so a pause is not followed by a burst."""
        now = time.monotonic()
        due = max(self._next_at, now - _TURN_SECONDS)
        self._next_at = due + self._interval
        if due > now:
            await asyncio.sleep(due - now)
