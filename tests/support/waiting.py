"""Waiting for a condition, and keeping something going meanwhile.

A check passes by returning something true, which is handed back. It says "not yet" by returning something
false, None included, or by failing an assertion. So a check made of assertions ends in `return True`.
"""

import asyncio
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


def eventually(check, timeout=30, interval=0.05):
    deadline = time.monotonic() + timeout
    while True:
        try:
            return _passed(check, check(), timeout)
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(interval)


async def eventually_async(check, timeout=30, interval=0.05):
    """As `eventually`, without blocking the event loop. The check may be a plain or an async function."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            return _passed(check, await result if inspect.isawaitable(result) else result, timeout)
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval)


@contextmanager
def repeating(step, every_seconds=0.01):
    """Run `step` over and over for the length of the block, and raise whatever it raised."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(every_seconds):
            step()

    with ThreadPoolExecutor() as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


def _passed(check, result, timeout):
    if inspect.isawaitable(result):
        raise TypeError("an async check needs eventually_async")
    assert result, f"{getattr(check, '__name__', check)} still gave {result!r} after {timeout} s"
    return result
