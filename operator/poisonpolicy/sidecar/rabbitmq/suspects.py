"""Running suspects alone, to find the one that kills.

This needs no state in the pod. A suspect is fetched only when nothing else runs and the app answers, so one
that arrives redelivered was running alone when its pod died, or lost the broker.
"""

import asyncio
from dataclasses import replace

from poisonpolicy.brokers.rabbitmq.letters import Letter
from poisonpolicy.brokers.rabbitmq.link import Link, LinkError
from poisonpolicy.sidecar.client import UNTRIED
from poisonpolicy.sidecar.context import STOP_NOTICE_SECONDS
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.rabbitmq.filing import PROMPT_COPY_SECONDS, Filer
from poisonpolicy.sidecar.solo import DIED_ALONE, take_turn
from poisonpolicy.sidecar.waiting import is_set_within, until
from poisonpolicy.verdict.events import Event, Report

# For suspects that another replica left behind. Our own are announced.
_POLL_SECONDS = 5


class Suspects:
    def __init__(self, context: Context, link: Link, filer: Filer) -> None:
        self._context = context
        self._link = link
        self._filer = filer
        self._announced = asyncio.Event()
        self._crashes: set[asyncio.Task[None]] = set()
        self._active = True
        self._running_alone = False
        # What the previous process died with is the first thing in the queue.
        self._first_look = context.just_started
        # A suspect is out of its queue and has no verdict yet.
        self._in_hand = False
        filer.on_suspect = self._announced.set

    @property
    def idle(self) -> bool:
        return not (self._active or self._crashes or self._announced.is_set())

    @property
    def undecided(self) -> bool:
        return self._in_hand or bool(self._crashes)

    async def run(self) -> None:
        """Runs until it is cancelled or the link ends."""
        try:
            while True:
                self._announced.clear()
                self._active = await self._link.depth(self._context.names.suspects) > 0
                if self._active:
                    await self._take_turn()
                else:
                    self._first_look = False
                    await is_set_within(self._announced, _POLL_SECONDS)
                    self._active = True
        except (LinkError, asyncio.CancelledError):
            self._context.interrupted_runs += self._running_alone
            for crash in self._crashes:
                crash.cancel()
            raise

    async def _take_turn(self) -> None:
        context = self._context
        if context.halted.is_set():
            await asyncio.Event().wait()
        await context.client.health.until_up()
        # A suspect whose copy got stuck would stay unacked, and be blamed for whatever happened next.
        await until(lambda: context.longest_filing_seconds() < PROMPT_COPY_SECONDS, float("inf"))
        await take_turn(context, context.judge, self._run_one, self._filer.catch_up)
        self._running_alone = False

    async def _run_one(self) -> bool:
        """Returns whether the next can follow at once."""
        context = self._context
        self._running_alone = True
        await self._filer.catch_up()
        if context.filings or context.halted.is_set() or context.judge.wait_ms(now_ms()):
            return False
        self._in_hand = True
        delivery = await self._link.get(context.names.suspects)
        letter = self._filer.open(delivery, ours=True) if delivery else None
        report = await self._try(letter) if letter else UNTRIED
        if not self._link.is_open:
            raise self._link.error
        self._in_hand = False
        if letter is None:
            return False
        if report.event is Event.CUT:
            crash = asyncio.create_task(self._hear_crash(letter, report))
            self._crashes.add(crash)
            crash.add_done_callback(self._crashes.discard)
        else:
            self._filer.hear(letter, report)
        return context.client.health.is_up and not context.pod.gate.running

    async def _try(self, letter: Letter) -> Report:
        context = self._context
        if not letter.delivery.redelivered:
            self._first_look = False
            context.judge.starting(now_ms())
            report = await context.client.call_alone(letter)
            # The app went down before it saw the message, which stays a suspect.
            return Report(Event.REDELIVERED) if report.event is Event.UNTRIED else report
        if context.interrupted_runs:
            context.interrupted_runs -= 1
            return replace(DIED_ALONE, alone=False)
        return replace(DIED_ALONE, hearsay=not self._first_look)

    async def _hear_crash(self, letter: Letter, report: Report) -> None:
        await is_set_within(self._context.pod.stopping, STOP_NOTICE_SECONDS)
        self._filer.hear(letter, report)
