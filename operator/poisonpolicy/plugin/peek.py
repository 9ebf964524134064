"""`peek`: dead letters in full."""

import json
from base64 import b64decode
from collections.abc import Iterable, Iterator

from rich.text import Text

from poisonpolicy.plugin import actions, bodies
from poisonpolicy.plugin.cluster import Cluster, Object
from poisonpolicy.plugin.options import Format, Target
from poisonpolicy.plugin.terminal import columns, counted, err, line, moment, show, show_data

_LONGEST_VALUE = 300
# The reason, the error and the time already say what these do.
_BROKER_HEADERS = ("x-death", "x-first-death-", "x-last-death-")


def run(target: Target, spec: Object, full: bool, timeout: str, output: Format | None) -> None:
    result = actions.peek(Cluster(target), spec, timeout)
    messages = result["messages"] = [bodies.with_readable_body(it) for it in result["messages"]]
    if output:
        show_data(result, output)
    else:
        for message in messages:
            show([*_described(message, full), line()])
        show([line(_footer(result, spec["limit"]))])
    if result["capped"]:
        err.print(line((actions.cap_notice(result), "yellow")))


def _footer(result: Object, limit: int) -> str:
    shown, dead = len(result["messages"]), counted(result["total"], "dead letter")
    if not shown:
        return f"{result['policy']} has {dead}" + (", and none matches." if result["total"] else ".")
    more = ""
    if result["examined"] < result["total"] and not result["capped"]:
        more = " --limit shows more." if shown == limit else " No more fit in one result."
    return f"{shown:,} of {dead}. They stay where they are.{more}"


def _described(message: Object, full: bool) -> Iterator[Text]:
    yield line((message["id"], "bold"), "  ", (message["reason"], "bold red"))
    charges = [
        counted(message[field], noun, field)
        for field, noun in (("attempts", "attempt"), ("crashes", "crash"), ("replays", "replay"))
        if message[field]
    ]
    properties = [(name, it) for name, it in message.get("properties", {}).items() if name != "messageId"]
    headers = [it for it in _headers(message) if full or not it[0].startswith(_BROKER_HEADERS)]
    omitted = [f"and {message['headersOmitted']:,} too long to list"] if message["headersOmitted"] else []
    fields = {
        "error": [message["error"]] if message["error"] else [],
        "died": [moment(message["deadAt"]) + (f", after {', '.join(charges)}" if charges else "")],
        "sent to": [_destination(message)],
        "properties": [", ".join(_pairs(properties, full))] if properties else [],
        "headers": [*_pairs(headers, full), *omitted],
        "body": ["none: a tombstone" if message.get("tombstone") else counted(message["size"], "byte")],
    }
    rows = [
        (("" if index else name, "dim"), value)
        for name, values in fields.items()
        for index, value in enumerate(values)
    ]
    yield from columns(rows, indent="  ", gap=2)
    for text in bodies.rendered(message, full):
        yield Text("    ").append(text)


def _destination(message: Object) -> str:
    if "topic" not in message:
        return f"exchange {message['exchange'] or '(default)'}, key {message['routingKey']}"
    key = "no key" if message["rawKey"] is None else f"key {message['routingKey'][:_LONGEST_VALUE]}"
    return f"topic {message['topic']}, partition {message['partition']}, offset {message['offset']}, {key}"


def _headers(message: Object) -> Iterable[tuple[str, object]]:
    """A Kafka record can have a name more than once."""
    if "rawHeaders" not in message:
        return dict(message["headers"]).items()
    return [
        (it["name"], it["value"] and b64decode(it["value"]).decode(errors="backslashreplace"))
        for it in message["rawHeaders"]
    ]


def _pairs(values: Iterable[tuple[str, object]], full: bool) -> Iterator[str]:
    for name, value in values:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield f"{name}={text if full or len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + '...'}"
