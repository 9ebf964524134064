"""Giving suspects a turn with the app to themselves, between the turns of other messages."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from poisonpolicy.sidecar.context import PolicyContext
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.waiting import until
from poisonpolicy.verdict.events import Event, Report
from poisonpolicy.verdict.judge import PROBE_INTERVAL_MS, Judge

DIED_ALONE = Report(Event.REDELIVERED, "the pod died while this message ran alone", alone=True)

_TURN_SECONDS = 0.5


async def take_turn(
    context: PolicyContext,
    judge: Judge[Any],
    run_one: Callable[[], Awaitable[bool]],
    settle: Callable[[], Awaitable[object]],
) -> None:
    """`run_one` returns whether the next can follow at once. `settle` runs before others may start."""
    gate, loop = context.pod.gate, asyncio.get_running_loop()
    await asyncio.sleep(judge.wait_ms(now_ms()) / 1000)
    # Others may as well go on while a request that has timed out runs to its end.
    await until(lambda: not gate.overdue, context.settings.app.timeout_ms / 1000)
    began = loop.time()
    async with gate.alone():
        await asyncio.sleep(min(judge.wait_ms(now_ms()), PROBE_INTERVAL_MS) / 1000)
        context.client.close_idle()
        if await context.client.health.answers():
            deadline = loop.time() + _TURN_SECONDS
            while await run_one() and loop.time() < deadline:
                if await gate.outlast_aftermath() and not await context.client.health.answers():
                    break
            await settle()
    took, started = loop.time() - began, gate.started
    # Other messages, if there are any, get as long as the suspects took. In a pause they get a probe.
    await asyncio.sleep(_TURN_SECONDS if judge.probing else min(took, _TURN_SECONDS))
    if gate.started != started:
        await asyncio.sleep(max(took - _TURN_SECONDS, 0))
