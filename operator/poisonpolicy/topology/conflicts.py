"""What already exists on the broker and rules a policy out. Nothing is recreated to make way."""

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.topology.desired import SINGLE_ACTIVE_CONSUMER, Desired
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.objects import Binding, Queue
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.routing import reaches

_REPLACE = "name another queue, or drain and delete this one"


def check(policy: PoisonPolicy, wanted: Desired, observed: Observed, dropped: list[Binding]) -> None:
    """Raise NotReadyError for the first conflict. `dropped` are bindings that are about to go."""
    check_queues(policy, wanted, observed)
    _check_exchanges(policy, wanted, observed)
    _check_own_route(policy, observed)
    _check_copies(policy, wanted, observed, dropped)


def has_own_route(policy: PoisonPolicy, observed: Observed) -> bool:
    """Whether the work queue's arguments dead-letter somewhere of their own. No policy beats them."""
    queue, names = observed.queues.get(policy.queue), Names(policy.queue)
    return queue is not None and queue.arguments.get("x-dead-letter-exchange") not in (None, names.exchange)


def check_queues(policy: PoisonPolicy, wanted: Desired, observed: Observed) -> None:
    work = observed.queues.get(policy.queue)
    if work is None and policy.spec.queue.external:
        raise NotReadyError(
            Reason.QUEUE_NOT_FOUND,
            f"Queue {policy.queue} does not exist yet. With spec.queue.external, its owner must create it.",
        )
    _check_queue(work, [policy.spec.queue.type.value], "change spec.queue.type")
    _check_queue(observed.queues.get(policy.dead_letter_queue), ["quorum", "classic"], _REPLACE)
    for private in wanted.private_queues:
        _check_queue(observed.queues.get(private.declaration.name), ["quorum"], "drain and delete it")
    if work and policy.spec.strict and not work.arguments.get(SINGLE_ACTIVE_CONSUMER):
        raise NotReadyError(
            Reason.QUEUE_CONFLICT,
            f"spec.consumer.ordering is Strict, but queue {work.name} exists without the argument "
            f"{SINGLE_ACTIVE_CONSUMER}, which cannot be added: {_REPLACE}.",
        )


def _check_queue(queue: Queue | None, types: list[str], advice: str) -> None:
    if queue and not queue.permanent:
        raise NotReadyError(
            Reason.QUEUE_CONFLICT,
            f"Queue {queue.name} is transient, exclusive or auto-delete, and can lose messages: {_REPLACE}.",
        )
    if queue and queue.type not in types:
        raise NotReadyError(
            Reason.QUEUE_CONFLICT,
            f"Queue {queue.name} exists as a {queue.type} queue, not {' or '.join(types)}. "
            f"A queue's type cannot change: {advice}.",
        )


def _check_exchanges(policy: PoisonPolicy, wanted: Desired, observed: Observed) -> None:
    spec = policy.spec
    asked = [
        (it.exchange, it.exchange_type.value, f"Change spec.queue.bindings[{index}].exchangeType.")
        for index, it in enumerate(spec.queue.bindings)
    ]
    asked.append((Names(policy.queue).exchange, "direct", "It is this policy's private name: delete it."))
    if spec.dead_letter.exchange and spec.dead_letter.exchange_type:
        advice = "Change spec.deadLetter.exchangeType."
        asked.append((spec.dead_letter.exchange, spec.dead_letter.exchange_type.value, advice))
    planned = {exchange.name: exchange for exchange in wanted.exchanges}
    for name, kind, advice in asked:
        actual = observed.exchanges.get(name, planned[name]).type
        if actual != kind:
            raise NotReadyError(
                Reason.EXCHANGE_CONFLICT, f"Exchange {name} is of type {actual}, not {kind}. {advice}"
            )
    for name in planned:
        if name.startswith("amq.") and name not in observed.exchanges:
            raise NotReadyError(
                Reason.EXCHANGE_CONFLICT,
                f"Exchange {name} does not exist, and only the broker may create names that start with amq.",
            )


def _check_own_route(policy: PoisonPolicy, observed: Observed) -> None:
    if not has_own_route(policy, observed):
        return
    arguments, target = observed.queues[policy.queue].arguments, policy.dead_letter_queue
    exchange, key = arguments["x-dead-letter-exchange"], arguments.get("x-dead-letter-routing-key")
    if not reaches(exchange, key, target, observed, {}, observed.bindings_to[target]):
        raise NotReadyError(
            Reason.QUEUE_CONFLICT,
            f"Queue {policy.queue} exists with the argument x-dead-letter-exchange = {exchange!r}, which "
            f"does not lead to {target}. Bind {target} to that exchange, or name the queue that it does "
            "lead to in spec.deadLetter.queue.",
        )
    if policy.spec.dead_letter.exchange and not policy.spec.consumer:
        raise NotReadyError(
            Reason.QUEUE_CONFLICT,
            f"Queue {policy.queue} exists with the argument x-dead-letter-exchange = {exchange!r}, so the "
            "broker sends its dead letters there and nowhere else. Leave out spec.deadLetter.exchange.",
        )


def _check_copies(policy: PoisonPolicy, wanted: Desired, observed: Observed, dropped: list[Binding]) -> None:
    shared, key = policy.spec.dead_letter.exchange, policy.copy_routing_key
    if shared is None:
        return
    planned = {exchange.name: exchange for exchange in wanted.exchanges}
    kept = (it for it in observed.bindings_to[policy.queue] if it not in dropped)
    for queue, bindings, harm in (
        (policy.queue, [*wanted.work_bindings, *kept], "fail again without end"),
        (policy.dead_letter_queue, observed.bindings_to[policy.dead_letter_queue], "be there twice"),
    ):
        if reaches(shared, key, queue, observed, planned, bindings):
            raise NotReadyError(
                Reason.EXCHANGE_CONFLICT,
                f"Exchange {shared} routes the key {key!r} to queue {queue}, so each dead letter would "
                f"{harm}. Remove that binding, change spec.deadLetter.routingKey, or leave out "
                "spec.deadLetter.exchange.",
            )
