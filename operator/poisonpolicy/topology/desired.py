"""The exchanges, queues and bindings that a policy stands for, whatever the broker holds now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from poisonpolicy.api.durations import parse_duration
from poisonpolicy.api.policy import ExchangeType, PoisonPolicy, QueueType
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.objects import Binding, Exchange, Queue

# Stands for no limit. RabbitMQ 4 defaults to 20, and 3.13 takes -1 to mean "drop at the first requeue".
UNLIMITED_DELIVERIES = 1_000_000

SINGLE_ACTIVE_CONSUMER = "x-single-active-consumer"

# A quorum queue that drops nothing. At-least-once dead-lettering also needs this overflow.
KEEPING = {"delivery-limit": UNLIMITED_DELIVERIES, "overflow": "reject-publish"}


@dataclass(frozen=True, slots=True)
class DesiredQueue:
    # How to declare it, if it is missing.
    declaration: Queue
    # What must be in effect, by the names of a broker policy's keys, whether it is new or adopted.
    settings: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Desired:
    exchanges: tuple[Exchange, ...]
    work: DesiredQueue
    dead_letters: DesiredQueue
    private_queues: tuple[DesiredQueue, ...]
    private_bindings: tuple[Binding, ...]
    work_bindings: tuple[Binding, ...]


def desired(policy: PoisonPolicy) -> Desired:
    names, spec = Names(policy.queue), policy.spec
    # Being its own alternate, the exchange cannot get one from a broker policy, which would hide returns.
    exchanges = {names.exchange: Exchange(names.exchange, "direct", {"alternate-exchange": names.exchange})}
    exchanges |= {it.exchange: Exchange(it.exchange, it.exchange_type.value) for it in spec.queue.bindings}
    bindings = [Binding(names.exchange, names.dead_key, policy.dead_letter_queue)]

    if spec.consumer:
        queues = [*_sidecar_queues(names, tuple(spec.consumer.backoff), strict=spec.strict)]
        bindings.append(Binding(names.exchange, names.backstop_key, policy.dead_letter_queue))
        bindings += [Binding(names.exchange, it.declaration.name, it.declaration.name) for it in queues]
    else:
        # Replays, and whatever an earlier sidecar left waiting, go to the only queue that the app reads.
        queues = []
        bindings += [Binding(names.exchange, key, names.queue) for key in (names.due, names.backstop_key)]

    if (shared := spec.dead_letter.exchange) and (key := policy.copy_routing_key) is not None:
        exchanges.setdefault(
            shared, Exchange(shared, (spec.dead_letter.exchange_type or ExchangeType.TOPIC).value)
        )
        bindings.append(Binding(names.exchange, key, shared, to_exchange=True))
        if not spec.consumer:
            # At most once: with nobody bound to the shared exchange, copies must not pile up.
            queues.append(_quorum(names.relay(key), _route(names, key) | {"message-ttl": 1}))
            bindings.append(Binding(names.exchange, names.dead_key, names.relay(key)))

    work_bindings = (Binding(it.exchange, it.routing_key or "", names.queue) for it in spec.queue.bindings)
    return Desired(
        exchanges=tuple(exchanges.values()),
        work=_work_queue(policy),
        dead_letters=_quorum(policy.dead_letter_queue, {}),
        private_queues=tuple(queues),
        private_bindings=tuple(bindings),
        work_bindings=tuple(dict.fromkeys(work_bindings)),
    )


def _work_queue(policy: PoisonPolicy) -> DesiredQueue:
    names, spec = Names(policy.queue), policy.spec
    if spec.queue.type is QueueType.CLASSIC:
        return _declared(names.queue, "classic", _route(names, names.dead_key))
    settings = KEEPING | _sure_route(names, names.dead_key)
    if spec.consumer:
        return _declared(
            names.queue, "quorum", settings, {SINGLE_ACTIVE_CONSUMER: True} if spec.strict else {}
        )
    # No arguments: the app may declare this queue too, and the limit must be able to change.
    bare = Queue(names.queue, "quorum", {"x-queue-type": "quorum"})
    return DesiredQueue(bare, settings | {"delivery-limit": spec.max_retries})


# Each drift check asks several times for each policy.
@lru_cache(maxsize=256)
def _sidecar_queues(names: Names, backoff: tuple[str, ...], *, strict: bool) -> Sequence[DesiredQueue]:
    delays = sorted({parse_duration(delay) for delay in backoff} - {0})
    return [
        *(_quorum(name, _sure_route(names, names.backstop_key)) for name in (names.due, names.suspects)),
        *(
            _quorum(names.wait(delay), _sure_route(names, names.due) | {"message-ttl": delay})
            for delay in delays
        ),
        *([_quorum(names.head, {})] if strict else []),
    ]


def _route(names: Names, key: str) -> dict[str, Any]:
    return {"dead-letter-exchange": names.exchange, "dead-letter-routing-key": key}


def _sure_route(names: Names, key: str) -> dict[str, Any]:
    return _route(names, key) | {"dead-letter-strategy": "at-least-once"}


def _quorum(name: str, settings: Mapping[str, Any]) -> DesiredQueue:
    return _declared(name, "quorum", {**KEEPING, **settings})


def _declared(
    name: str, kind: str, settings: Mapping[str, Any], extra: Mapping[str, Any] | None = None
) -> DesiredQueue:
    arguments = {
        "x-queue-type": kind,
        **{f"x-{key}": value for key, value in settings.items()},
        **(extra or {}),
    }
    return DesiredQueue(Queue(name, kind, arguments), settings)
