"""Which policies may have their queues on a broker, and which broker users nobody needs any more."""

from collections.abc import Iterator, Mapping, Sequence

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.controllers.outcome import Outcome
from poisonpolicy.controllers.rabbitmq.policy import Look
from poisonpolicy.kube.store import Key
from poisonpolicy.topology.objects import Claim, User
from poisonpolicy.topology.tenancy import settle_claims
from poisonpolicy.topology.users import policy_tag


def evictions(oldest_first: Sequence[PoisonPolicy], look: Look) -> Mapping[Key, NotReadyError]:
    def is_live(claim: Claim) -> bool:
        holder = look.resources.policies.get((claim.namespace, claim.policy))
        try:
            return holder is not None and holder.model.queue == claim.queue
        except NotReadyError:
            return True

    return settle_claims(oldest_first, look.observed, look.users.vhost, is_live)


def orphaned_users(look: Look) -> Iterator[User]:
    """Those of deleted policies, even if one of the same name has been applied since, to any broker."""
    for namespace, name, user in look.users.existing(look.observed):
        item = look.resources.policies.get((namespace, name))
        if item is None or policy_tag(item.uid) not in user.tags:
            yield user


def unused_users(look: Look, outcomes: Mapping[Key, Outcome]) -> Iterator[User]:
    """Several MessageBrokers can name one virtual host, so another's policy may still need its user."""
    for namespace, name, user in look.users.existing(look.observed):
        item, outcome = look.resources.policies.get((namespace, name)), outcomes.get((namespace, name))
        if item and outcome and outcome.uid == item.uid:
            # An edit cannot undo an eviction, so it must not put off its effect either.
            evicted = outcome.problem and outcome.problem.evicts
            in_place = outcome.problem is None and outcome.generation == item.generation
            if evicted or (in_place and outcome.placed.username != user.name):
                yield user
