"""The settings in effect on a queue, and the broker policy that it takes to make them ours.

RabbitMQ merges a queue's arguments, one policy (that of the highest priority) and one operator policy.
Ours would displace someone else's, so it carries that one's keys over, less those that lose messages.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.topology.objects import BrokerPolicy, Queue
from poisonpolicy.topology.observed import Observed

# High, so that a policy which someone adds later does not take over until we notice it.
PRIORITY = 1_000_000

_LENGTH_LIMITS = {"max-length", "max-length-bytes"}
_LOWEST_WINS = {"delivery-limit", "message-ttl", "expires"}

# A policy with a key that a queue's type lacks does not apply to that queue at all.
_STREAM_KEYS = {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}
_UNSUPPORTED = {
    "quorum": {
        *_STREAM_KEYS,
        *("max-priority", "queue-mode", "queue-master-locator", "ha-mode", "ha-params", "ha-sync-mode"),
        *("ha-promote-on-shutdown", "ha-promote-on-failure"),
    },
    "classic": {
        *_STREAM_KEYS,
        *("delivery-limit", "dead-letter-strategy", "target-group-size"),
        *("max-in-memory-length", "max-in-memory-bytes"),
    },
}


@dataclass(frozen=True, slots=True)
class Override:
    definition: Mapping[str, Any]
    priority: int


def override(queue: Queue, settings: Mapping[str, Any], observed: Observed, owner: str) -> Override | None:
    """Return the broker policy that `queue` needs for `settings` to hold, or None if they hold already.

    `owner` is the work queue. It keeps any TTL and length limit, since what they remove is dead-lettered.
    """
    work = queue.name == owner
    # A deleted policy may have used this queue in another role, and left a broker policy on it.
    former = (claim.queue for claim in observed.claims_on(queue.name) if claim.queue != owner)
    foreign = _winner(
        (it for source in (None, *former) for it in observed.policies_of[source]),
        queue,
        observed.major_version,
    )
    operator = _winner(observed.operator_policies, queue, observed.major_version)
    given = foreign.definition if foreign else {}
    imposed = operator.definition if operator else {}
    required = dict.fromkeys(["expires"] if work else ["expires", "message-ttl"]) | dict(settings)
    limits = set() if work else _LENGTH_LIMITS

    if observed.major_version < 4 and queue.arguments.get("x-delivery-limit", 0) < 0:
        raise _fixed_by_argument(queue, "delivery-limit", required.get("delivery-limit"))

    def unmet(definition: Mapping[str, Any]) -> list[str]:
        return [key for key in required if _effective(key, queue, definition, imposed) != required[key]]

    if not unmet(given) and not limits & given.keys():
        return None
    definition = {key: value for key, value in given.items() if key not in {*required, *limits}}
    # Leaving out what the arguments say lets private queues share one policy.
    definition |= {
        key: value for key, value in settings.items() if work or key == "overflow" or key in unmet(definition)
    }
    for key in unmet(definition):
        if operator and key in imposed and _effective(key, queue, definition, {}) == required[key]:
            raise NotReadyError(
                Reason.UNSAFE_SETTINGS,
                f"The broker's operator policy {operator.name} sets {key} to {imposed[key]} on queue "
                f"{queue.name}, which needs {_wording(required[key])}. Leave the queue out of that policy.",
            )
        raise _fixed_by_argument(queue, key, required[key])
    # The broker refuses an empty definition. Only a classic queue can come to one, and this is its default.
    definition = definition or {"overflow": "drop-head"}
    return Override(definition, max(PRIORITY, foreign.priority + 1 if foreign else 0))


def _effective(key: str, queue: Queue, policy: Mapping[str, Any], operator: Mapping[str, Any]) -> Any:
    argument, by_policy = queue.arguments.get(f"x-{key}"), operator.get(key, policy.get(key))
    if key in _LOWEST_WINS:
        values = (argument, policy.get(key), operator.get(key))
        return min((value for value in values if value is not None and value >= 0), default=None)
    if key == "overflow" and queue.type == "quorum":
        return by_policy or argument
    return by_policy if argument is None else argument


def _winner(policies: Iterable[BrokerPolicy], queue: Queue, major_version: int) -> BrokerPolicy | None:
    unsupported = _UNSUPPORTED[queue.type]
    if queue.type == "classic" and major_version < 4:
        unsupported = unsupported | {"queue-leader-locator"}
    applicable = (
        policy
        for policy in policies
        if policy.apply_to in ("all", "queues", f"{queue.type}_queues")
        and not unsupported & policy.definition.keys()
        and _matches(policy, queue.name)
    )
    return max(applicable, key=lambda policy: (policy.priority, policy.name), default=None)


def _matches(policy: BrokerPolicy, name: str) -> bool:
    try:
        # Python would accept a POSIX class such as [[:alpha:]], and take it to mean something else.
        if "[:" not in policy.pattern or ":]" not in policy.pattern:
            return re.search(policy.pattern, name) is not None
    except re.error:
        pass
    raise NotReadyError(
        Reason.UNSAFE_SETTINGS,
        f"Cannot tell whether the broker's policy {policy.name} applies to queue {name}. "
        "Write its pattern without POSIX classes and other syntax that only PCRE has.",
    )


def _wording(value: Any) -> str:
    return "none" if value is None else str(value)


def _fixed_by_argument(queue: Queue, key: str, needed: Any) -> NotReadyError:
    return NotReadyError(
        Reason.QUEUE_CONFLICT,
        f"Queue {queue.name} exists with the argument x-{key} = {queue.arguments.get(f'x-{key}')} and needs "
        f"{_wording(needed)}. Arguments cannot change: name another queue, or drain and delete this one.",
    )
