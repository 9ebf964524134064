"""Handing records to the app side by side, from each partition in turn."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from poisonpolicy.brokers.kafka.letters import Letter
from poisonpolicy.sidecar.kafka.claim import Case, Claim
from poisonpolicy.sidecar.kafka.commits import Commits
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.filing import Filer
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.waiting import coalesced
from poisonpolicy.verdict.events import Event, Report

_PROGRESS_RECORDS = 32


class Dispatcher:
    def __init__(self, context: Context, commits: Commits, filer: Filer) -> None:
        self._context = context
        self._claims = context.claims
        self._commits = commits
        self._filer = filer
        self._judge = context.judge
        self._gate = context.pod.gate
        self._client = context.client
        self._concurrency = context.settings.app.concurrency
        self._loop = asyncio.get_running_loop()
        # The claims that may have a record to start, with the listener of each.
        self._turns: OrderedDict[Claim, Callable[[Letter, Report], None]] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due: int | None = None
        self.on_suspect: Callable[[], None] = lambda: None
        self.on_progress: Callable[[], None] = lambda: None
        self._taken = 0
        self._gate.on_open.add(self.pump)
        self._client.health.on_up.add(self.pump)
        self._client.on_room = self._pump_soon = coalesced(self.pump)

    def stop(self) -> None:
        self._gate.on_open.discard(self.pump)
        self._client.health.on_up.discard(self.pump)

    def look_at(self, claim: Claim) -> None:
        """Its window or its lease has changed."""
        self._enlist(claim)
        if (due := claim.window.next_due) is not None:
            self._wake_at(due)
        # The caller may have more to record before anything starts.
        self._pump_soon()

    def pump(self) -> None:
        client, judge, turns = self._client, self._judge, self._turns
        while turns and client.running < self._concurrency and self._gate.is_open and client.health.is_up:
            if not (judge.calm or self._may_start()):
                return
            claim = next(iter(turns))
            letter = self._take(claim)
            if letter is None:
                del turns[claim]
                continue
            turns.move_to_end(claim)
            claim.running += 1
            if not letter.readable:
                self._filer.refuse(Case(claim, letter))
                continue
            if not judge.calm:
                claim.window.pass_over(judge.starting(now_ms()))
            client.send(letter, turns[claim])

    def _take(self, claim: Claim) -> Letter | None:
        if claim.closing or self._context.pod.stopping.is_set():
            return None
        # The next record may kill the pod, which would repeat a dead letter that is not committed yet.
        if claim.filing and self._context.strict:
            return None
        letter = claim.window.take(claim.leased_to) if self._loop.time() < claim.leased_until else None
        if letter is None:
            if claim.window.has_ready:
                self._commits.now(claim)
            return None
        claim.started_since_commit += 1
        self._taken += 1
        if not self._taken % _PROGRESS_RECORDS:
            self.on_progress()
        if letter.offset >= claim.renew_from:
            claim.renew_from = claim.leased_to
            self._commits.now(claim)
        return letter

    def _may_start(self) -> bool:
        now = now_ms()
        if wait_ms := self._judge.wait_ms(now):
            self._wake_at(now + wait_ms)
        return not wait_ms and self._client.running < self._judge.limit

    def _enlist(self, claim: Claim) -> None:
        if claim not in self._turns:
            self._turns[claim] = partial(self._on_report, claim)
        if claim.window.first_suspect:
            self.on_suspect()

    def _wake_at(self, due: int) -> None:
        if self._timer_due is None or due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = self._loop.call_later(max(due - now_ms(), 1) / 1000, self._wake)

    def _wake(self) -> None:
        self._timer_due = None
        for claim in self._claims.values():
            claim.window.wake(now_ms())
            self.look_at(claim)

    def _on_report(self, claim: Claim, letter: Letter, report: Report) -> None:
        if report.event is Event.DONE and self._judge.calm:
            claim.running -= 1
            self._context.tally.handled += 1
            claim.window.finish(letter)
            self._commits.soon(claim)
            self._enlist(claim)
        else:
            self._filer.hear(Case(claim, letter), report)
