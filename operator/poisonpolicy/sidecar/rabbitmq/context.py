"""What a RabbitMQ policy keeps across its connections."""

import socket
import time
from collections.abc import Mapping

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.settings import Ordering
from poisonpolicy.brokers.rabbitmq.letters import Letter
from poisonpolicy.brokers.rabbitmq.link import Link, dial
from poisonpolicy.sidecar.config import Config
from poisonpolicy.sidecar.context import PolicyContext
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.metrics import Tally
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.topology.names import Names
from poisonpolicy.verdict.breaker import Breaker, HeadBreaker
from poisonpolicy.verdict.judge import Judge

_JUST_STARTED_SECONDS = 10


class Context(PolicyContext):
    def __init__(self, config: Config, pod: Pod, tally: Tally) -> None:
        super().__init__(config, pod, tally)
        settings = self.settings
        self.names = Names(settings.broker.queue)
        self.ordered = settings.broker.ordering is Ordering.STRICT
        self.concurrency = 1 if self.ordered else settings.app.concurrency
        self.judge = Judge[Letter](settings.rules, self.concurrency, Breaker(settings.rules))
        self.head_breaker = HeadBreaker(settings.rules)
        self.head_judge = Judge[Letter](settings.rules, 1, self.head_breaker)
        # Solo runs that lost their broker connection. They come back looking like crashes, and were not.
        self.interrupted_runs = 0
        self.interrupted_head = False
        self.has_lost_a_session = False

    async def dial(self, role: str, properties: Mapping[str, str] | None = None) -> Link:
        name = f"poisonpolicy {self.settings.namespace}/{self.settings.policy} {socket.gethostname()} {role}"
        return await dial(self.endpoint, name, properties)

    @property
    def just_started(self) -> bool:
        """Whether a solo run that broke off may well have been that of this pod's previous process."""
        return not self.has_lost_a_session and time.monotonic() - self.pod.started < _JUST_STARTED_SECONDS

    def judged_pause(self) -> PauseCause | None:
        now = now_ms()
        return self.judge.pause_cause(now) or self.head_judge.pause_cause(now)
