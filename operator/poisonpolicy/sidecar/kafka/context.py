"""What a Kafka policy keeps across its memberships of the group."""

import asyncio
import socket
import time
import zlib
from typing import Any

from poisonpolicy.api.pauses import CLIENT_ID_PREFIX, RELEASE, PauseCause
from poisonpolicy.api.settings import Kafka, Ordering
from poisonpolicy.sidecar.config import Config
from poisonpolicy.sidecar.context import STUCK_SECONDS, PolicyContext
from poisonpolicy.sidecar.kafka.claim import Case, Claim, Place
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.metrics import Tally
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.verdict.breaker import Breaker, LanesBreaker
from poisonpolicy.verdict.judge import Judge

_REPEAT_COMPLAINT_SECONDS = 60


class Context(PolicyContext):
    def __init__(self, config: Config, pod: Pod, tally: Tally) -> None:
        super().__init__(config, pod, tally)
        self.broker: Kafka = self.settings.broker
        self.ordered = self.broker.ordering is not Ordering.NONE
        self.strict = self.broker.ordering is Ordering.STRICT
        self.breaker = (LanesBreaker if self.ordered else Breaker)(self.settings.rules)
        self.judge = Judge[Case](self.settings.rules, self.settings.app.concurrency, self.breaker)
        # Who writes our checkpoints. A container that is restarted keeps its pod's name.
        self.writer = zlib.crc32(socket.gethostname().encode()), pod.started_at_ms
        # Those of the current session.
        self.claims: dict[Place, Claim] = {}
        # Partitions that are ours, but whose checkpoints are of a later release.
        self.unreadable: set[Place] = set()
        self.commits_failing_since: float | None = None
        self._complaints: dict[object, float] = {}

    def client_settings(self) -> dict[str, Any]:
        # librdkafka's own log is not JSON, and not ours to vouch for. Its errors come by callback.
        return {**self.endpoint.client_settings(CLIENT_ID_PREFIX + RELEASE), "log_level": 0}

    def complain(self, event: str, kind: object, **fields: object) -> None:
        """Log a fault that may repeat many times a second."""
        now = time.monotonic()
        if now >= self._complaints.get((event, kind), now):
            self._complaints[event, kind] = now + _REPEAT_COMPLAINT_SECONDS
            self.log(event, **fields)

    def judged_pause(self) -> PauseCause | None:
        return self.judge.pause_cause(now_ms())

    def pause_cause(self) -> PauseCause | None:
        since = self.commits_failing_since
        if since is not None and asyncio.get_running_loop().time() - since > STUCK_SECONDS:
            return PauseCause.COMMIT_REFUSED
        return super().pause_cause() or (PauseCause.SIDECAR_TOO_OLD if self.unreadable else None)
