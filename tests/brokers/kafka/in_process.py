"""A policy served in the test's own process, which can hold it at a moment that would pass too quickly."""

import asyncio
from contextlib import asynccontextmanager

from poisonpolicy.sidecar.config import read_config
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.serving import serve
from poisonpolicy.sidecar.metrics import Tally
from tests.support.waiting import eventually_async


@asynccontextmanager
async def serving(replica, pod):
    """In place of the replica's sidecar. Yields the policy's context, and ends in good order."""
    replica.app.start()
    context = Context(read_config(replica.folder / "orders", None), pod, Tally("orders"))
    task = asyncio.create_task(serve(context))
    try:
        yield context
    finally:
        context.halted.set()
        await task
        context.client.close()


async def until_claim(context, topic, check):
    """Wait until `check` holds for the claim on the topic's first partition."""
    await eventually_async(lambda: (claim := context.claims.get((topic, 0))) and check(claim), timeout=120)
