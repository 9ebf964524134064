"""How one process gives both the controllers and the webhook their time."""

import asyncio
import gc
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

import uvloop

# A call to the webhook waits for the interpreter a dozen times, by default for up to 5 ms each.
_SWITCH_SECONDS = 0.0002
# A look at a broker makes tens of thousands of objects with no cycles. The default, 700, would have the
# collector stop every thread to go through all of them, several times over.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def run(main: Coroutine[Any, Any, None]) -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    uvloop.run(main)


async def in_own_thread(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Await `work` on another event loop, where it does not queue behind all that is ready on ours."""
    unwanted: Future[None] = Future()

    async def until_unwanted() -> None:
        working = asyncio.create_task(work())
        await asyncio.wait([working, asyncio.wrap_future(unwanted)], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()

    # As it returns, `uvloop.run` cancels the work and waits for it.
    thread = asyncio.create_task(asyncio.to_thread(lambda: uvloop.run(until_unwanted())))
    try:
        await asyncio.shield(thread)
    finally:
        unwanted.cancel()
        await thread
