"""Reconciling one policy whose access and claim are settled: plan everything, then apply it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import secret_name
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.admin import Admin
from poisonpolicy.controllers.policy import announce_repairs, was_in_place
from poisonpolicy.controllers.rabbitmq.sidecar_user import SecretPlan, plan_secret, restore_user
from poisonpolicy.controllers.sidecar_secret import Written, ensure_secret, remove_secret
from poisonpolicy.kube.client import Object
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Stored
from poisonpolicy.topology import planner
from poisonpolicy.topology.objects import Put, Queue, Remove, Step
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.tenancy import check_exchange_access, revoked_bindings, within_grants
from poisonpolicy.topology.users import Users

# Three of the broker's 5 s rounds of statistics.
_SETTLE_SECONDS = 15

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Look:
    """What the policies of one pass share."""

    resources: Resources
    admin: Admin
    users: Users
    observed: Observed
    taken_at: float


@dataclass(frozen=True, slots=True)
class _Calm:
    """All that a check went by which found nothing to do. Given the same, so would the next."""

    policy: PoisonPolicy
    broker: MessageBroker
    fingerprint: str
    secret_version: str | None
    username: str | None


@dataclass(slots=True)
class Memory:
    """What is carried from one pass to the next. Losing it only delays a cleanup or an edit."""

    idle_since: dict[str, float] = field(default_factory=dict)
    secret: Written | None = None
    calm: _Calm | None = None
    # As of the last look. A narrow one must ask for them, since no spec names the retired ones.
    private_queues: tuple[str, ...] | None = None


async def reconcile(
    item: Stored[PoisonPolicy], broker: MessageBroker, look: Look, memory: Memory
) -> str | None:
    """Return the user of the policy's sidecars. Raise NotReadyError if the policy is not in place."""
    policy, kube, admin = item.model, look.resources.kube, look.admin
    if memory.calm and await _still_holds(memory.calm, item, broker, look):
        return memory.calm.username
    memory.calm = None
    memory.private_queues = tuple(it.name for it in look.observed.private_queues[policy.queue])
    revoked: list[Step] = [Remove(it) for it in revoked_bindings(policy, broker, look.observed)]
    await _apply(item, admin, revoked)
    try:
        steps, secret = await _plan(item, broker, look)
    except NotReadyError as error:
        if error.reason is not Reason.BROKER_UNREACHABLE:
            await _keep_up(item, broker, look)
        raise
    if secret is None:
        await remove_secret(kube, item)

    await _apply(item, admin, steps)
    repairs = [str(step) for step in steps]
    if secret:
        written = await ensure_secret(kube, item, secret.existing, secret.data)
        if written.is_repair_of(memory.secret) or (written.changed and secret.user_steps):
            repairs.append(f"set Secret {secret_name(item.key[1])}")
        memory.secret = written
    if repairs and was_in_place(item):
        await announce_repairs(kube, item, repairs)

    username = secret.username if secret else None
    retired = planner.retired_queues(policy, look.observed)
    settled = _settled(retired, look, memory)
    if retired:
        await _apply(item, admin, planner.retire(policy, look.observed, settled))
    elif not (revoked or steps or _names_secrets(policy)):
        # Had we just written the Secret, it would no longer have this version.
        version = _version(secret.existing if secret else None)
        if secret is None or version:
            memory.calm = _Calm(policy, broker, look.observed.fingerprint, version, username)
    return username


async def _still_holds(calm: _Calm, item: Stored[PoisonPolicy], broker: MessageBroker, look: Look) -> bool:
    if (calm.policy, calm.broker, calm.fingerprint) != (item.model, broker, look.observed.fingerprint):
        return False
    namespace, name = item.key
    return calm.secret_version == _version(await look.resources.kube.secret(namespace, secret_name(name)))


def _version(secret: Object | None) -> str | None:
    return secret["metadata"]["resourceVersion"] if secret else None


def _names_secrets(policy: PoisonPolicy) -> bool:
    consumer = policy.spec.consumer
    return bool(consumer and (consumer.credentials_secret or consumer.client_certificate_secret))


async def _plan(
    item: Stored[PoisonPolicy], broker: MessageBroker, look: Look
) -> tuple[list[Step], SecretPlan | None]:
    policy, admin, observed = item.model, look.admin, look.observed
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
    secret = await plan_secret(look.resources.kube, item, consumer, admin.login, look.users, observed)
    return [*steps, *secret.user_steps], secret


async def _keep_up(item: Stored[PoisonPolicy], broker: MessageBroker, look: Look) -> None:
    """While a spec is refused, publishers and sidecars still rely on what the last good one made."""
    if (last := planner.as_last_planned(item.model, look.observed)) is None:
        return
    steps = planner.restore(within_grants(last, broker), look.observed)
    if last.spec.consumer:
        with suppress(NotReadyError):
            steps += await restore_user(look.resources.kube, last, look.users, look.observed)
    if steps:
        await _apply(item, look.admin, steps)
        await announce_repairs(look.resources.kube, item, [str(step) for step in steps])


async def tear_down(item: Stored[PoisonPolicy], look: Look) -> None:
    await _apply(item, look.admin, planner.teardown(item.model, look.observed))


async def _apply(item: Stored[PoisonPolicy], admin: Admin, steps: list[Step]) -> None:
    if steps:
        log.info("%s: %s", "/".join(item.key), "; ".join(map(str, steps)))
        await admin.apply(steps)


def _settled(retired: list[Queue], look: Look, memory: Memory) -> list[str]:
    observed, now = look.observed, time.monotonic()
    memory.idle_since = {
        queue.name: memory.idle_since.get(queue.name, now)
        for queue in retired
        if queue.messages == 0 and not observed.bindings_to[queue.name]
    }
    return [name for name, since in memory.idle_since.items() if look.taken_at - since >= _SETTLE_SECONDS]
