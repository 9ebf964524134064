"""One look at a virtual host, indexed so that planning a policy costs the same however many there are."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from poisonpolicy.topology.names import digest, owner_of
from poisonpolicy.topology.objects import Binding, BrokerPolicy, Claim, Exchange, Permissions, Queue, User

_T = TypeVar("_T")

_OUR_POLICY = re.compile(r"\.poison\.(work|guard\.[0-9a-f]+)$")


def _grouped(items: Iterable[_T], key: Callable[[_T], str | None]) -> Mapping[str | None, Sequence[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def by_owner(queues: Iterable[Queue]) -> Mapping[str | None, Sequence[Queue]]:
    """The private queues of each work queue; empty for any other name."""
    return _grouped(queues, lambda queue: owner_of(queue.name))


@dataclass(frozen=True, slots=True)
class Named:
    """What to ask for, in a look that is not at everything."""

    queues: Collection[str]
    exchanges: Collection[str]
    # Those of the exchanges whose own bindings, and the queues at their ends, are wanted too.
    private_exchanges: Collection[str]
    users: Collection[str]


@dataclass(frozen=True)
class Observed:
    major_version: int = 4
    exchanges: Mapping[str, Exchange] = field(default_factory=dict)
    queues: Mapping[str, Queue] = field(default_factory=dict)
    bindings: frozenset[Binding] = frozenset()
    policies: Sequence[BrokerPolicy] = ()
    operator_policies: Sequence[BrokerPolicy] = ()
    claims: Mapping[str, Claim] = field(default_factory=dict)
    # None when our own user may not manage users.
    users: Mapping[str, User] | None = field(default_factory=dict)
    permissions: Mapping[str, Permissions] = field(default_factory=dict)

    @cached_property
    def fingerprint(self) -> str:
        """The same for two looks that differ only in counts, and in what clients make in passing."""
        passing = {it.name for it in self.queues.values() if not it.permanent and not owner_of(it.name)}
        queues = [
            (it.name, it.type, it.arguments, it.permanent, it.policy)
            for it in self.queues.values()
            if it.name not in passing
        ]
        bindings = [
            (it.source, it.key, it.destination, it.to_exchange)
            for it in self.bindings
            if it.to_exchange or it.destination not in passing or it.source.endswith(".poison")
        ]
        users = self.users and [
            (it.name, it.tags, it.password_hash, it.hash_algorithm) for it in self.users.values()
        ]
        others = replace(self, queues={}, bindings=frozenset(), users=None)
        return digest(queues, sorted(bindings), users, repr(others))

    @cached_property
    def private_queues(self) -> Mapping[str | None, Sequence[Queue]]:
        return by_owner(self.queues.values())

    @cached_property
    def bindings_from(self) -> Mapping[str | None, Sequence[Binding]]:
        return _grouped(self.bindings, lambda binding: binding.source)

    @cached_property
    def bindings_to(self) -> Mapping[str | None, Sequence[Binding]]:
        """By destination: queues under their name, and all exchanges under None."""
        return _grouped(self.bindings, lambda binding: None if binding.to_exchange else binding.destination)

    @cached_property
    def policies_of(self) -> Mapping[str | None, Sequence[BrokerPolicy]]:
        """Our broker policies under their work queue's name, and everyone else's under None."""
        return _grouped(self.policies, lambda it: owner_of(it.name) if _OUR_POLICY.search(it.name) else None)

    @cached_property
    def _claims_by_dead_letter_queue(self) -> Mapping[str | None, Sequence[Claim]]:
        return _grouped(self.claims.values(), lambda claim: claim.dead_letter_queue)

    def claims_on(self, queue: str) -> list[Claim]:
        as_work_queue = [self.claims[queue]] if queue in self.claims else []
        return [*as_work_queue, *self._claims_by_dead_letter_queue[queue]]
