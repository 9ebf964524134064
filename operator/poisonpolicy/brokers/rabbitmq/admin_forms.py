"""Where the management API keeps each kind of object, and the JSON that it takes and gives for one."""

from contextlib import suppress
from typing import Any

from poisonpolicy.topology.objects import (
    Binding,
    BrokerObject,
    BrokerPolicy,
    Claim,
    Exchange,
    Permissions,
    Queue,
    User,
)
from poisonpolicy.topology.tenancy import claim_parameter


def path_of(vhost: str, target: BrokerObject) -> tuple[str, ...]:
    match target:
        case Exchange():
            return "exchanges", vhost, target.name
        case Queue():
            return "queues", vhost, target.name
        case Binding():
            kind = "e" if target.to_exchange else "q"
            return "bindings", vhost, "e", target.source, kind, target.destination
        case BrokerPolicy():
            return "policies", vhost, target.name
        case User():
            return "users", target.name
        case Permissions():
            return "permissions", vhost, target.user
        case Claim():
            return "global-parameters", claim_parameter(vhost, target.queue)


def body_of(vhost: str, target: BrokerObject) -> dict[str, Any]:
    match target:
        case Exchange():
            return {"type": target.type, "durable": True, "arguments": target.arguments}
        case Queue():
            return {"durable": True, "arguments": target.arguments}
        case Binding():
            return {"routing_key": target.key}
        case BrokerPolicy():
            return {
                "pattern": target.pattern,
                "definition": target.definition,
                "priority": target.priority,
                "apply-to": target.apply_to,
            }
        case User():
            return {"password": target.password, "tags": ",".join(target.tags)}
        case Permissions():
            return {"configure": target.configure, "write": target.write, "read": target.read}
        case Claim():
            value = {
                "vhost": vhost,
                "queue": target.queue,
                "deadLetterQueue": target.dead_letter_queue,
                "namespace": target.namespace,
                "policy": target.policy,
                "bindings": sorted(target.bindings),
                "created": sorted(target.created),
                "shape": target.shape,
            }
            return {"value": value}


def read_claim(vhost: str, parameter: dict[str, Any]) -> Claim | None:
    """Return None for any other global parameter."""
    value = parameter["value"]
    with suppress(KeyError, TypeError, ValueError):
        if parameter["name"] == claim_parameter(vhost, value["queue"]):
            return Claim(
                value["queue"],
                value["deadLetterQueue"],
                value["namespace"],
                value["policy"],
                frozenset((exchange, key) for exchange, key in value["bindings"]),
                frozenset(value["created"]),
                value.get("shape", ""),
            )
    return None


def read_queue(listed: dict[str, Any]) -> Queue:
    # Nothing that is listed of a queue that is down can be trusted.
    up = listed.get("state") in ("running", "idle", "flow")
    return Queue(
        listed["name"],
        listed.get("type", "classic"),
        listed.get("arguments") or {},
        permanent=listed.get("durable", True) and not (listed.get("auto_delete") or listed.get("exclusive")),
        messages=listed.get("messages") if up else None,
        policy=(listed.get("policy") or "") if up else None,
    )


def read_binding(listed: dict[str, Any]) -> Binding:
    return Binding(
        listed["source"],
        listed["routing_key"],
        listed["destination"],
        to_exchange=listed["destination_type"] == "exchange",
        handle=listed["properties_key"],
    )


def read_policy(listed: dict[str, Any]) -> BrokerPolicy:
    return BrokerPolicy(
        listed["name"], listed["pattern"], listed["definition"], listed["priority"], listed["apply-to"]
    )


def read_user(listed: dict[str, Any]) -> User:
    return User(
        listed["name"],
        tuple(listed["tags"]),
        password_hash=listed.get("password_hash"),
        hash_algorithm=listed.get("hashing_algorithm", ""),
    )
