"""From a policy and a look at the broker, the steps that close the gap.

The order keeps messages safe if the steps stop at any point: a route's end exists before anything leads to
it, a new binding comes before the old one goes, and the claim names a binding before the binding exists.
No step removes a queue that may hold a message, except under `teardown`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.topology import conflicts
from poisonpolicy.topology.desired import KEEPING, Desired, DesiredQueue, desired
from poisonpolicy.topology.effective import override
from poisonpolicy.topology.names import Names, digest
from poisonpolicy.topology.objects import (
    Binding,
    BrokerObject,
    BrokerPolicy,
    Claim,
    HandBack,
    Put,
    Queue,
    Remove,
    RemoveIfIdle,
    Step,
)
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.tenancy import is_on_record

# Not the app's path, which may hold a token.
_SHAPE: dict[str, Any] = {
    **dict.fromkeys(("queue", "max_retries", "dead_letter"), True),
    "consumer": {"port", "backoff", "ordering"},
}


def plan(policy: PoisonPolicy, observed: Observed) -> list[Step]:
    """Return the steps to the policy's topology, none if it is in place. A conflict is a NotReadyError."""
    wanted, names = desired(policy), Names(policy.queue)
    recorded = observed.claims.get(policy.queue)
    earlier = recorded if recorded and recorded.namespace == policy.metadata.namespace else None
    dropped = _dropped_bindings(policy, wanted, observed, earlier)
    conflicts.check(policy, wanted, observed, dropped)

    queues = [it.declaration for it in (wanted.dead_letters, *wanted.private_queues, wanted.work)]
    created = {it.name for it in queues if it.name not in observed.queues}
    created |= earlier.created if earlier else set()
    claim = Claim(
        policy.queue,
        policy.dead_letter_queue,
        policy.metadata.namespace,
        policy.metadata.name,
        bindings=frozenset((it.source, it.key) for it in wanted.work_bindings),
        created=frozenset(created & {policy.queue, policy.dead_letter_queue}),
        shape=policy.spec.model_dump_json(include=_SHAPE, by_alias=True, exclude_none=True),
    )
    meanwhile = replace(claim, bindings=claim.bindings | {(it.source, it.key) for it in dropped})
    policies, present = _broker_policies(policy, wanted, observed), observed.policies_of[policy.queue]
    stray = (it for it in observed.bindings_from[names.exchange] if it not in wanted.private_bindings)
    lapsed = _lapsed_claims(claim, observed)
    return [
        *([Put(meanwhile)] if meanwhile != recorded else []),
        *map(Put, _missing(policy, wanted, policies, observed)),
        *(Remove(it) for it in sorted([*stray, *dropped], key=str)),
        *(Remove(it) for it in present if it.name not in {each.name for each in policies}),
        *(Remove(it) for other in lapsed for it in observed.policies_of[other.queue]),
        *(Remove(other) for other in lapsed),
        *([Put(claim)] if claim != meanwhile else []),
    ]


def as_last_planned(policy: PoisonPolicy, observed: Observed) -> PoisonPolicy | None:
    """The policy in the shape that its claim records, if it holds one."""
    if not is_on_record(policy, observed):
        return None
    try:
        spec = json.loads(observed.claims[policy.queue].shape) | {"broker": policy.spec.broker}
        planned = PoisonPolicy.model_validate({"metadata": policy.metadata, "spec": spec})
    except (ValueError, TypeError):
        return None
    same_queues = (planned.queue, planned.dead_letter_queue) == (policy.queue, policy.dead_letter_queue)
    return planned if same_queues else None


def restore(policy: PoisonPolicy, observed: Observed) -> list[Step]:
    """Return the steps that put back what is missing, as far as conflicts allow. None removes anything."""
    wanted = desired(policy)
    policies: list[BrokerPolicy] = []
    queues_are_safe = copies_are_safe = False
    with suppress(NotReadyError):
        conflicts.check_queues(policy, wanted, observed)
        policies = _broker_policies(policy, wanted, observed)
        queues_are_safe = True
        conflicts.check(policy, wanted, observed, [])
        copies_are_safe = True
    fitting = {it.name for it in wanted.exchanges if observed.exchanges.get(it.name, it).type == it.type}

    def is_safe(target: BrokerObject) -> bool:
        match target:
            case Queue(name):
                # A sidecar holds on to a copy whose queue is missing. A queue that is unsafe would lose it.
                return not policy.spec.queue.external if name == policy.queue else queues_are_safe
            case Binding(to_exchange=True):
                return copies_are_safe
            case Binding(source, _, queue):
                return source in fitting and (queue in observed.queues or is_safe(Queue(queue, "")))
        return True

    return [Put(it) for it in _missing(policy, wanted, policies, observed) if is_safe(it)]


def ignored_policies(policy: PoisonPolicy, observed: Observed) -> list[BrokerPolicy]:
    """Our broker policies that, by the broker's own word, are not in effect on a queue that they name."""
    public = (observed.queues.get(name) for name in (policy.queue, policy.dead_letter_queue))
    queues = [*filter(None, public), *observed.private_queues[policy.queue]]
    return [
        ours
        for ours in observed.policies_of[policy.queue]
        if any(it.policy not in (None, ours.name) and re.search(ours.pattern, it.name) for it in queues)
    ]


