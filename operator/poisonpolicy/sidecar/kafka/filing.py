"""Carrying out verdicts. A record is finished only by a success, or once its dead letter is acknowledged."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from poisonpolicy.brokers.kafka.checkpoint import Mark, Standing
from poisonpolicy.sidecar.context import STOP_NOTICE_SECONDS
from poisonpolicy.sidecar.kafka.claim import Case, Claim
from poisonpolicy.sidecar.kafka.commits import Commits
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.outbox import Outbox
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.waiting import is_set_within, until
from poisonpolicy.verdict.events import DeadLetter, Done, Event, History, Isolate, Reason, Report, Retry
from poisonpolicy.verdict.judge import Ruling
from poisonpolicy.verdict.throttle import LONGEST_HOLD_MS

# A pod that dies between a dead letter and its commit leaves a duplicate. After a crash, both come first.
PROMPT_COPY_SECONDS = 3

_UNREADABLE = Report(Event.REJECTED, "its headers cannot be read, as a name is not UTF-8")


class Filer:
    def __init__(self, context: Context, commits: Commits) -> None:
        self._context = context
        self._commits = commits
        self._outbox = Outbox(context)
        self._waits: set[asyncio.Task[None]] = set()
        self.heard = asyncio.Event()
        self.on_change: Callable[[Claim], None] = lambda _: None

    def hear(self, case: Case, report: Report) -> None:
        """The caller has counted the record as running."""
        if report.event is Event.TIMED_OUT and self._context.ordered:
            self._later(self._hear_once_over(case, report))
        elif report.event is Event.CUT and report.alone:
            self._later(self._hear_crash(case, report))
        else:
            self._hear(case, report)

    def refuse(self, case: Case) -> None:
        """The app must not get a record without the headers that say what it means."""
        self._hear(case, _UNREADABLE)

    def carry_out(self, rulings: list[Ruling[Case]]) -> None:
        for case, report, verdict in rulings:
            claim, letter = case
            match verdict:
                case Done():
                    self._context.tally.handled += 1
                    claim.window.finish(letter)
                    self._commits.soon(claim)
                case Retry(history, delay_ms):
                    uncharged = report.event is Event.BUSY and history.attempts == letter.history.attempts
                    if uncharged and report.retry_after_ms:
                        # A backoff step only covers it, and here a record can wait for any time.
                        delay_ms = min(report.retry_after_ms, LONGEST_HOLD_MS)
                    self._put_back(case, history, Standing.WAITING, now_ms() + delay_ms)
                case Isolate(history):
                    # One that has had a solo run goes behind those that have not.
                    self._put_back(case, history, Standing.SUSPECT, now_ms() if report.alone else None)
                case DeadLetter():
                    claim.filing += 1
                    filing = self._context.watch_filing(self._dead_letter(case, report, verdict))
                    if verdict.reason is Reason.CRASHED:
                        self._context.pod.gate.hush(filing, PROMPT_COPY_SECONDS)
            self.on_change(claim)

    def close(self) -> None:
        for task in (*self._waits, *self._context.filings):
            task.cancel()
        self._outbox.close()

    def _later(self, hearing: Coroutine[Any, Any, None]) -> None:
        self._waits.add(task := asyncio.create_task(hearing))
        task.add_done_callback(self._waits.discard)

    async def _hear_once_over(self, case: Case, report: Report) -> None:
        """A request that timed out may still be running, and nothing may overtake it."""
        overdue = self._context.pod.gate.overdue
        await until(lambda: case.id not in overdue, self._context.settings.app.timeout_ms / 1000 + 1)
        self._hear(case, report)

    async def _hear_crash(self, case: Case, report: Report) -> None:
        if not await is_set_within(self._context.pod.stopping, STOP_NOTICE_SECONDS):
            # If its ruling has to wait, whoever owns the partition next hears the crash again.
            case.claim.window.marks[case.letter.offset] = replace(
                case.claim.mark_of(case.letter), standing=Standing.DIED
            )
            self._commits.now(case.claim)
        self._hear(case, report)

    def _hear(self, case: Case, report: Report) -> None:
        context, claim = self._context, case.claim
        claim.running -= 1
        if claim.gone:
            return
        self.heard.set()
        if report.event is not Event.DONE:
            claim.single_out(context.tally.handled)
            report = replace(report, singled_out=claim.mark_of(case.letter).singled_out)
        self.carry_out(context.judge.hear(case, context.in_context(report), now_ms()))

    def _put_back(self, case: Case, history: History, standing: Standing, not_before: int | None) -> None:
        claim, letter = case
        tally, before = self._context.tally, claim.mark_of(letter)
        tally.count_return(letter.history, history, standing is Standing.SUSPECT)
        tally.crashes += history.crashes - letter.history.crashes
        first_failed_at = before.first_failed_at
        if (history.attempts, history.crashes) != (letter.history.attempts, letter.history.crashes):
            first_failed_at = first_failed_at or now_ms()
            if not before.singled_out:
                claim.singled_out_past.setdefault(letter.offset, tally.handled + self._context.client.running)
        mark = Mark(standing, history, not_before, first_failed_at, before.singled_out)
        is_blank = standing is Standing.WAITING and history == History()
        claim.window.put_back(letter, None if is_blank else mark)
        self._commits.now(claim)

    async def _dead_letter(self, case: Case, report: Report, verdict: DeadLetter) -> None:
        context, (claim, letter), now = self._context, case, now_ms()
        context.tally.crashes += verdict.history.crashes - letter.history.crashes
        letter.history = verdict.history
        error = f"{report.summary}: {report.detail}" if report.detail else report.summary
        first_failed_at = claim.mark_of(letter).first_failed_at or now
        copies = letter.dead_copies(context.broker.group, verdict.reason, error, first_failed_at, now)
        is_safe = False
        try:
            is_safe = await self._outbox.place(list(copies), lambda: not claim.gone)
        finally:
            # The others were not condemned in a way that the breaker keeps.
            if verdict.reason is not Reason.REJECTED and not report.singled_out:
                context.breaker.filed(is_safe)
        if not is_safe:
            return
        context.note_dead_letter(
            letter.id,
            report,
            verdict,
            topic=letter.origin.topic,
            partition=letter.origin.partition,
            offset=letter.origin.offset,
        )
        claim.window.finish(letter)
        self._commits.now(claim)
        if verdict.reason is Reason.CRASHED or context.strict:
            await self._commits.flush()
        claim.filing -= 1
        self.on_change(claim)
