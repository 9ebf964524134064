"""What reconciling a policy takes on either kind of broker: its finalizer, and telling of repairs."""

from poisonpolicy.api.policy import DeletionPolicy, PoisonPolicy
from poisonpolicy.api.status import ConditionType, Reason
from poisonpolicy.controllers.events import warn
from poisonpolicy.controllers.metrics import DRIFT_REPAIRS
from poisonpolicy.kube.client import Kube
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Stored

FINALIZER = "poisonpolicy.dev/delete-queues"


async def announce_repairs(kube: Kube, item: Stored[PoisonPolicy], repairs: list[str]) -> None:
    DRIFT_REPAIRS.inc()
    await warn(kube, item, Reason.DRIFT_REPAIRED, f"Restored what the spec asks for: {'; '.join(repairs)}.")


def deletes_queues(item: Stored[PoisonPolicy]) -> bool:
    return bool(item.spec.get("deletionPolicy") == DeletionPolicy.DELETE)


async def set_finalizer(resources: Resources, item: Stored[PoisonPolicy], *, present: bool) -> None:
    """Only deletionPolicy Delete needs one, so under Retain nothing can hold up a deletion."""
    latest = resources.policies.get(item.key)
    if latest and latest.revision == item.revision and (FINALIZER in item.finalizers) != present:
        others = [name for name in item.finalizers if name != FINALIZER]
        await resources.policies.set_finalizers(latest, [*others, FINALIZER] if present else others)


def was_in_place(item: Stored[PoisonPolicy]) -> bool:
    return any(
        (it["type"], it["status"], it["observedGeneration"]) == (ConditionType.READY, "True", item.generation)
        for it in item.status.get("conditions", [])
    )
