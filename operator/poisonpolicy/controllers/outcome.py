"""What the topology controller tells the status controller."""

from dataclasses import dataclass

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.topology.tenancy import EvictedError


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
class Outcome:
    """The result of reconciling one generation of a resource."""

    uid: str
    generation: int
    problem: Problem | None = None
    # The rest is for policies. There is none if the spec is not valid.
    policy: PoisonPolicy | None = None
    # Whether the queues are known to be this policy's, so that their counts may be shown.
    holds_queues: bool = False
    # The broker user of its sidecars.
    username: str | None = None
