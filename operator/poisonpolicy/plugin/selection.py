"""From flags to an action's filter, and back."""

import re
import shlex
from datetime import UTC, datetime, timedelta
from typing import Any

from typer import BadParameter

from poisonpolicy.api.durations import parse_duration
from poisonpolicy.plugin.options import REASONS, Criteria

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


def filter_of(typed: Criteria) -> Filter | None:
    for reason in typed.reasons or ():
        if reason.lower().replace("_", "-") not in (it.replace("_", "-") for it in REASONS):
            raise BadParameter(f"{reason!r} is none of {', '.join(REASONS)}", param_hint="--reason")
    headers = [dict(zip(("name", "value"), it.split("=", 1), strict=False)) for it in typed.headers or ()]
    given = {
        "ids": typed.ids or None,
        "causes": typed.causes or None,
        "reasons": typed.reasons or None,
        "error": typed.error,
        "since": None if typed.since is None else time_of(typed.since, "--since"),
        "until": None if typed.until is None else time_of(typed.until, "--until"),
        "routingKey": typed.routing_key,
        "headers": headers or None,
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
