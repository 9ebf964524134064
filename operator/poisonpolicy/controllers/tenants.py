"""Which broker a policy asks for, and whether it may use it."""

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.kube.store import Key, Stored
from poisonpolicy.topology.access import check_access


def broker_key(item: Stored[PoisonPolicy]) -> Key:
    reference = item.spec.get("broker", {})
    return reference.get("namespace") or item.key[0], reference.get("name", "")


def admit(
    items: list[Stored[PoisonPolicy]], broker: MessageBroker
) -> tuple[list[PoisonPolicy], dict[Key, NotReadyError]]:
    """The policies that may use the broker, oldest first, and why the others may not."""
    admitted, refused = [], {}
    for item in sorted(items, key=lambda item: (item.created, item.key)):
        try:
            check_access(item.model, broker)
            admitted.append(item.model)
        except NotReadyError as error:
            refused[item.key] = error
    return admitted, refused
