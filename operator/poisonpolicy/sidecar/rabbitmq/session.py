"""One stretch of being connected: from dialling until a link ends or the policy is halted."""

import asyncio
from contextlib import AsyncExitStack

from poisonpolicy.api.pauses import QUEUE_PROPERTY, RELEASE, RELEASE_PROPERTY
from poisonpolicy.brokers.rabbitmq.link import Link
from poisonpolicy.sidecar.context import COPY_SECONDS, HAND_OVER_SECONDS
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.rabbitmq.filing import Filer
from poisonpolicy.sidecar.rabbitmq.intake import Intake
from poisonpolicy.sidecar.rabbitmq.lookahead import lookahead
from poisonpolicy.sidecar.rabbitmq.ordered import consume_in_order
from poisonpolicy.sidecar.rabbitmq.quiet import watch_for_quiet
from poisonpolicy.sidecar.rabbitmq.suspects import Suspects
from poisonpolicy.sidecar.waiting import first, is_set_within, until

_TICK_SECONDS = 0.25
# Shorter than any trouble must last before a tick acts on it.
_RESTING_TICK_SECONDS = 2.5
# Both are well under the broker's consumer timeout, 30 minutes by default.
_SWEEP_SECONDS = 30
_LONGEST_DEFERRAL_MS = 15 * 60_000
_QUICK_REPLY_SECONDS = 1
# Time for a quorum queue to store the last acks before their channel closes.
_LAST_ACKS_SECONDS = 0.1


class Session:
    _intake: Intake
    _suspects: Suspects

    def __init__(self, context: Context) -> None:
        self._context = context
        self._filer = Filer(context)
        self._in_order = context.ordered

    async def run(self) -> None:
        context = self._context
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._filer.close)
            # The operator counts sidecars by these properties, so only this link has them.
            link = await context.dial(
                "intake", {QUEUE_PROPERTY: context.names.queue, RELEASE_PROPERTY: RELEASE}
            )
            stack.push_async_callback(link.close)
            link.byte_budget = context.pod.byte_budget
            await link.group_acks()
            # Its own link: a fetch must not queue behind deliveries that we have stopped reading.
            solo_link = await context.dial("suspects")
            stack.push_async_callback(solo_link.close)
            self._intake = Intake(context, link, self._filer)
            self._suspects = Suspects(context, solo_link, self._filer)
            context.tally.connected = True
            context.log("connected")
            try:
                await first(
                    _fail_with(link),
                    _fail_with(solo_link),
                    self._suspects.run(),
                    self._consume_in_order(),
                    watch_for_quiet(context, link, self._intake, self._suspects, self._filer),
                    self._sweep(),
                    self._consume(),
                )
            finally:
                context.tally.connected = False
                context.has_lost_a_session = True
                self._intake.stop()
                # They go back to the broker with the links. A crash that awaits its ruling is heard again.
                context.judge.dismiss()

    async def _consume(self) -> None:
        intake, health = self._intake, self._context.client.health
        subscription, is_flowing = intake.subscription, True
        while not self._context.halted.is_set():
            await subscription.fit_to_budget()
            if health.is_up and not subscription.is_active:
                await subscription.start()
            elif health.seconds_down > HAND_OVER_SECONDS:
                await subscription.cancel()
                intake.hand_back()
            if health.is_up:
                is_resting = subscription.is_steady and not is_flowing
                is_flowing = await self._follow_flow(_RESTING_TICK_SECONDS if is_resting else _TICK_SECONDS)
            else:
                await first(health.until_up(), is_set_within(self._context.halted, _TICK_SECONDS))
        await self._wind_down()

    async def _follow_flow(self, seconds: float) -> bool:
        """Watch for so long, and fit the lookahead to what was seen. Returns whether any message came."""
        context, intake = self._context, self._intake
        before = intake.totals()
        if await is_set_within(context.halted, seconds):
            return False
        after = intake.totals()
        # Looking ahead replaces the consumer, which would pass such a queue on to another replica.
        if not context.settings.broker.single_active_consumer:
            await intake.look_ahead(
                lookahead(intake.subscription.lookahead, context.concurrency, before, after)
            )
        return after.received > before.received

    async def _sweep(self) -> None:
        """Hold nothing for long in a pause: another replica may do better, and the broker times us out."""
        while True:
            received = self._intake.received
            await asyncio.sleep(_SWEEP_SECONDS)
            self._intake.hand_back(received)
            since = self._context.judge.deferred_since
            if since is not None and now_ms() - since > _LONGEST_DEFERRAL_MS:
                self._filer.carry_out(self._context.judge.dismiss())

    async def _consume_in_order(self) -> None:
        if self._in_order:
            await consume_in_order(self._context, self._filer)
            self._in_order = False
        await asyncio.Event().wait()

    async def _wind_down(self) -> None:
        """Leave nothing unacked, so that the next consumer finds no suspects."""
        context, intake = self._context, self._intake
        intake.stop()
        await until(lambda: not intake.in_flight, _QUICK_REPLY_SECONDS)
        # Each ack makes the broker send another message, which a cancel must not catch on its way.
        await self._filer.catch_up()
        await intake.subscription.cancel()
        intake.hand_back()
        await until(
            lambda: not (intake.in_flight or self._suspects.undecided or self._in_order),
            context.drain_seconds,
        )
        intake.hand_back()
        self._filer.carry_out(context.judge.dismiss())
        await until(lambda: not context.filings, COPY_SECONDS)
        await asyncio.sleep(_LAST_ACKS_SECONDS)


async def _fail_with(link: Link) -> None:
    await link.closed.wait()
    raise link.error
