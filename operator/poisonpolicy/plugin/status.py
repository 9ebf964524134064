"""`status`: a table of policies, or a picture of one."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from rich.live import Live
from rich.text import Text

from poisonpolicy.plugin.cluster import ACTIONS, API_VERSION, POLICIES, Cluster, Object, UnreachableError
from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.options import Format, Target
from poisonpolicy.plugin.terminal import Cell, age, columns, counted, err, line, out, show, show_data

_WATCH_SECONDS = 2
_COUNTS = {"DEAD": "deadLetters", "RETRYING": "retrying", "SUSPECTS": "suspects", "BACKLOG": "backlog"}

_Row = tuple[Cell, Cell, Cell]


def run(target: Target, name: str | None, everywhere: bool, watch: bool, output: Format | None) -> None:
    cluster = Cluster(target)

    def read() -> Object:
        items = [cluster.get(POLICIES, name)] if name else cluster.list(POLICIES, everywhere=everywhere)
        for item in items:
            item["metadata"].pop("managedFields", None)
        if name:
            return items[0] | ({} if output else {"actions": _unfinished_actions(cluster, name)})
        return {"apiVersion": API_VERSION, "kind": "PoisonPolicyList", "items": items}

    def draw(state: Object) -> list[Text]:
        return [*_picture(cluster, state)] if name else _table(state["items"], everywhere)

    states = _changes(read) if watch else iter([read()])
    if watch and out.is_terminal and not output:
        with Live(console=out, auto_refresh=False) as live:
            for state in states:
                live.update(Text("\n").join(draw(state)), refresh=True)
    for index, state in enumerate(states):
        if index and output is not Format.JSON:
            print("---" if output else "")
        if output:
            show_data(state, output)
        elif name or state["items"]:
            show(draw(state))
        else:
            err.print(
                line("No policies found" + ("." if everywhere else f" in namespace {cluster.namespace}."))
            )


def _changes(read: Callable[[], Object]) -> Iterator[Object]:
    gc.enable()
    state = read()
    yield state
    while True:
        time.sleep(_WATCH_SECONDS)
        try:
            latest = read()
        except UnreachableError as error:
            err.print(line((f"{error}. Trying again.", "yellow")))
            continue
        if latest != state:
            yield (state := latest)


def _unfinished_actions(cluster: Cluster, policy: str) -> list[Object]:
    # The picture is worth having without them, for a role that may read only policies.
    with suppress(PluginError):
        return [
            it
            for it in cluster.list(ACTIONS)
            if it["spec"]["policy"] == policy and it["status"]["phase"] in ("Pending", "Running")
        ]
    return []


def _conditions(policy: Object) -> dict[str, Object]:
    return {it["type"]: it for it in policy["status"].get("conditions", [])}


def _problems(policy: Object) -> Iterator[tuple[str, str]]:
    """Each as a reason and its explanation, the worst first."""
    if policy["status"]["observedGeneration"] != policy["metadata"]["generation"]:
        yield "NotReconciled", "The operator has not acted on this version of the policy. Is it running?"
    for kind in ("Ready", "Consuming", "TopicMatches"):
        if (condition := _conditions(policy).get(kind)) and condition["status"] == "False":
            yield condition["reason"], condition["message"]


def _count(policy: Object, field: str, suffix: str = "") -> Cell:
    number = policy["status"].get(field)
    if number is None:
        return f"?{suffix}", "dim"
    alarm = {"deadLetters": "bold red", "retrying": "yellow", "suspects": "yellow"}.get(field, "")
    return f"{number:,}{suffix}" if suffix else str(number), alarm if number else ""


def _table(policies: list[Object], everywhere: bool) -> list[Text]:
    rows: list[list[Cell]] = [["NAMESPACE", "NAME", "READY", *_COUNTS, "CONSUMERS", "AGE", "PROBLEM"]]
    for policy in policies:
        metadata, ready = policy["metadata"], _conditions(policy).get("Ready", {}).get("status", "Unknown")
        rows.append(
            [
                metadata["namespace"],
                metadata["name"],
                (ready, "green" if ready == "True" else "red"),
                *(_count(policy, field) for field in (*_COUNTS.values(), "consumers")),
                age(metadata["creationTimestamp"]),
                (",".join(reason for reason, _ in _problems(policy)), "red"),
            ]
        )
    return columns([row if everywhere else row[1:] for row in rows])


def _picture(cluster: Cluster, policy: Object) -> Iterator[Text]:
    name, spec, status = policy["metadata"]["name"], policy["spec"], policy["status"]
    ready = _conditions(policy).get("Ready", {}).get("status") == "True"
    yield line(
        (name, "bold"),
        f" in {cluster.namespace}, on broker {spec['broker']['name']}: ",
        ("ready", "green") if ready else ("not ready", "bold red"),
    )
    yield line()
    yield from columns([*_topology(policy)], indent="  ")
    notes = [line((f"{reason}: ", "bold red"), message) for reason, message in _problems(policy)]
    for action in policy["actions"]:
        progress = action["status"]
        doing = progress.get("message") or f"{progress.get('processed', 0):,} so far."
        title = f"{action['spec']['action']} {action['metadata']['name']} is {progress['phase'].lower()}: "
        notes.append(line((title, "bold"), doing))
    if dead := status.get("deadLetters"):
        headline = f"{counted(dead, 'dead letter')}: "
        notes.append(line((headline, "bold red"), (cluster.command("why", name), "cyan")))
    yield line()
    yield from notes or [line(("Nothing is wrong.", "green"))]


def _topology(policy: Object) -> Iterator[_Row]:
    spec, consumer = policy["spec"], policy["spec"].get("consumer")
    on_kafka = "topic" in spec
    name = spec.get("topic" if on_kafka else "queue", {}).get("name", policy["metadata"]["name"])
    yield from _topic(policy, name) if on_kafka else _queue(policy, name)

    attempts = counted(spec["maxRetries"] + 1, "attempt")
    consumers = _count(policy, "consumers", " connected")
    if consumer:
        pace = _pace(consumer, on_kafka)
        yield "├─▶ sidecars", consumers, (f"POST :{consumer['port']}{consumer['path']}, {pace}", "dim")
        waits = f"after {', '.join(consumer['backoff'])}" if consumer["backoff"] else "at once"
        yield "│   ├─↻ retries", _count(policy, "retrying", " waiting"), (waits, "dim")
        yield (
            "│   └─↻ suspects",
            _count(policy, "suspects", " waiting"),
            ("each runs alone, after a crash", "dim"),
        )
        when = f"after {attempts}, {counted(consumer['maxCrashes'], 'crash', 'crashes')} or a rejection"
    else:
        yield "├─▶ the app's client", consumers, ("the broker counts deliveries", "dim")
        when = f"after {attempts} or a rejection"
    dead_letter, status = spec["deadLetter"], policy["status"]
    # A topic's default name can have a hash in it, which only the operator works out.
    expected = (
        dead_letter.get("topic", "dead letters") if on_kafka else dead_letter.get("queue", f"{name}.dlq")
    )
    dead_letters = status.get("deadLetterQueue", expected)
    yield (f"└─▶ {dead_letters}", "bold"), _count(policy, "deadLetters", " dead"), (when, "dim")
    if "exchange" in dead_letter:
        copies = f"gets a copy of each, key {dead_letter.get('routingKey', name)}"
        yield f"    └─▶ {dead_letter['exchange']}", "", (copies, "dim")
    if "replayTopic" in status:
        yield f"    └─▶ {status['replayTopic']}", "", ("replays, for this group alone", "dim")


def _queue(policy: Object, name: str) -> Iterator[_Row]:
    queue = policy["spec"].get("queue", {"bindings": [], "type": "quorum"})
    for binding in queue["bindings"]:
        key = f", key {binding['routingKey']}" if "routingKey" in binding else ""
        yield binding["exchange"], "", (f"{binding['exchangeType']} exchange{key}", "dim")
    if queue["bindings"]:
        yield "▼", "", ""
    yield (name, "bold"), _count(policy, "backlog", " in backlog"), (f"{queue['type']} queue", "dim")


def _topic(policy: Object, name: str) -> Iterator[_Row]:
    group = policy["spec"]["topic"].get("group", policy["metadata"]["name"])
    yield (name, "bold"), _count(policy, "backlog", " in backlog"), (f"topic, read by group {group}", "dim")


def _pace(consumer: Object, on_kafka: bool) -> str:
    ordering = consumer.get("ordering", "Strict" if on_kafka else "None")
    if ordering == "Strict" and not on_kafka:
        return "in order"
    order = {"Strict": ", each partition in order", "Key": ", each key in order"}.get(ordering, "")
    return f"{consumer['concurrency']} at a time{order}"
