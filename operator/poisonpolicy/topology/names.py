"""The broker names that follow from a policy's queue.

Everything internal hangs off one direct exchange, the only one that a sidecar may write to. An internal
queue is bound to it under its own name.
"""

import hashlib
import json
from dataclasses import dataclass

from poisonpolicy.api.durations import format_duration


def digest(*parts: object) -> str:
    """A short, stable stand-in for values that cannot go into a name."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def owner_of(name: str) -> str | None:
    """The work queue that a private name follows from. No user's name has the part `.poison`."""
    queue, found, _ = name.partition(".poison.")
    return queue if found else None


@dataclass(frozen=True, slots=True)
class Names:
    queue: str

    @property
    def exchange(self) -> str:
        return f"{self.queue}.poison"

    @property
    def due(self) -> str:
        """Retries whose wait is over, replays, and messages that a sidecar handed back untried."""
        return f"{self.exchange}.due"

    @property
    def suspects(self) -> str:
        return f"{self.exchange}.suspects"

    @property
    def head(self) -> str:
        """Under strict ordering: a record of what the first message in the queue has cost so far."""
        return f"{self.exchange}.head"

    @property
    def dead_key(self) -> str:
        """The private key of the dead-letter queue. Nothing else is bound to it, so a return is proof."""
        return f"{self.exchange}.dead"

    @property
    def backstop_key(self) -> str:
        """Where `due` and `suspects` send what is rejected: to the dead-letter queue.

        It differs from `dead_key` so that, once a policy has no consumer, it can lead to the work queue.
        """
        return f"{self.exchange}.backstop"

    @property
    def replay_exchange(self) -> str:
        """With no sidecar: leads only to the work queue, whatever the key. It exists during a replay."""
        return f"{self.exchange}.replay"

    def relay(self, routing_key: str) -> str:
        """With no sidecar to send a dead letter's copy, this queue passes it on under `routing_key`."""
        return f"{self.exchange}.copy.{digest(routing_key)}"

    @property
    def wait_prefix(self) -> str:
        return f"{self.exchange}.wait."

    def wait(self, delay_ms: int) -> str:
        return self.wait_prefix + format_duration(delay_ms)
