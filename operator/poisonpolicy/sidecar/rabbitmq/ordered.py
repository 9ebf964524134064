"""`ordering: Strict`: one message at a time, retried in its place until it is done or dead."""

import asyncio
from dataclasses import replace

from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.letters import Letter
from poisonpolicy.brokers.rabbitmq.link import Link
from poisonpolicy.sidecar.client import UNTRIED
from poisonpolicy.sidecar.context import HAND_OVER_SECONDS, STOP_NOTICE_SECONDS
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.rabbitmq.filing import Filer
from poisonpolicy.sidecar.rabbitmq.journal import Entry, Journal, fingerprint
from poisonpolicy.sidecar.solo import DIED_ALONE
from poisonpolicy.sidecar.waiting import first, is_set_within, until
from poisonpolicy.verdict.events import DeadLetter, Done, Event, History, Isolate, Report, Retry


async def consume_in_order(context: Context, filer: Filer) -> None:
    """Returns once halted. The link is closed, never cancelled: that would let the next replica overtake."""
    while True:
        await first(context.client.health.until_up(), context.halted.wait())
        if context.halted.is_set():
            return
        link = await context.dial("ordered")
        try:
            await _Line(context, link, filer).run()
        finally:
            await link.close()


class _Line:
    def __init__(self, context: Context, link: Link, filer: Filer) -> None:
        self._context = context
        self._link = link
        self._filer = filer
        self._judge = context.head_judge
        self._breaker = context.head_breaker
        self._journal = Journal(link, filer.outbox, context.names.head)
        self._arrivals: asyncio.Queue[Delivery | None] = asyncio.Queue()
        self._over = asyncio.Event()

    async def run(self) -> None:
        """Returns when halted, or when the app is down and another replica should have the queue."""
        await self._link.consume(self._context.names.queue, 1, self._arrivals.put_nowait)
        watching = asyncio.create_task(self._watch())
        try:
            while (delivery := await self._arrivals.get()) and not self._over.is_set():
                if letter := self._filer.open(delivery, ours=False):
                    await self._settle(letter)
        finally:
            watching.cancel()
        if not self._link.is_open:
            raise self._link.error

    async def _watch(self) -> None:
        await first(self._link.closed.wait(), self._context.halted.wait(), self._until_app_stays_down())
        self._over.set()
        self._arrivals.put_nowait(None)

    async def _until_app_stays_down(self) -> None:
        while self._context.client.health.seconds_down < HAND_OVER_SECONDS:
            await asyncio.sleep(0.5)

    async def _settle(self, letter: Letter) -> None:
        report, not_before = await self._recall(letter) if letter.delivery.redelivered else (None, 0)
        alone = letter.delivery.redelivered or self._breaker.wary
        while True:
            if report is None:
                if not await self._wait_until(not_before):
                    return
                report = await (self._run_alone(letter) if alone else self._run(letter))
                await self._let_app_finish(letter)
            (ruling,) = self._judge.hear(letter, self._context.in_context(report), now_ms())
            match ruling.verdict:
                case Done():
                    await self._forget()
                    self._context.tally.handled += 1
                    letter.delivery.ack()
                    return
                case DeadLetter():
                    await self._forget()
                    await self._context.watch_filing(self._filer.file(ruling))
                    return
                case Retry(history, delay_ms):
                    self._filer.record(letter, report, history)
                    # The judge's pace keeps a Retry-After exactly, where a backoff step only covers it.
                    paced = report.event is Event.BUSY and report.retry_after_ms
                    not_before = now_ms() + (0 if paced else delay_ms)
                case Isolate(history):
                    self._filer.record(letter, report, history, isolated=True)
                    alone = True
            await self._note(letter, not_before)
            report = None

    async def _let_app_finish(self, letter: Letter) -> None:
        """A request that timed out may still be running, and nothing may overtake it."""
        overdue = self._context.pod.gate.overdue
        await until(lambda: letter.id not in overdue, self._context.settings.app.timeout_ms / 1000 + 1)

    async def _forget(self) -> None:
        """Before the ack: a record left behind could give its id to a later message that looks the same."""
        self._context.interrupted_head = False
        if self._journal.in_use:
            await self._journal.clear()

    async def _recall(self, letter: Letter) -> tuple[Report | None, int]:
        entry = await self._journal.recall(fingerprint(letter))
        interrupted, self._context.interrupted_head = self._context.interrupted_head, False
        if entry is None:
            return None, 0
        letter.id = bytes.fromhex(entry.id_hex)
        letter.history = History(entry.attempts, entry.crashes, entry.busy_since, entry.doubted)
        self._breaker.wary, self._breaker.opened_at = entry.wary, entry.failing_since
        broke_off = replace(
            DIED_ALONE, alone=not interrupted, hearsay=not (interrupted or self._context.just_started)
        )
        return broke_off if entry.running else None, entry.not_before

    async def _wait_until(self, not_before: int) -> bool:
        """False where this consumer's time is over."""
        now = now_ms()
        if (wait_ms := max(not_before - now, self._judge.wait_ms(now))) > 0:
            await is_set_within(self._over, wait_ms / 1000)
        health = self._context.client.health
        if not health.is_up:
            await first(health.until_up(), self._over.wait())
        self._judge.starting(now_ms())
        return not self._over.is_set()

    async def _run(self, letter: Letter) -> Report:
        await self._context.pod.gate.passage()
        return UNTRIED if self._over.is_set() else await self._context.client.call(letter)

    async def _run_alone(self, letter: Letter) -> Report:
        context = self._context
        # With the gate still open, as the pod's other policies need not wait out this message's own failure.
        await context.pod.gate.outlast_aftermath()
        async with context.pod.gate.alone():
            context.client.close_idle()
            if not await context.client.health.answers() or self._over.is_set():
                return UNTRIED
            context.interrupted_head = True
            await self._note(letter, running=True)
            report = await context.client.call_alone(letter) if self._link.is_open else UNTRIED
        if report.event is Event.CUT:
            await is_set_within(context.pod.stopping, STOP_NOTICE_SECONDS)
        return report

    async def _note(self, letter: Letter, not_before: int = 0, running: bool = False) -> None:
        history = letter.history
        entry = Entry(
            fingerprint(letter),
            letter.id.hex(),
            history.attempts,
            history.crashes,
            history.busy_since,
            history.doubted,
            not_before,
            running,
            self._breaker.wary,
            self._breaker.opened_at,
        )
        await self._context.watch_filing(self._journal.write(entry))
        self._context.interrupted_head = running
