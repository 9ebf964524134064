"""What lasts, across broker connections, for as long as a policy's settings do."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any

from poisonpolicy.api.pauses import EXPLANATIONS, PauseCause
from poisonpolicy.sidecar.client import Client
from poisonpolicy.sidecar.config import Config
from poisonpolicy.sidecar.log import log
from poisonpolicy.sidecar.metrics import Tally
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.sidecar.waiting import is_set_within
from poisonpolicy.verdict.events import DeadLetter, Report

# The preStop hook starts together with the app's shutdown, and may take this long to reach us.
STOP_NOTICE_SECONDS = 3
# An app that is down for longer than this gives its messages up to other replicas.
HAND_OVER_SECONDS = 5
# A broker that has refused something for this long is a cause to show.
STUCK_SECONDS = 5
# How long a sidecar that is leaving waits for its copies.
COPY_SECONDS = 10
_LOOK_SECONDS = 0.5
_FIRST_RECONNECT_SECONDS, _LONGEST_RECONNECT_SECONDS = 0.1, 5


class PolicyContext(ABC):
    def __init__(self, config: Config, pod: Pod, tally: Tally) -> None:
        self.settings = config.settings
        self.endpoint = config.endpoint
        self.pod = pod
        self.tally = tally
        self.client = Client(self.settings, pod.gate)
        # Set when the pod stops or the settings change: nothing more is sent to the app.
        self.halted = asyncio.Event()
        # When each copy that is not yet safe was first tried, oldest first.
        self.filings: dict[asyncio.Task[None], float] = {}

    @abstractmethod
    def judged_pause(self) -> PauseCause | None:
        """The pause, if any, that the app's replies have led to."""

    def watch_filing(self, filing: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(filing)
        self.filings[task] = asyncio.get_running_loop().time()
        task.add_done_callback(self.filings.pop)
        return task

    def in_context(self, report: Report) -> Report:
        return replace(report, stopping=True) if self.pod.stopping.is_set() else report

    def log(self, event: str, **fields: object) -> None:
        log(event, policy=self.settings.policy, **fields)

    def note_dead_letter(
        self, message_id: bytes, report: Report, verdict: DeadLetter, **origin: object
    ) -> None:
        """The log gets only the report's summary: its detail may quote the payload."""
        self.tally.dead_letters[verdict.reason] += 1
        self.log(
            "dead-letter",
            id=message_id.decode(errors="backslashreplace"),
            reason=verdict.reason,
            error=report.summary,
            attempts=verdict.history.attempts,
            crashes=verdict.history.crashes,
            **origin,
        )

    def longest_filing_seconds(self) -> float:
        now = asyncio.get_running_loop().time()
        return now - next(iter(self.filings.values()), now)

    @property
    def drain_seconds(self) -> float:
        """How long the requests under way may take to end, and to be ruled on."""
        return 2 * self.settings.app.timeout_ms / 1000 + STOP_NOTICE_SECONDS + COPY_SECONDS

    def pause_cause(self) -> PauseCause | None:
        if self.longest_filing_seconds() > STUCK_SECONDS:
            return PauseCause.COPY_REFUSED
        cause = self.judged_pause()
        # An app that crashes on everything is down most of the time, but the crashes are the news.
        return cause if cause is PauseCause.APP_CRASHING else self.client.health.cause or cause

    async def next_pause_change(self) -> None:
        """A change counts once it is seen twice running, so that a moment's pause makes no noise."""
        earlier = self.tally.paused
        while (cause := self.pause_cause()) is self.tally.paused or cause is not earlier:
            earlier = cause
            await asyncio.sleep(_LOOK_SECONDS)
        self.tally.paused = cause
        if cause:
            self.log("paused", cause=cause, explanation=EXPLANATIONS[cause])
        else:
            self.log("resumed")

    async def stay_connected(self, session: Callable[[], Awaitable[None]], fault: type[Exception]) -> None:
        """Run one session after another, until halted."""
        loop = asyncio.get_running_loop()
        wait = _FIRST_RECONNECT_SECONDS
        while not self.halted.is_set():
            started = loop.time()
            try:
                await session()
            except fault as error:
                self.log("broker-unavailable", error=str(error))
            lasted = loop.time() - started > _LONGEST_RECONNECT_SECONDS
            wait = _FIRST_RECONNECT_SECONDS if lasted else min(2 * wait, _LONGEST_RECONNECT_SECONDS)
            await is_set_within(self.halted, random.uniform(wait / 2, wait))
