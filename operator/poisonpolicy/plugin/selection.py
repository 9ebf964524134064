"""From flags to an action's filter, and back."""

import re
import shlex
from datetime import UTC, datetime, timedelta
from typing import Any

from typer import BadParameter

from poisonpolicy.api.durations import parse_duration

Filter = dict[str, Any]

_FLAGS = {
    "ids": "--id",
    "causes": "--cause",
    "reasons": "--reason",
    "error": "--error",
    "since": "--since",
    "until": "--until",
    "routingKey": "--routing-key",
    "headers": "--header",
}
# The sidecar's, the broker's, and that of a message which says nothing of its death.
_REASONS = ("rejected", "retries-exhausted", "crashed", "delivery-limit", "expired", "maxlen", "unknown")


def filter_of(
    ids: list[str] | None,
    causes: list[str] | None,
    reasons: list[str] | None,
    error: str | None,
    since: str | None,
    until: str | None,
    routing_key: str | None,
    headers: list[str] | None,
) -> Filter | None:
    for reason in reasons or ():
        if reason.lower().replace("_", "-") not in _REASONS:
            raise BadParameter(f"{reason!r} is none of {', '.join(_REASONS)}", param_hint="--reason")
    given = {
        "ids": ids or None,
        "causes": causes or None,
        "reasons": reasons or None,
        "error": error,
        "since": None if since is None else time_of(since, "--since"),
        "until": None if until is None else time_of(until, "--until"),
        "routingKey": routing_key,
        "headers": [dict(zip(("name", "value"), it.split("=", 1), strict=False)) for it in headers or ()]
        or None,
    }
    return {name: value for name, value in given.items() if value is not None} or None


def flags_of(wanted: Filter) -> str:
    words = []
    for name, value in wanted.items():
        for each in value if isinstance(value, list) else [value]:
            words += [_FLAGS[name], "=".join(each.values()) if name == "headers" else each]
    return shlex.join(words)


def seconds_of(text: str, flag: str) -> float:
    try:
        return parse_duration(text) / 1000
    except ValueError as error:
        raise BadParameter(str(error), param_hint=flag) from None


def time_of(text: str, flag: str) -> str:
    try:
        if days := re.fullmatch("([0-9]{1,4})d", text):
            moment = datetime.now(UTC) - timedelta(days=int(days[1]))
        elif text.endswith(("s", "m", "h")):
            moment = datetime.now(UTC) - timedelta(seconds=seconds_of(text, flag))
        elif (moment := datetime.fromisoformat(text)).tzinfo is None:
            raise BadParameter(
                f"{text!r} has no time zone. Write it as {moment.isoformat()}Z", param_hint=flag
            )
        return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    except (ValueError, OverflowError):
        raise BadParameter(
            f"{text!r} is neither an age such as 90m or 2d, nor a time such as 2026-05-04T03:00Z",
            param_hint=flag,
        ) from None
