"""Telling the judge when this replica has run out of messages that could show a failure to be an outage."""

import asyncio
from contextlib import suppress

from poisonpolicy.brokers.rabbitmq.link import Link, LinkError
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.rabbitmq.filing import Filer
from poisonpolicy.sidecar.rabbitmq.intake import Intake
from poisonpolicy.sidecar.rabbitmq.suspects import Suspects

_TICK_SECONDS = 0.25


async def watch_for_quiet(
    context: Context, link: Link, intake: Intake, suspects: Suspects, filer: Filer
) -> None:
    """Runs until it is cancelled."""
    judge = context.judge
    quiet_at: int | None = None
    counted_at = None
    waived_at_streak = 0
    while True:
        if not judge.streak or (judge.deferred_since is None and counted_at == intake.received):
            # Only a hearing can give us more to do.
            quiet_at = None
            filer.heard.clear()
            await filer.heard.wait()
        await asyncio.sleep(_TICK_SECONDS)
        is_quiet = (
            judge.streak
            and context.client.health.is_up
            and intake.subscription.is_active
            and suspects.idle
            and not (intake.in_flight or intake.has_waiting or context.filings)
        )
        was_quiet_at = quiet_at
        quiet_at = intake.received if is_quiet else None
        if not judge.streak:
            waived_at_streak = 0
        if quiet_at is None:
            continue
        if judge.deferred_since is None:
            if counted_at != quiet_at:
                counted_at = quiet_at
                await _count_retrying(context)
        elif link.seconds_unread and judge.streak > waived_at_streak:
            # Large messages that await their ruling keep the next ones from being read.
            waived_at_streak = judge.streak
            filer.carry_out(judge.dismiss())
        elif quiet_at == was_quiet_at:
            filer.carry_out(judge.fall_quiet(now_ms()))


async def _count_retrying(context: Context) -> None:
    """On a link of its own, which a wait queue that has been retired would close."""
    with suppress(LinkError):
        link = await context.dial("counts")
        try:
            due, replicas = await link.census(context.names.due)
            if replicas > 1:
                queues = {context.names.wait(delay) for delay in context.settings.rules.backoff_ms if delay}
                context.judge.saw_retrying(due + sum([await link.depth(queue) for queue in queues]))
        finally:
            await link.close()
