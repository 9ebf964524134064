"""Carrying out verdicts. An original is acked only once its copy is confirmed and routed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.letters import Copy, Letter
from poisonpolicy.brokers.rabbitmq.outbox import Outbox
from poisonpolicy.brokers.rabbitmq.properties import UnreadablePropertiesError
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.rabbitmq.convoy import Convoy
from poisonpolicy.verdict.events import DeadLetter, Done, Event, History, Isolate, Report, Retry
from poisonpolicy.verdict.judge import Ruling

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.05, 2
# A pod that dies between a copy and its ack leaves a duplicate. Where it may well die, copies finish first.
PROMPT_COPY_SECONDS = 1
_EXCHANGE_TRIES, _EXCHANGE_WAIT_SECONDS, _EXCHANGE_SECONDS = 3, 0.1, 3


class Filer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._names = context.names
        self._complaint = ""
        self.outbox = Outbox(lambda: context.dial("copies"), context.names.exchange)
        self.retries = Convoy()
        self.on_suspect: Callable[[], None] = lambda: None
        # Set at each hearing, for whoever watches the judge.
        self.heard = asyncio.Event()

    def open(self, delivery: Delivery, ours: bool) -> Letter | None:
        try:
            return Letter(delivery, ours)
        except UnreadablePropertiesError:
            self._leave_to_broker(delivery, "its properties cannot be read")
            return None

    def hear(self, letter: Letter, report: Report) -> None:
        self.heard.set()
        self.carry_out(self._context.judge.hear(letter, self._context.in_context(report), now_ms()))

    def carry_out(self, rulings: list[Ruling[Letter]]) -> None:
        for ruling in rulings:
            if isinstance(ruling.verdict, Done):
                self._context.tally.handled += 1
                ruling.case.delivery.ack()
            else:
                filing = self._context.watch_filing(self.file(ruling))
                if ruling.report.event is Event.REDELIVERED:
                    self._context.pod.gate.hush(filing, PROMPT_COPY_SECONDS)

    async def catch_up(self) -> None:
        """Wait for the copies that are under way, but not for those that are stuck."""
        recent = asyncio.get_running_loop().time() - PROMPT_COPY_SECONDS
        if under_way := [task for task, began in self._context.filings.items() if began > recent]:
            await asyncio.wait(under_way, timeout=PROMPT_COPY_SECONDS)

    async def file(self, ruling: Ruling[Letter]) -> None:
        letter, report, verdict = ruling
        match verdict:
            case Retry(history, delay_ms):
                # Only the work queue is fetched ahead from, so only its messages have prefetch to spare.
                # They are known by having no marks, until `record` adds some.
                may_wait = delay_ms and not letter.marks
                self.record(letter, report, history)
                if may_wait:
                    await self.retries.join()
                if await self._place(letter, letter.live_copy, self._names.due, delay_ms):
                    letter.delivery.ack()
            case Isolate(history):
                self.record(letter, report, history, isolated=True)
                if await self._place(letter, letter.live_copy, self._names.suspects):
                    letter.delivery.ack()
                    self.on_suspect()
            case DeadLetter():
                await self._dead_letter(letter, report, verdict)

    def record(self, letter: Letter, report: Report, history: History, isolated: bool = False) -> None:
        """Note on a message that lives on what it has been charged with, and why."""
        self._context.tally.count_return(letter.history, history, isolated)
        self._charge(letter, report, history)

    async def close(self) -> None:
        for task in list(self._context.filings):
            task.cancel()
        await self.outbox.close()

    def _charge(self, letter: Letter, report: Report, history: History) -> None:
        self._context.tally.crashes += history.crashes - letter.history.crashes
        if history != letter.history and history.doubted == letter.history.doubted:
            letter.record_failure(
                f"{report.summary}: {report.detail}" if report.detail else report.summary, now_ms()
            )
        letter.history = history

    async def _dead_letter(self, letter: Letter, report: Report, verdict: DeadLetter) -> None:
        self._charge(letter, report, verdict.history)
        now = now_ms()

        def copy(room: int) -> Copy:
            return letter.dead_copy(verdict.reason, now, room)

        if not await self._place(letter, copy, self._names.dead_key):
            return
        # At once: the longer the ack waits, the likelier a second copy in our own queue.
        letter.delivery.ack()
        self._context.note_dead_letter(
            letter.id,
            report,
            verdict,
            queue=self._names.queue,
            exchange=letter.exchange.decode(errors="backslashreplace"),
            routingKey=letter.subject.decode(errors="backslashreplace"),
        )
        key = self._context.settings.broker.copy_routing_key
        if key is not None and not await self._offer(key, copy):
            self._context.tally.exchange_copies_missed += 1
            self._context.log("exchange-copy-missed", id=letter.id.decode(errors="backslashreplace"))

    async def _place(self, letter: Letter, copy: Callable[[int], Copy], key: str, delay_ms: int = 0) -> bool:
        """Try until the copy is safe. False where the original is no longer ours to ack."""
        wait = _FIRST_WAIT_SECONDS
        while letter.delivery.link.is_open:
            target = self._names.wait(delay_ms) if delay_ms else key
            match receipt := await self.outbox.send(target, copy):
                case Receipt.SAFE:
                    self._complaint = ""
                    return True
                case Receipt.TOO_LARGE:
                    self._leave_to_broker(letter.delivery, "the broker takes no copy of this size")
                    return False
                case Receipt.RETURNED if delay_ms:
                    # The backoff was edited and our settings are behind. Do the waiting here.
                    await asyncio.sleep(delay_ms / 1000)
                    delay_ms = 0
                case _:
                    self._complain(target, receipt)
                    await asyncio.sleep(wait)
                    wait = min(2 * wait, _LONGEST_WAIT_SECONDS)
        return False

    async def _offer(self, key: str, copy: Callable[[int], Copy]) -> bool:
        """Other teams' queues get a few tries: one that is full must not stop this policy."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXCHANGE_SECONDS):
                for _ in range(_EXCHANGE_TRIES):
                    # A return only means that nobody listens.
                    if await self.outbox.send(key, copy) in (Receipt.SAFE, Receipt.RETURNED):
                        return True
                    await asyncio.sleep(_EXCHANGE_WAIT_SECONDS)
        return False

    def _leave_to_broker(self, delivery: Delivery, why: str) -> None:
        delivery.reject()
        self._context.log("dead-letter", reason="left-to-broker", error=why, queue=self._names.queue)

    def _complain(self, key: str, receipt: Receipt) -> None:
        complaint = self.outbox.trouble or {
            Receipt.RETURNED: "no queue is bound to the key",
            Receipt.REFUSED: "the queue is full or unavailable",
        }.get(receipt, "the connection ended")
        if complaint != self._complaint:
            self._complaint = complaint
            self._context.log("copy-refused", key=key, error=complaint)
