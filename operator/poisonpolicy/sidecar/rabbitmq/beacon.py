"""Showing a pause in the log, in metrics and, by way of the broker, to the operator."""

import asyncio
from contextlib import suppress

from poisonpolicy.api.pauses import CAUSE_PROPERTY, QUEUE_PROPERTY, PauseCause
from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.waiting import first

_REDIAL_SECONDS = 5


async def report_pauses(context: Context) -> None:
    """Runs until it is cancelled."""
    while True:
        if context.tally.paused:
            await first(context.next_pause_change(), _keep_lit(context, context.tally.paused))
        else:
            await context.next_pause_change()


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
