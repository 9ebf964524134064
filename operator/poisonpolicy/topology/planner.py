"""From a policy and a look at the broker, the steps that close the gap.

The order keeps messages safe if the steps stop at any point: a route's end exists before anything leads to
it, a new binding comes before the old one goes, and the claim names a binding before the binding exists.
No step removes a queue that may hold a message, except under `teardown`.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.topology import conflicts
from poisonpolicy.topology.desired import KEEPING, Desired, desired
from poisonpolicy.topology.effective import override
from poisonpolicy.topology.names import Names, digest
from poisonpolicy.topology.objects import (
    Binding,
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


def plan(policy: PoisonPolicy, observed: Observed) -> list[Step]:
    """Return the steps to the policy's topology, none if it is in place. A conflict is a NotReadyError."""
    wanted, names = desired(policy), Names(policy.queue)
    recorded = observed.claims.get(policy.queue)
    earlier = recorded if recorded and recorded.namespace == policy.metadata.namespace else None
    dropped = _dropped_bindings(policy, wanted, observed, earlier)
    conflicts.check(policy, wanted, observed, dropped)

    queues = [it.declaration for it in (wanted.dead_letters, *wanted.private_queues, wanted.work)]
    missing = [queue for queue in queues if queue.name not in observed.queues]
    created = {queue.name for queue in missing} | (earlier.created if earlier else set())
    claim = Claim(
        policy.queue,
        policy.dead_letter_queue,
        policy.metadata.namespace,
        policy.metadata.name,
        bindings=frozenset((it.source, it.key) for it in wanted.work_bindings),
        created=frozenset(created & {policy.queue, policy.dead_letter_queue}),
    )
    meanwhile = replace(claim, bindings=claim.bindings | {(it.source, it.key) for it in dropped})
    policies, present = _broker_policies(policy, wanted, observed), observed.policies_of[policy.queue]
    stray = (it for it in observed.bindings_from[names.exchange] if it not in wanted.private_bindings)
    lapsed = _lapsed_claims(claim, observed)
    return [
        *([Put(meanwhile)] if meanwhile != recorded else []),
        *(Put(it) for it in wanted.exchanges if it.name not in observed.exchanges),
        # An existing work queue takes a new limit at once, so its dead letters need their route first.
        *(Put(it) for it in missing if it.name == policy.dead_letter_queue),
        *(Put(it) for it in wanted.private_bindings[:1] if it not in observed.bindings),
        *(Put(it) for it in policies if it not in present),
        *(Put(it) for it in missing if it.name != policy.dead_letter_queue),
        *(
            Put(it)
            for it in (*wanted.private_bindings[1:], *wanted.work_bindings)
            if it not in observed.bindings
        ),
        *(Remove(it) for it in sorted([*stray, *dropped], key=str)),
        *(Remove(it) for it in present if it.name not in {each.name for each in policies}),
        *(Remove(it) for other in lapsed for it in observed.policies_of[other.queue]),
        *(Remove(other) for other in lapsed),
        *([Put(claim)] if claim != meanwhile else []),
    ]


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
    created = [name for name in (claim.queue, claim.dead_letter_queue) if name in claim.created]
    exchange = observed.exchanges.get(Names(policy.queue).exchange)
    return [
        *(Remove(observed.queues[name]) for name in created if name in observed.queues),
        *(Remove(queue) for queue in observed.private_queues[policy.queue]),
        *(Remove(it) for it in observed.policies_of[policy.queue]),
        *([Remove(exchange)] if exchange else []),
        Remove(claim),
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
