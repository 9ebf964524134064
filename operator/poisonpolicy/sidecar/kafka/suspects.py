"""Running suspects alone, to find the one that kills.

A solo run is committed before it starts and withdrawn before anything else may run. So whoever finds one in a
checkpoint knows that the record had the app to itself when its sidecar fell silent.

One that has had its turn goes behind those that have not, so that an app that dies of anything spends no
one record's crashes. But every fault makes new suspects, so after a while one success before it is enough.
"""

import asyncio
from dataclasses import replace

from poisonpolicy.brokers.kafka.checkpoint import Standing
from poisonpolicy.sidecar.kafka.claim import Case, Claim
from poisonpolicy.sidecar.kafka.commits import Commits
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.filing import PROMPT_COPY_SECONDS, Filer
from poisonpolicy.sidecar.kafka.window import UNHEARD
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.solo import DIED_ALONE, take_turn
from poisonpolicy.sidecar.waiting import until
from poisonpolicy.verdict.events import Event, Report

_COMMIT_SECONDS = 5
_REPEAT_AFTER_MS = 10_000
# The app never saw it, and it stays a suspect.
_NOT_RUN = Report(Event.REDELIVERED)


class Suspects:
    def __init__(self, context: Context, commits: Commits, filer: Filer) -> None:
        self._context = context
        self._claims = context.claims
        self._commits = commits
        self._filer = filer
        self._flushes: set[asyncio.Task[bool]] = set()
        # The count of successes before the latest suspect had its turn.
        self._handled_before = context.tally.handled
        self.announced = asyncio.Event()
        self.in_turn = False

    @property
    def idle(self) -> bool:
        return not (self.in_turn or self._next_claim())

    async def run(self) -> None:
        """Runs until it is cancelled."""
        context = self._context
        while True:
            self.announced.clear()
            if self._next_claim():
                await context.client.health.until_up()
                # The pod's other policies go on while our broker is away.
                await until(lambda: context.commits_failing_since is None, float("inf"))
                await take_turn(context, context.judge, self._run_one, self._settle)
            else:
                await self.announced.wait()

    def _next_claim(self) -> Claim | None:
        claims = [it for it in self._claims.values() if it.window.first_suspect and not it.closing]
        return min(claims, key=lambda claim: claim.window.first_suspect or (), default=None)

    def _overdue_claim(self) -> Claim | None:
        """The one whose repeat goes ahead of the other suspects."""
        if self._context.tally.handled == self._handled_before:
            return None
        latest = now_ms() - _REPEAT_AFTER_MS
        repeats = {it: it.window.first_repeat for it in self._claims.values() if not it.closing}
        overdue = {claim: repeat for claim, repeat in repeats.items() if repeat and repeat[0] <= latest}
        return min(overdue, key=overdue.__getitem__, default=None)

    async def _run_one(self) -> bool:
        context = self._context
        self.in_turn = True
        await until(
            lambda: not context.filings or context.longest_filing_seconds() > PROMPT_COPY_SECONDS,
            float("inf"),
        )
        overdue = self._overdue_claim()
        claim = overdue or self._next_claim()
        if claim is None or context.judge.wait_ms(now_ms()):
            return False
        case = Case(claim, claim.window.take_suspect(repeat=overdue is not None))
        claim.running += 1
        standing = claim.mark_of(case.letter).standing
        self._handled_before = context.tally.handled
        if not case.letter.readable:
            self._filer.refuse(case)
        elif standing in UNHEARD:
            self._filer.hear(case, replace(DIED_ALONE, hearsay=standing is Standing.BROKE_OFF))
        else:
            report = await self._try(case)
            if report.event is not Event.CUT:
                self._set_standing(case, Standing.SUSPECT)
            self._filer.hear(case, report)
            if report is _NOT_RUN:
                return False
        return context.client.health.is_up and not context.pod.gate.running

    async def _try(self, case: Case) -> Report:
        context, claim = self._context, case.claim
        self._set_standing(case, Standing.ALONE)
        if not await self._flush() or claim.closing or asyncio.get_running_loop().time() > claim.leased_until:
            return _NOT_RUN
        context.judge.starting(now_ms())
        report = await context.client.call_alone(case.letter)
        return _NOT_RUN if report.event is Event.UNTRIED else report

    def _set_standing(self, case: Case, standing: Standing) -> None:
        claim, letter = case
        claim.window.marks[letter.offset] = replace(claim.mark_of(letter), standing=standing)
        self._commits.soon(claim)

    async def _settle(self) -> None:
        if not await self._flush():
            # The broker may still hold a solo run, which would be blamed for what these records do.
            for claim in self._claims.values():
                claim.leased_until = 0
        self.in_turn = False

    async def _flush(self) -> bool:
        """The whole pod waits for this, so not for as long as a commit can take."""
        self._flushes.add(flush := asyncio.create_task(self._commits.flush()))
        flush.add_done_callback(self._flushes.discard)
        await asyncio.wait([flush], timeout=_COMMIT_SECONDS)
        return flush.done() and flush.result()
