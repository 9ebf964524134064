"""What the topology loop and the status loop need of a kind of broker."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import Rewind
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.kafka.endpoint import Endpoint
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.controllers.conditions import Counts
from poisonpolicy.controllers.outcome import Outcome, Placed
from poisonpolicy.kube.store import Key, Stored

Item = Stored[PoisonPolicy]


class Survey(Protocol):
    """One look at a broker, shared by the policies of one pass. Its steps raise NotReadyError."""

    async def evictions(self, oldest_first: Sequence[PoisonPolicy]) -> Mapping[Key, NotReadyError]:
        """The policies, of those with access, whose names belong to another."""

    async def prepare(self, due: Sequence[Item]) -> None:
        """Do at once, for the policies that are about to be reconciled, what is cheaper that way."""

    async def reconcile(self, item: Item, rewind: Rewind | None) -> Placed: ...

    async def tear_down(self, item: Item) -> None: ...

    def is_claimed(self, item: Item) -> bool: ...

    async def tidy(self, outcomes: Mapping[Key, Outcome]) -> None:
        """Remove what no policy needs any more."""


class Actions(Protocol):
    """What running actions know of a policy's dead letters, by its uid, that the broker's count hides."""

    def dead_letters_at_least(self, policy_uid: str) -> int: ...

    def dead_letters_exactly(self, policy_uid: str) -> int | None: ...


class Backend(Protocol):
    """One login to one broker. Counts are by policy uid, for outcomes that hold their queues."""

    @property
    def login(self) -> Login | Endpoint: ...

    @property
    def version(self) -> str | None: ...

    async def survey(self, broker: MessageBroker) -> Survey: ...

    async def survey_for_new(
        self, broker: MessageBroker, new: Sequence[PoisonPolicy], everyone: Sequence[PoisonPolicy]
    ) -> Survey | None:
        """A quicker look, good only to `reconcile` the `new` and `tidy` after them, or None if none will do.

        They are new or newly edited, and none is evicted. A pass may be under way, with an earlier spec of
        theirs, which it will not `reconcile`. `everyone` includes the policies of that pass.
        """

    async def count(self, outcomes: Sequence[Outcome], *, afresh: bool) -> Mapping[str, Counts]:
        """Everything but dead letters. Unless `afresh`, what was listed for an earlier count will do."""

    async def count_dead_letters(
        self, outcomes: Sequence[Outcome], actions: Actions
    ) -> Mapping[str, int | None]: ...

    async def forget_departed(self) -> None:
        """Clean up after deleted policies, when their MessageBroker or its Secret has gone too."""

    async def close(self) -> None: ...
