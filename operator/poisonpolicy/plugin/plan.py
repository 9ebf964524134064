"""`plan`: what the operator would create for a policy on an empty broker. It asks the operator's planner."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from rich.text import Text

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import secret_name
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.plugin import manifests
from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.options import Format
from poisonpolicy.plugin.terminal import Cell, columns, counted, line, show, show_data
from poisonpolicy.plugin.validation import is_ours, validate
from poisonpolicy.topology import planner
from poisonpolicy.topology.desired import desired
from poisonpolicy.topology.kafka.planner import preview
from poisonpolicy.topology.objects import Binding, BrokerPolicy, Exchange, Permissions, Put, Queue
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.users import Users

Plan = dict[str, Any]
_Sections = dict[str, list[list[Cell]]]


def run(paths: list[str], recursive: bool, output: Format | None) -> None:
    found, plans = manifests.read(paths, recursive), []
    for manifest in filter(is_ours, found.manifests):
        resource, findings = validate(manifest)
        found.findings += findings
        if isinstance(resource, PoisonPolicy):
            try:
                plans.append(_topics(resource) if resource.spec.topic else _plan(resource))
            except NotReadyError as error:
                found.findings.append(manifest.finding(("spec",), error.message))
    manifests.stop_at_errors(found.findings)
    if not plans:
        raise PluginError("the input holds no PoisonPolicy")
    if output:
        show_data({"policies": plans}, output)
    else:
        show(islice((text for plan in plans for text in (line(), *_described(plan))), 1, None))


def _topics(policy: PoisonPolicy) -> Plan:
    topics = [
        {
            "name": it.name,
            "role": role,
            "partitions": it.partitions,
            "replicationFactor": it.replicas,
            "config": dict(it.config),
        }
        for role, it in zip(("source", "dead letters", "replays"), preview(policy), strict=True)
    ]
    name = policy.metadata.name
    return {
        "name": name,
        "broker": policy.spec.broker.name,
        "topics": topics,
        "group": policy.group,
        "secret": secret_name(name),
    }


def _plan(policy: PoisonPolicy) -> Plan:
    observed = Observed()
    if policy.spec.queue.external:
        kind, arguments = policy.spec.queue.type.value, desired(policy).work.declaration.arguments
        fixed = {name: value for name, value in arguments.items() if name == "x-single-active-consumer"}
        observed = Observed(queues={policy.queue: Queue(policy.queue, kind, fixed)})
    steps = planner.plan(policy, observed)
    plan: Plan = {"name": policy.metadata.name, "broker": policy.spec.broker.name}
    plan |= {
        "exchanges": [],
        "queues": [],
        "bindings": [],
        "brokerPolicies": [],
        "user": None,
        "secret": None,
    }
    if consumer := policy.spec.consumer:
        plan["secret"] = secret_name(policy.metadata.name)
        if not consumer.credentials_secret:
            steps += Users("", "").plan(policy, "", observed, new_password=True)
    for step in steps:
        match step:
            case Put(Exchange(name, kind, arguments)):
                plan["exchanges"].append({"name": name, "type": kind, "arguments": dict(arguments)})
            case Put(Queue(name, kind, arguments)):
                plan["queues"].append({"name": name, "type": kind, "arguments": dict(arguments)})
            case Put(Binding(source, key, destination, to_exchange)):
                ends = {"source": source, "routingKey": key, "destination": destination}
                plan["bindings"].append(ends | {"destinationType": "exchange" if to_exchange else "queue"})
            case Put(BrokerPolicy(name, pattern, definition, priority)):
                rule = {"pattern": pattern, "definition": dict(definition), "priority": priority}
                plan["brokerPolicies"].append({"name": name} | rule)
            case Put(Permissions(_, configure, write, read)):
                plan["user"] = {"configure": configure, "write": write, "read": read}
    plan["queues"].sort(key=lambda queue: queue["name"] != policy.queue)
    return plan


def _described(plan: Plan) -> Iterator[Text]:
    yield line((f"PoisonPolicy {plan['name']}", "bold"), f", on broker {plan['broker']}")
    sections = _topic_sections(plan) if "topics" in plan else _queue_sections(plan)
    sections["Secret"] = [[plan["secret"]]] if plan["secret"] else []
    for title, rows in sections.items():
        if rows:
            yield line("  ", (title, "cyan"))
            yield from columns(rows, indent="    ", gap=2)


def _topic_sections(plan: Plan) -> _Sections:
    rows: list[list[Cell]] = [
        [
            it["name"],
            it["role"],
            counted(it["partitions"], "partition") if it["partitions"] else "the broker's partitions",
            counted(it["replicationFactor"], "replica"),
            (", ".join(map("=".join, it["config"].items())), "dim"),
        ]
        for it in plan["topics"]
    ]
    return {"Topics": rows, "Consumer group": [[plan["group"]]]}


def _queue_sections(plan: Plan) -> _Sections:
    return {
        "Exchanges": [[it["name"], it["type"]] for it in plan["exchanges"]],
        "Queues": [[it["name"], it["type"], _settings(it["arguments"])] for it in plan["queues"]],
        "Bindings": [
            [it["source"], json.dumps(it["routingKey"], ensure_ascii=False), f"-> {it['destination']}"]
            for it in plan["bindings"]
        ],
        "Broker policies": [
            [it["name"], it["pattern"], _settings(it["definition"])] for it in plan["brokerPolicies"]
        ],
        "A broker user for the sidecars": [
            [right, pattern] for right, pattern in (plan["user"] or {}).items()
        ],
    }


def _settings(settings: dict[str, Any]) -> Cell:
    """In short. `-o yaml` has them all."""
    known = {name.removeprefix("x-"): value for name, value in settings.items()}
    phrases = {
        "message-ttl": "holds for {} ms",
        "delivery-limit": "delivery limit {}",
        "dead-letter-routing-key": "then to {}",
        "single-active-consumer": "one active consumer",
    }
    return ", ".join(phrase.format(known[name]) for name, phrase in phrases.items() if name in known), "dim"
