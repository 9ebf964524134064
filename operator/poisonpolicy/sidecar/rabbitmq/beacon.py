"""Showing a pause in the log, in metrics and, by way of the broker, to the operator."""

import asyncio
from contextlib import suppress

from poisonpolicy.api.pauses import CAUSE_PROPERTY, EXPLANATIONS, QUEUE_PROPERTY, PauseCause
from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.waiting import first

_LOOK_SECONDS = 0.5
_REDIAL_SECONDS = 5


async def report_pauses(context: Context) -> None:
    """Runs until it is cancelled."""
    try:
        while True:
            if context.tally.paused:
                await first(_next_cause(context), _keep_lit(context, context.tally.paused))
            else:
                await _next_cause(context)
    finally:
        context.tally.paused = None


async def _next_cause(context: Context) -> None:
    """A change counts once it is seen twice running, so that a moment's pause makes no noise."""
    earlier = context.tally.paused
    while (cause := context.pause_cause()) is context.tally.paused or cause is not earlier:
        earlier = cause
        await asyncio.sleep(_LOOK_SECONDS)
    context.tally.paused = cause
    if cause:
        context.log("paused", cause=cause, explanation=EXPLANATIONS[cause])
    else:
        context.log("resumed")


async def _keep_lit(context: Context, cause: PauseCause) -> None:
    while True:
        with suppress(LinkError):
            link = await context.dial(
                "paused", {QUEUE_PROPERTY: context.names.queue, CAUSE_PROPERTY: cause.value}
            )
            try:
                await link.closed.wait()
            finally:
                await link.close()
        await asyncio.sleep(_REDIAL_SECONDS)
