"""Which policies may have their queues on a broker, and which broker users nobody needs any more."""

from collections.abc import Iterator, Mapping

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.controllers.outcome import Outcome
from poisonpolicy.controllers.policy import Survey
from poisonpolicy.kube.store import Key, Stored
from poisonpolicy.topology.objects import Claim, User
from poisonpolicy.topology.tenancy import check_queue_access, settle_claims
from poisonpolicy.topology.users import policy_tag


def broker_key(item: Stored[PoisonPolicy]) -> Key:
    reference = item.spec.get("broker", {})
    return reference.get("namespace") or item.key[0], reference.get("name", "")


def evictions(
    items: list[Stored[PoisonPolicy]], broker: MessageBroker, survey: Survey
) -> dict[Key, NotReadyError]:
    """The policies that must not touch their queues, and why."""
    refused: dict[Key, NotReadyError] = {}
    admitted = []
    for item in sorted(items, key=lambda item: (item.created, item.key)):
        try:
            check_queue_access(item.model, broker)
            admitted.append(item.model)
        except NotReadyError as error:
            refused[item.key] = error

    def is_live(claim: Claim) -> bool:
        holder = survey.resources.policies.get((claim.namespace, claim.policy))
        try:
            return holder is not None and holder.model.queue == claim.queue
        except NotReadyError:
            return True

    return refused | settle_claims(admitted, survey.observed, broker.spec.rabbitmq.vhost, is_live)


def orphaned_users(survey: Survey) -> Iterator[User]:
    """Those of deleted policies, even if one of the same name has been applied since, to any broker."""
    for namespace, name, user in survey.users.existing(survey.observed):
        item = survey.resources.policies.get((namespace, name))
        if item is None or policy_tag(item.uid) not in user.tags:
            yield user


def unused_users(survey: Survey, outcomes: Mapping[Key, Outcome]) -> Iterator[User]:
    """Several MessageBrokers can name one virtual host, so another's policy may still need its user."""
    for namespace, name, user in survey.users.existing(survey.observed):
        item, outcome = survey.resources.policies.get((namespace, name)), outcomes.get((namespace, name))
        if item and outcome and (outcome.uid, outcome.generation) == (item.uid, item.generation):
            evicted = outcome.problem and outcome.problem.evicts
            if evicted or (outcome.problem is None and outcome.username != user.name):
                yield user
