"""Reconciling one policy whose access and claim are settled: plan everything, then apply it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import DeletionPolicy, PoisonPolicy
from poisonpolicy.api.status import ConditionType, NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.admin import Admin
from poisonpolicy.controllers.events import warn
from poisonpolicy.controllers.metrics import DRIFT_REPAIRS
from poisonpolicy.controllers.sidecar_secret import SecretPlan, plan_secret, remove_secret, restore_user
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Stored
from poisonpolicy.topology import planner
from poisonpolicy.topology.names import digest
from poisonpolicy.topology.objects import Put, Remove, Step
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.tenancy import check_exchange_access, revoked_bindings, within_grants
from poisonpolicy.topology.users import Users

FINALIZER = "poisonpolicy.dev/delete-queues"

# Three of the broker's 5 s rounds of statistics.
_SETTLE_SECONDS = 15

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Survey:
    """What the policies of one pass share."""

    resources: Resources
    admin: Admin
    users: Users
    observed: Observed
    taken_at: float


@dataclass(slots=True)
class Memory:
    """What is carried from one pass to the next. Losing it only delays a cleanup."""

    idle_since: dict[str, float] = field(default_factory=dict)
    secret_digest: str | None = None


async def reconcile(
    item: Stored[PoisonPolicy], broker: MessageBroker, survey: Survey, memory: Memory
) -> str | None:
    """Return the user of the policy's sidecars. Raise NotReadyError if the policy is not in place."""
    policy, kube, admin = item.model, survey.resources.kube, survey.admin
    await _apply(item, admin, [Remove(it) for it in revoked_bindings(policy, broker, survey.observed)])
    try:
        steps, secret = await _plan(item, broker, survey)
    except NotReadyError as error:
        if error.reason is not Reason.BROKER_UNREACHABLE:
            await _keep_up(item, broker, survey)
        raise
    if secret is None:
        await remove_secret(kube, item)

    await _apply(item, admin, steps)
    repairs = [str(step) for step in steps]
    if secret:
        fingerprint = digest(repr(secret.data))
        if secret.to_write:
            await kube.put_secret(secret.to_write)
            # Otherwise it follows a change to the broker's address, say, or to a certificate.
            if fingerprint == memory.secret_digest or secret.user_steps:
                repairs.append(f"set Secret {secret.to_write['metadata']['name']}")
        memory.secret_digest = fingerprint
    if repairs and _was_in_place(item):
        await _announce(item, survey, repairs)

    await _apply(item, admin, planner.retire(policy, survey.observed, _settled(policy, survey, memory)))
    return secret.username if secret else None


async def _plan(
    item: Stored[PoisonPolicy], broker: MessageBroker, survey: Survey
) -> tuple[list[Step], SecretPlan | None]:
    policy, admin, observed = item.model, survey.admin, survey.observed
    check_exchange_access(policy, broker)
    steps = planner.plan(policy, observed)
    if not steps and (ignored := planner.ignored_policies(policy, observed)):
        # Setting it again makes the broker match its queues anew.
        await _apply(item, admin, [Put(it) for it in ignored])
        raise NotReadyError(
            Reason.BROKER_REFUSED,
            f"The broker does not apply {ignored[0]}. It carries over the keys of the policy that it "
            "displaces: look there for one that this type of queue does not support.",
        )
    if (consumer := policy.spec.consumer) is None:
        return steps, None
    secret = await plan_secret(survey.resources.kube, item, consumer, admin.login, survey.users, observed)
    return [*steps, *secret.user_steps], secret


async def _keep_up(item: Stored[PoisonPolicy], broker: MessageBroker, survey: Survey) -> None:
    """While a spec is refused, publishers and sidecars still rely on what the last good one made."""
    if (last := planner.as_last_planned(item.model, survey.observed)) is None:
        return
    steps = planner.restore(within_grants(last, broker), survey.observed)
    if last.spec.consumer:
        with suppress(NotReadyError):
            steps += await restore_user(survey.resources.kube, last, survey.users, survey.observed)
    if steps:
        await _apply(item, survey.admin, steps)
        await _announce(item, survey, [str(step) for step in steps])


async def _announce(item: Stored[PoisonPolicy], survey: Survey, repairs: list[str]) -> None:
    DRIFT_REPAIRS.inc()
    message = f"Restored what the spec asks for: {'; '.join(repairs)}."
    await warn(survey.resources.kube, item, Reason.DRIFT_REPAIRED, message)


async def tear_down(item: Stored[PoisonPolicy], survey: Survey) -> None:
    await _apply(item, survey.admin, planner.teardown(item.model, survey.observed))


def deletes_queues(item: Stored[PoisonPolicy]) -> bool:
    return bool(item.spec.get("deletionPolicy") == DeletionPolicy.DELETE)


async def set_finalizer(resources: Resources, item: Stored[PoisonPolicy], *, present: bool) -> None:
    """Only deletionPolicy Delete needs one, so under Retain nothing can hold up a deletion."""
    latest = resources.policies.get(item.key)
    if latest and latest.revision == item.revision and (FINALIZER in item.finalizers) != present:
        others = [name for name in item.finalizers if name != FINALIZER]
        await resources.policies.set_finalizers(latest, [*others, FINALIZER] if present else others)


async def _apply(item: Stored[PoisonPolicy], admin: Admin, steps: list[Step]) -> None:
    if steps:
        log.info("%s: %s", "/".join(item.key), "; ".join(map(str, steps)))
        await admin.apply(steps)


def _was_in_place(item: Stored[PoisonPolicy]) -> bool:
    return any(
        (it["type"], it["status"], it["observedGeneration"]) == (ConditionType.READY, "True", item.generation)
        for it in item.status.get("conditions", [])
    )


def _settled(policy: PoisonPolicy, survey: Survey, memory: Memory) -> list[str]:
    observed, now = survey.observed, time.monotonic()
    memory.idle_since = {
        queue.name: memory.idle_since.get(queue.name, now)
        for queue in planner.retired_queues(policy, observed)
        if queue.messages == 0 and not observed.bindings_to[queue.name]
    }
    return [name for name, since in memory.idle_since.items() if survey.taken_at - since >= _SETTLE_SECONDS]
