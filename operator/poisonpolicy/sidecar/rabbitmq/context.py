"""What lasts, across broker connections, for as long as a policy's settings do."""

import asyncio
import socket
import time
from collections.abc import Coroutine, Mapping
from dataclasses import replace
from typing import Any

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.settings import Ordering
from poisonpolicy.brokers.rabbitmq.letters import Letter
from poisonpolicy.brokers.rabbitmq.link import Link, dial
from poisonpolicy.sidecar.client import Client
from poisonpolicy.sidecar.config import Config
from poisonpolicy.sidecar.log import log, now_ms
from poisonpolicy.sidecar.metrics import Tally
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.topology.names import Names
from poisonpolicy.verdict.breaker import Breaker, HeadBreaker
from poisonpolicy.verdict.events import Report
from poisonpolicy.verdict.judge import Judge

# The preStop hook starts together with the app's shutdown, and may take this long to reach us.
STOP_NOTICE_SECONDS = 3
# An app that is down for longer than this gives its messages up to other replicas.
HAND_OVER_SECONDS = 5
_STUCK_COPY_SECONDS = 5
_JUST_STARTED_SECONDS = 10


class Context:
    def __init__(self, config: Config, pod: Pod, tally: Tally) -> None:
        self.settings = settings = config.settings
        self.endpoint = config.endpoint
        self.pod = pod
        self.tally = tally
        self.names = Names(settings.broker.queue)
        self.ordered = settings.broker.ordering is Ordering.STRICT
        self.concurrency = 1 if self.ordered else settings.app.concurrency
        self.client = Client(settings, pod.gate)
        self.judge = Judge[Letter](settings.rules, self.concurrency, Breaker(settings.rules))
        self.head_breaker = HeadBreaker(settings.rules)
        self.head_judge = Judge[Letter](settings.rules, 1, self.head_breaker)
        # Set when the pod stops or the settings change: nothing more is sent to the app.
        self.halted = asyncio.Event()
        # Solo runs that lost their broker connection. They come back looking like crashes, and were not.
        self.interrupted_runs = 0
        self.interrupted_head = False
        self.has_lost_a_session = False
        # When each copy that is not yet safe was first tried, oldest first.
        self.filings: dict[asyncio.Task[None], float] = {}

    async def dial(self, role: str, properties: Mapping[str, str] | None = None) -> Link:
        name = f"poisonpolicy {self.settings.namespace}/{self.settings.policy} {socket.gethostname()} {role}"
        return await dial(self.endpoint, name, properties)

    def watch_filing(self, filing: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(filing)
        self.filings[task] = asyncio.get_running_loop().time()
        task.add_done_callback(self.filings.pop)
        return task

    @property
    def just_started(self) -> bool:
        """Whether a solo run that broke off may well have been that of this pod's previous process."""
        return not self.has_lost_a_session and time.monotonic() - self.pod.started < _JUST_STARTED_SECONDS

    def in_context(self, report: Report) -> Report:
        return replace(report, stopping=True) if self.pod.stopping.is_set() else report

    def log(self, event: str, **fields: object) -> None:
        log(event, policy=self.settings.policy, **fields)

    def longest_filing_seconds(self) -> float:
        now = asyncio.get_running_loop().time()
        return now - next(iter(self.filings.values()), now)

    def pause_cause(self) -> PauseCause | None:
        if self.longest_filing_seconds() > _STUCK_COPY_SECONDS:
            return PauseCause.COPY_REFUSED
        now = now_ms()
        cause = self.judge.pause_cause(now) or self.head_judge.pause_cause(now)
        # An app that crashes on everything is down most of the time, but the crashes are the news.
        return cause if cause is PauseCause.APP_CRASHING else self.client.health.cause or cause
