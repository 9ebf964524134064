"""The broker names that follow from a policy's queue.

Everything internal hangs off one direct exchange, the only one that a sidecar may write to. An internal
queue is bound to it under its own name.
"""

from dataclasses import dataclass

from poisonpolicy.api.durations import format_duration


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
    def wait_prefix(self) -> str:
        return f"{self.exchange}.wait."

    def wait(self, delay_ms: int) -> str:
        return self.wait_prefix + format_duration(delay_ms)
