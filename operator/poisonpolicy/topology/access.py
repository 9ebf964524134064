"""Which names a MessageBroker's `spec.access` lets a policy use, on either kind of broker."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydantic.alias_generators import to_snake

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError, Reason


class EvictedError(NotReadyError):
    """The queue is not this policy's, so it gets neither counts nor a user."""


def check_access(policy: PoisonPolicy, broker: MessageBroker) -> None:
    if message := refusal(policy, broker, "queues", []):
        raise EvictedError(Reason.ACCESS_DENIED, message)
    _check_kind(policy, broker)
    names = [policy.queue]
    if policy.dead_letter_queue != policy.default_dead_letter_queue:
        names.append(policy.dead_letter_queue)
    wanted = {"topics": names, "groups": [policy.group]} if policy.spec.topic else {"queues": names}
    for field, used in wanted.items():
        if message := refusal(policy, broker, field, used):
            raise EvictedError(Reason.ACCESS_DENIED, message)


def _check_kind(policy: PoisonPolicy, broker: MessageBroker) -> None:
    if (policy.spec.topic is None) != (broker.spec.kafka is None):
        fault = (
            "is Kafka, and this policy has no" if broker.spec.kafka else "is RabbitMQ, and this policy has"
        )
        raise EvictedError(
            Reason.BROKER_MISMATCH,
            f"MessageBroker {broker.metadata.namespace}/{broker.metadata.name} {fault} spec.topic. "
            "Delete it and apply it again, with a topic for Kafka or without one for RabbitMQ.",
        )


def refusal(policy: PoisonPolicy, broker: MessageBroker, field: str, names: Iterable[str]) -> str | None:
    namespace = policy.metadata.namespace
    if namespace == broker.metadata.namespace:
        return None
    grants = [grant for grant in broker.spec.access if _allows(grant.namespaces, namespace)]
    where = f"spec.access of MessageBroker {broker.metadata.namespace}/{broker.metadata.name}"
    if not grants:
        return f"Namespace {namespace} may not use this broker. Ask its owner for an entry in {where}."
    for name in names:
        if not any(_allows(getattr(grant, to_snake(field)), name) for grant in grants):
            return f"Namespace {namespace} may not use {name}. Ask for it to be added to {field} in {where}."
    return None


def _allows(patterns: Iterable[str], name: str) -> bool:
    # Only * is special.
    return any(fnmatchcase(name, it.replace("[", "[[]").replace("?", "[?]")) for it in patterns)
