"""Whose a group or a topic is. Claims are records of one partition, so every operator sees one order.

A claimant writes its claims, reads them back, and gives way to any earlier one. A topic may have many
readers. Everything else has one holder.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import inf

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import Reason
from poisonpolicy.api.topic import folded
from poisonpolicy.topology.access import EvictedError


class Role(StrEnum):
    """The values are stored."""

    GROUP = "group"
    SOURCE = "source"
    DEAD_LETTER = "dead-letter"
    REPLAY = "replay"


_FIELDS = {
    Role.GROUP: "spec.topic.group",
    Role.SOURCE: "spec.topic.name",
    Role.DEAD_LETTER: "spec.deadLetter.topic",
    Role.REPLAY: "spec.topic.group",
}


@dataclass(frozen=True, slots=True)
class Claim:
    role: Role
    namespace: str
    policy: str
    name: str
    # The offset at which it was first recorded. None until it has been.
    since: int | None = field(default=None, compare=False)
    # The id of the topic, if this policy created it.
    created: str | None = field(default=None, compare=False)
    # For a group: the dead-letter topic that went with it.
    dead_letter_topic: str | None = field(default=None, compare=False)

    @property
    def keepsake(self) -> str:
        """The topic whose existence keeps the claim alive once its policy is gone."""
        return self.dead_letter_topic or self.name

    @property
    def holder(self) -> tuple[str, str]:
        return self.namespace, self.policy

    @property
    def subject(self) -> tuple[bool, str]:
        is_group = self.role is Role.GROUP
        return is_group, self.name if is_group else folded(self.name)


def wanted(policy: PoisonPolicy) -> list[Claim]:
    names = {
        Role.SOURCE: policy.queue,
        Role.DEAD_LETTER: policy.dead_letter_queue,
        Role.REPLAY: policy.replay_topic,
    }
    holder = (policy.metadata.namespace, policy.metadata.name)
    group = Claim(Role.GROUP, *holder, policy.group, dead_letter_topic=policy.dead_letter_queue)
    return [group, *(Claim(role, *holder, name) for role, name in names.items())]


class Claims:
    """Those on record."""

    def __init__(self, claims: Iterable[Claim] = ()) -> None:
        self._all: dict[Claim, Claim] = {}
        # Readers apart from holders, so that a topic with a thousand readers costs each of them nothing.
        self._on: defaultdict[tuple[tuple[bool, str], bool], set[Claim]] = defaultdict(set)
        for claim in claims:
            self.add(claim)

    def add(self, claim: Claim) -> None:
        self._all[claim] = claim
        self._on[claim.subject, claim.role is Role.SOURCE].add(claim)

    def remove(self, claim: Claim) -> None:
        self._all.pop(claim, None)
        self._on[claim.subject, claim.role is Role.SOURCE].discard(claim)

    def get(self, claim: Claim) -> Claim | None:
        return self._all.get(claim)

    def earliest_first(self) -> list[Claim]:
        return sorted(self._all.values(), key=_rank)

    def missing(self, policy: PoisonPolicy) -> list[Claim]:
        """What is to be recorded. A policy that was applied anew may have its group with other topics."""
        return [
            replace(claim, since=stored.since) if stored else claim
            for claim in wanted(policy)
            if (stored := self._all.get(claim)) is None or stored.keepsake != claim.keepsake
        ]

    def other_readers(self, policy: PoisonPolicy) -> Iterator[Claim]:
        own = (policy.metadata.namespace, policy.metadata.name)
        return (it for it in self._on.get(((False, folded(policy.queue)), True), ()) if it.holder != own)

    def rivals(self, policy: PoisonPolicy) -> Iterator[tuple[Claim, Claim]]:
        """Each claim that the policy needs, with each earlier one that it cannot stand beside."""
        for claim in wanted(policy):
            rank = _rank(self._all.get(claim, claim))
            readers = () if claim.role is Role.SOURCE else self._on.get((claim.subject, True), ())
            others = (self._all[it] for it in (*self._on.get((claim.subject, False), ()), *readers))
            yield from ((claim, it) for it in sorted(others, key=_rank) if _rank(it) < rank)


def _rank(claim: Claim) -> float:
    return inf if claim.since is None else claim.since


def objection(
    policy: PoisonPolicy, claims: Claims, is_live: Callable[[Claim], bool], existing: Container[str]
) -> EvictedError | None:
    """Why the policy cannot have its names. With None, it may take over from every rival.

    `is_live` says whether a claim's policy still wants it. `existing` must know the rivals' keepsakes.
    """
    for own, rival in claims.rivals(policy):
        is_group = own.role is Role.GROUP
        what, part = ("Group", "group") if is_group else ("Topic", f"{rival.role} topic")
        reason = Reason.GROUP_CLAIMED if is_group else Reason.TOPIC_CLAIMED
        whose = f"the {part} of PoisonPolicy {rival.namespace}/{rival.policy}"
        anew = f"Delete this policy and apply it again with another {_FIELDS[own.role]}"
        if is_live(rival):
            return EvictedError(reason, f"{what} {rival.name} is {whose}. {anew}.")
        if rival.keepsake in existing and (rival.namespace, rival.role) != (own.namespace, own.role):
            # Others may rely on a source, so nobody is advised to delete one.
            release = (
                ""
                if rival.role is Role.SOURCE
                else f", or have the broker's owner delete topic {rival.keepsake}"
            )
            return EvictedError(
                reason, f"{what} {rival.name} was {whose}, and is kept for it. {anew}{release}."
            )
    return None
