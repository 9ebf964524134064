"""What the topology controller tells the status controller."""

from dataclasses import dataclass

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import Rewind
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.topology.access import EvictedError


@dataclass(frozen=True, slots=True)
class Problem:
    reason: Reason
    message: str
    # The queue is not this policy's, so its sidecars lose their user.
    evicts: bool

    @classmethod
    def of(cls, error: NotReadyError) -> "Problem":
        return cls(error.reason, error.message, isinstance(error, EvictedError))


@dataclass(frozen=True, slots=True)
class Placed:
    """What is known of a policy once it is in place."""

    # The broker user of its sidecars, on RabbitMQ.
    username: str | None = None
    # How its topic differs from the spec, on Kafka.
    differences: tuple[str, ...] | None = None
    # What its Secret asks of the sidecars.
    rewind: Rewind | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of reconciling one generation of a resource."""

    uid: str
    generation: int
    problem: Problem | None = None
    # The rest is for policies. There is none if the spec is not valid.
    policy: PoisonPolicy | None = None
    # Whether the queues are known to be this policy's, so that their counts may be shown.
    holds_queues: bool = False
    # From the last time that it was in place, since sidecars go on running while an edit is refused.
    placed: Placed = Placed()
