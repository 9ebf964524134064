"""`why`: the dead letters, grouped by cause."""

from collections.abc import Iterator

from rich.text import Text

from poisonpolicy.plugin import actions, bodies
from poisonpolicy.plugin.cluster import Cluster, Object
from poisonpolicy.plugin.options import Format, Target
from poisonpolicy.plugin.selection import Filter, flags_of
from poisonpolicy.plugin.terminal import Cell, columns, counted, line, moment, show, show_data

_WIDTH = 200


def run(target: Target, policy: str, wanted: Filter | None, timeout: str, output: Format | None) -> None:
    cluster = Cluster(target)
    result = actions.peek(cluster, {"policy": policy, "filter": wanted, "summarize": True}, timeout)
    for group in result["groups"]:
        # The cause alone would also select messages that the user's own filter left out of the count.
        group["filter"] = (wanted or {}) | group["filter"]
        group["example"] = bodies.with_readable_body(group["example"])
    if output:
        show_data(result, output)
    else:
        show(_report(cluster, result))


def _report(cluster: Cluster, result: Object) -> Iterator[Text]:
    policy, groups, matched = result["policy"], result["groups"], result["matched"]
    dead = counted(result["total"], "dead letter")
    if not groups:
        yield line(f"{policy} has {dead}" + (", and none matches." if result["total"] else "."))
    else:
        share = "" if matched == result["total"] else f", of which {matched:,} are shown"
        yield line((f"{policy} has {dead}{share}, with {counted(len(groups), 'cause')}.", "bold"))
    if result["capped"]:
        yield line((actions.cap_notice(result), "yellow"))

    width = len(f"{groups[0]['count']:,}") if groups else 0
    for group in groups:
        example, reason = group["example"], group["reason"]
        yield line()
        yield line(
            (f"{group['count']:>{width},}", "bold red"),
            f"  {group['count'] / matched:4.0%}  ",
            (reason, "bold"),
            f"  {_short(group['pattern'])}" if group["pattern"] else "",
        )
        rows: list[tuple[str, Cell]] = [
            ("first", moment(group["first"])),
            ("last", moment(group["last"])),
            ("example", example["id"] + (f", key {_short(key)}" if (key := example["routingKey"]) else "")),
            *([("", _short(example["error"]))] if example["error"] != group["pattern"] else []),
            ("", bodies.summary(example)),
            ("select", (flags_of(group["filter"]), "cyan")),
        ]
        yield from columns([((name, "dim"), value) for name, value in rows], indent=" " * (width + 8), gap=2)
    if result["others"]:
        yield line()
        yield line(f"{result['others']:,} more have rarer causes. Narrow them down with a filter.")
    if groups:
        yield line()
        selection = flags_of(groups[0]["filter"])
        steps = [("Look at some:", "peek"), ("Once it is fixed:", "replay")]
        yield from columns(
            [(why, f"{cluster.command(verb, policy)} {selection}") for why, verb in steps], gap=2
        )


def _short(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}..."
