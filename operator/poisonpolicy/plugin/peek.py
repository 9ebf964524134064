"""`peek`: dead letters in full."""

import json
from collections.abc import Iterator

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
    return f"{shown:,} of {dead}. They are still in the queue.{more}"


def _described(message: Object, full: bool) -> Iterator[Text]:
    yield line((message["id"], "bold"), "  ", (message["reason"], "bold red"))
    charges = [
        counted(message[field], noun, field)
        for field, noun in (("attempts", "attempt"), ("crashes", "crash"), ("replays", "replay"))
        if message[field]
    ]
    properties = {name: value for name, value in message["properties"].items() if name != "messageId"}
    headers = {
        name: it for name, it in message["headers"].items() if full or not name.startswith(_BROKER_HEADERS)
    }
    omitted = [f"and {message['headersOmitted']:,} too long to list"] if message["headersOmitted"] else []
    fields = {
        "error": [message["error"]] if message["error"] else [],
        "died": [moment(message["deadAt"]) + (f", after {', '.join(charges)}" if charges else "")],
        "sent to": [f"exchange {message['exchange'] or '(default)'}, key {message['routingKey']}"],
        "properties": [", ".join(_pairs(properties, full))] if properties else [],
        "headers": [*_pairs(headers, full), *omitted],
        "body": [counted(message["size"], "byte")],
    }
    rows = [
        (("" if index else name, "dim"), value)
        for name, values in fields.items()
        for index, value in enumerate(values)
    ]
    yield from columns(rows, indent="  ", gap=2)
    for text in bodies.rendered(message, full):
        yield Text("    ").append(text)


def _pairs(values: Object, full: bool) -> Iterator[str]:
    for name, value in values.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield f"{name}={text if full or len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + '...'}"
