"""Ways to wait on the event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any


async def first(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run them until one ends, then cancel the others. An error of any is raised."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def until(condition: Callable[[], bool], at_most_seconds: float, every_seconds: float = 0.02) -> None:
    """Polls, so it is for what is rare."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + at_most_seconds
    while not condition() and loop.time() < deadline:
        await asyncio.sleep(every_seconds)


def coalesced(callback: Callable[[], None]) -> Callable[[], None]:
    """A function that has `callback` run soon, and only once however often it is called until then."""
    loop, is_due = asyncio.get_running_loop(), False

    def run() -> None:
        nonlocal is_due
        is_due = False
        callback()

    def ask() -> None:
        nonlocal is_due
        if not is_due:
            is_due = True
            loop.call_soon(run)

    return ask
