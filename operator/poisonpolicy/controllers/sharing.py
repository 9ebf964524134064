"""How the loops get through many policies."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

_T = TypeVar("_T")

# Some twenty times what it takes to pass over one policy that has not changed.
_REST_SECONDS_EACH = 0.0001


async def for_each(items: Iterable[_T], work: Callable[[_T], Awaitable[None]], *, at_once: int) -> None:
    pending = iter(items)

    async def worker() -> None:
        for item in pending:
            await work(item)

    async with asyncio.TaskGroup() as workers:
        for _ in range(at_once):
            workers.create_task(worker())


async def rest_after(policies: int) -> None:
    """Let changes gather, or a loop that passes over all policies for each change takes quadratic time."""
    await asyncio.sleep(_REST_SECONDS_EACH * policies)