def retired_queues(policy: PoisonPolicy, observed: Observed) -> list[Queue]:
    """The private queues that an earlier spec needed."""
    current = {it.declaration.name for it in desired(policy).private_queues}
    return [queue for queue in observed.private_queues[policy.queue] if queue.name not in current]


def retire(policy: PoisonPolicy, observed: Observed, settled: Collection[str]) -> list[Step]:
    """Return the steps that empty and remove retired queues, to follow those of `plan`.

    The broker cannot delete a queue on condition that it is empty, and its full counts lag. So a zero is
    believed only for a `settled` queue: one that has shown it, unbound, for longer than the lag.
    """
    names = Names(policy.queue)
    steps: list[Step] = []
    for queue in retired_queues(policy, observed):
        if queue.messages and queue.name in (names.due, names.suspects):
            steps.append(HandBack(queue))
        elif queue.messages == 0 and queue.name in settled and not observed.bindings_to[queue.name]:
            steps.append(RemoveIfIdle(queue))
    return steps


def teardown(policy: PoisonPolicy, observed: Observed) -> list[Step]:
    """Return the steps that remove what we created. Adopted queues and shared exchanges stay."""
    claim = observed.claims.get(policy.queue)
    if claim is None or (claim.namespace, claim.policy) != (policy.metadata.namespace, policy.metadata.name):
        return []
    # The claim may be an earlier policy's of this name, whose dead-letter queue has gone to another since.
    ours = [policy.dead_letter_queue, *([] if policy.spec.queue.external else [policy.queue])]
    created = [name for name in reversed(ours) if name in claim.created]
    exchange = observed.exchanges.get(Names(policy.queue).exchange)
    return [
        *(Remove(observed.queues[name]) for name in created if name in observed.queues),
        *(Remove(queue) for queue in observed.private_queues[policy.queue]),
        *(Remove(it) for it in observed.policies_of[policy.queue]),
        *([Remove(exchange)] if exchange else []),
        Remove(claim),
    ]


def _missing(
    policy: PoisonPolicy, wanted: Desired, policies: list[BrokerPolicy], observed: Observed
) -> list[BrokerObject]:
    def queues(*queues: DesiredQueue) -> list[Queue]:
        return [it.declaration for it in queues if it.declaration.name not in observed.queues]

    def bindings(*bindings: Binding) -> list[Binding]:
        return [it for it in bindings if it not in observed.bindings]

    dead_route, *other_routes = wanted.private_bindings
    return [
        *(it for it in wanted.exchanges if it.name not in observed.exchanges),
        # An existing work queue takes a new limit at once, so its dead letters need their route first.
        *queues(wanted.dead_letters),
        *bindings(dead_route),
        *(it for it in policies if it not in observed.policies_of[policy.queue]),
        *queues(*wanted.private_queues, wanted.work),
        *bindings(*other_routes, *wanted.work_bindings),
    ]


def _dropped_bindings(
    policy: PoisonPolicy, wanted: Desired, observed: Observed, earlier: Claim | None
) -> list[Binding]:
    if earlier is None or policy.spec.queue.external:
        return []
    return [
        binding
        for binding in observed.bindings_to[policy.queue]
        if (binding.source, binding.key) in earlier.bindings and binding not in wanted.work_bindings
    ]


def _lapsed_claims(claim: Claim, observed: Observed) -> list[Claim]:
    """Other namespaces' claims on these names. Had they still been in force, there would be no plan."""
    others = {
        it.queue: it for name in (claim.queue, claim.dead_letter_queue) for it in observed.claims_on(name)
    }
    return [it for it in others.values() if it.namespace != claim.namespace and it.queue != claim.queue]


def _broker_policies(policy: PoisonPolicy, wanted: Desired, observed: Observed) -> list[BrokerPolicy]:
    """As few as will do, since the broker slows down with hundreds of them: most policies need none."""
    prefix = Names(policy.queue).exchange
    settings = dict(wanted.work.settings)
    if conflicts.has_own_route(policy, observed):
        del settings["dead-letter-exchange"], settings["dead-letter-routing-key"]
    work = observed.queues.get(policy.queue, wanted.work.declaration)
    needs = [(f"{prefix}.work", work, override(work, settings, observed, policy.queue))]

    guarded = [
        (observed.queues.get(it.declaration.name, it.declaration), dict(it.settings))
        for it in (wanted.dead_letters, *wanted.private_queues)
    ]
    for queue in retired_queues(policy, observed):
        if queue.type == "quorum":
            guarded.append((queue, KEEPING | {"message-ttl": queue.arguments.get("x-message-ttl")}))
    for queue, settings in guarded:
        if queue.type == "classic":
            del settings["delivery-limit"]
        if need := override(queue, settings, observed, policy.queue):
            needs.append((f"{prefix}.guard.{digest(need.definition, need.priority)}", queue, need))

    members = defaultdict(list)
    for name, queue, _ in needs:
        members[name].append(re.escape(queue.name))
    return [
        BrokerPolicy(name, f"^({'|'.join(sorted(members[name]))})$", need.definition, need.priority)
        for name, need in {name: need for name, _, need in needs if need}.items()
    ]
