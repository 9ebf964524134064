"""Taking messages from the work and due queues, and handing them to the app side by side."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.letters import Letter
from poisonpolicy.brokers.rabbitmq.link import Link
from poisonpolicy.sidecar.client import UNTRIED
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.rabbitmq.filing import Filer
from poisonpolicy.sidecar.rabbitmq.lookahead import MOST_LOOKAHEAD, Totals
from poisonpolicy.sidecar.rabbitmq.subscription import Feed, Subscription
from poisonpolicy.sidecar.waiting import coalesced
from poisonpolicy.verdict.events import Event, Report

_REDELIVERED = Report(Event.REDELIVERED)
_MOST_PREFETCH = 65_535 - MOST_LOOKAHEAD


@dataclass(slots=True)
class _Source:
    queue: str
    ours: bool
    prefetch: int
    waiting: deque[Letter] = field(default_factory=deque)
    received: int = 0
    redelivered_in_a_row: int = 0


class Intake:
    def __init__(self, context: Context, link: Link, filer: Filer) -> None:
        self._context = context
        self._link = link
        self._filer = filer
        self._judge = context.judge
        self._gate = context.pod.gate
        self._health = context.client.health
        self._client = context.client
        rules = context.settings.rules
        # With no retries a first failure is a last charge. Those wait, unacked, for the breaker to decide.
        window = max(
            context.concurrency, 0 if rules.max_retries else min(rules.breaker_failures, _MOST_PREFETCH)
        )
        self._due = _Source(context.names.due, True, context.concurrency)
        self._work = _Source(context.names.queue, False, window)
        sources = [self._due] if context.ordered else [self._due, self._work]
        feeds = [Feed(each.queue, each.prefetch, partial(self._take, each)) for each in sources]
        self.subscription = Subscription(link, feeds)
        self._next, self._after = self._due.waiting, self._work.waiting
        self._to_pass_over = 0
        self._timer: asyncio.TimerHandle | None = None
        self._running = True
        self.in_flight = 0
        self.received = 0
        self._gate.on_open.add(self.pump)
        self._health.on_up.add(self.pump)
        # Requests that go out in one run wake the app once, and cost a sixth less than if sent between reads.
        self._client.on_room = self._pump_soon = coalesced(self.pump)
        filer.retries.lookahead = lambda: self.subscription.lookahead

    @property
    def has_waiting(self) -> bool:
        return bool(self._due.waiting or self._work.waiting)

    def totals(self) -> Totals:
        waiting = self._work.waiting
        return Totals(
            asyncio.get_running_loop().time(),
            self._context.tally.handled,
            self.received,
            self._work.received,
            self._link.bytes_received,
            waiting[0].delivery.tag - 1 if waiting else self.received,
        )

    async def look_ahead(self, lookahead: int) -> None:
        """Start nothing while the prefetch fills up: what a cancel catches on its way comes back suspect."""
        subscription = self.subscription
        if lookahead == subscription.lookahead or not subscription.is_steady:
            return
        if lookahead or self._link.unsettled:
            self._running = False
            is_full = await subscription.fills_up()
            self._running = True
            self.pump()
            if lookahead and not is_full:
                # Raising can wait for a better moment.
                return
        await subscription.look_ahead(lookahead)

    def hand_back(self, received_up_to: int | None = None) -> None:
        """As copies in the due queue: a nack or a closed channel would make suspects of them."""
        last_tag = self.received if received_up_to is None else received_up_to
        for waiting in (self._due.waiting, self._work.waiting):
            while waiting and waiting[0].delivery.tag <= last_tag:
                self._filer.hear(waiting.popleft(), UNTRIED)

    def stop(self) -> None:
        self._running = False
        self._gate.on_open.discard(self.pump)
        self._health.on_up.discard(self.pump)

    def pump(self) -> None:
        judge = self._judge
        while self._next or self._after:
            if not (self._running and self._gate.is_open and self._health.is_up):
                return
            if self._client.running >= self._context.concurrency or not (judge.calm or self._may_start()):
                return
            # The two queues take turns, so that neither a backlog nor a storm of retries starves the other.
            turn = self._next or self._after
            if turn is self._next:
                self._next, self._after = self._after, self._next
            self.in_flight += 1
            self._client.send(turn.popleft(), self._on_report)

    def _may_start(self) -> bool:
        if self._client.running >= self._judge.limit:
            return False
        now = now_ms()
        if wait_ms := self._judge.wait_ms(now):
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(wait_ms / 1000, self.pump)
            return False
        self._to_pass_over = self._judge.starting(now)
        return True

    def _take(self, source: _Source, delivery: Delivery) -> None:
        self.received += 1
        source.received += 1
        letter = self._filer.open(delivery, source.ours)
        if letter is None:
            return
        if not delivery.redelivered:
            source.redelivered_in_a_row = 0
        elif source.redelivered_in_a_row < 2 * source.prefetch:
            # Only what an app was working on can have killed it, and that comes back first. The rest was
            # fetched ahead, or flagged by a broker restart, and runs as usual. If a killer is among them, it
            # comes back first the next time.
            source.redelivered_in_a_row += 1
            self._filer.hear(letter, _REDELIVERED)
            return
        if self.subscription.overdrawn:
            self._filer.hear(letter, UNTRIED)
            return
        source.waiting.append(letter)
        if self._to_pass_over and source is self._work:
            self._pass_over()
        self._pump_soon()

    def _pass_over(self) -> None:
        self._to_pass_over = self._to_pass_over - 1 if self._judge.probing else 0
        self._filer.hear(self._work.waiting.popleft(), UNTRIED)

    def _on_report(self, letter: Letter, report: Report) -> None:
        self.in_flight -= 1
        if report.event is Event.DONE and self._judge.calm:
            self._context.tally.handled += 1
            letter.delivery.ack()
        elif report.event is Event.UNTRIED:
            (self._due if letter.marks else self._work).waiting.appendleft(letter)
        else:
            self._filer.hear(letter, report)
