"""Who may use which names on RabbitMQ: grants on exchanges, and claims on queues."""

from collections.abc import Callable, Iterable, Sequence

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import DeadLetter, PoisonPolicy
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.topology.access import EvictedError, refusal
from poisonpolicy.topology.names import Names, digest
from poisonpolicy.topology.objects import Binding, Claim
from poisonpolicy.topology.observed import Observed


def claim_parameter(vhost: str, queue: str) -> str:
    """The name of the broker's global parameter that holds a claim."""
    return f"poisonpolicy-{digest(vhost, queue)}"


def check_exchange_access(policy: PoisonPolicy, broker: MessageBroker) -> None:
    sources = [binding.exchange for binding in policy.spec.queue.bindings]
    shared = [policy.spec.dead_letter.exchange] if policy.spec.dead_letter.exchange else []
    if message := refusal(policy, broker, "exchanges", sources) or refusal(
        policy, broker, "deadLetterExchanges", shared
    ):
        raise NotReadyError(Reason.ACCESS_DENIED, message)


def revoked_bindings(policy: PoisonPolicy, broker: MessageBroker, observed: Observed) -> list[Binding]:
    """The bindings that we made for the policy under a grant that has since been withdrawn."""
    claim = observed.claims.get(policy.queue)
    if claim is None or not _is_own(claim, policy):
        return []
    inbound = (it for it in observed.bindings_to[policy.queue] if (it.source, it.key) in claim.bindings)
    outbound = (it for it in observed.bindings_from[Names(policy.queue).exchange] if it.to_exchange)
    return [
        *(it for it in inbound if refusal(policy, broker, "exchanges", [it.source])),
        *(it for it in outbound if refusal(policy, broker, "deadLetterExchanges", [it.destination])),
    ]


def within_grants(policy: PoisonPolicy, broker: MessageBroker) -> PoisonPolicy:
    """The policy, less the exchanges that it may not use."""
    queue, dead_letter = policy.spec.queue, policy.spec.dead_letter
    bindings = [it for it in queue.bindings if not refusal(policy, broker, "exchanges", [it.exchange])]
    if dead_letter.exchange and refusal(policy, broker, "deadLetterExchanges", [dead_letter.exchange]):
        dead_letter = DeadLetter(queue=dead_letter.queue)
    changes = {"queue": queue.model_copy(update={"bindings": bindings}), "dead_letter": dead_letter}
    return policy.model_copy(update={"spec": policy.spec.model_copy(update=changes)})


def settle_claims(
    oldest_first: Sequence[PoisonPolicy], observed: Observed, vhost: str, is_live: Callable[[Claim], bool]
) -> dict[tuple[str, str], EvictedError]:
    """Return the policies that lose a queue to another, by namespace and name.

    The older policy wins, except that nobody displaces one whose claim is on record. `is_live` says whether
    the policy behind a claim still exists.
    """
    holders: dict[str, tuple[str, str]] = {}
    losers = {}
    for policy in sorted(oldest_first, key=lambda policy: not is_on_record(policy, observed)):
        key = (policy.metadata.namespace, policy.metadata.name)
        queues = (policy.queue, policy.dead_letter_queue)
        objections = [_held(name, *holders[name], policy) for name in queues if name in holders]
        if not is_on_record(policy, observed):
            objections += _recorded_objections(policy, observed, vhost, is_live)
        if objections:
            losers[key] = EvictedError(Reason.QUEUE_CLAIMED, objections[0])
        else:
            holders |= dict.fromkeys(queues, key)
    return losers


def is_on_record(policy: PoisonPolicy, observed: Observed) -> bool:
    claim = observed.claims.get(policy.queue)
    return (
        claim is not None and _is_own(claim, policy) and claim.dead_letter_queue == policy.dead_letter_queue
    )


def _is_own(claim: Claim, policy: PoisonPolicy) -> bool:
    return (claim.namespace, claim.policy) == (policy.metadata.namespace, policy.metadata.name)


def _recorded_objections(
    policy: PoisonPolicy, observed: Observed, vhost: str, is_live: Callable[[Claim], bool]
) -> Iterable[str]:
    for name in (policy.queue, policy.dead_letter_queue):
        for claim in observed.claims_on(name):
            if _is_own(claim, policy):
                continue
            if is_live(claim):
                yield _held(name, claim.namespace, claim.policy, policy)
            elif claim.namespace != policy.metadata.namespace and _has_queues_left(claim, observed):
                yield (
                    f"Queue {name} was kept from a policy of namespace {claim.namespace}. Name another "
                    "queue, or have the broker's owner release it: "
                    f"rabbitmqctl clear_global_parameter {claim_parameter(vhost, claim.queue)}"
                )


def _has_queues_left(claim: Claim, observed: Observed) -> bool:
    public = {claim.queue, claim.dead_letter_queue}
    return any(name in observed.queues for name in public) or bool(observed.private_queues[claim.queue])


def _held(queue: str, namespace: str, holder: str, policy: PoisonPolicy) -> str:
    field = "spec.queue.name" if queue == policy.queue else "spec.deadLetter.queue"
    return (
        f"Queue {queue} belongs to PoisonPolicy {namespace}/{holder}. "
        f"Delete one of the two, or apply this one anew with another {field}."
    )
