"""What the policies of one pod share."""

import asyncio
import time
from dataclasses import dataclass, field

from poisonpolicy.sidecar.gate import Gate
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.metrics import Tallies

# The message bytes that a pod holds before it stops reading from the broker.
BYTE_BUDGET = 32 * 1024 * 1024


@dataclass
class Pod:
    policies: int
    started: float = field(default_factory=time.monotonic)
    started_at_ms: int = field(default_factory=now_ms)
    gate: Gate = field(default_factory=Gate)
    tallies: Tallies = field(default_factory=Tallies)
    # Set for good once the pod is shutting down.
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def byte_budget(self) -> int:
        """Each policy has its own share, so that one that is stuck cannot starve the others."""
        return BYTE_BUDGET // self.policies
