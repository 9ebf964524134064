"""The headers that our copies carry on every broker. They are a stored format: see docs/messages.md."""

from datetime import UTC, datetime

PREFIX = "x-poison-"
ID = PREFIX + "id"
ATTEMPTS = PREFIX + "attempts"
CRASHES = PREFIX + "crashes"
REASON = PREFIX + "reason"
ERROR = PREFIX + "error"
FIRST_FAILED_AT = PREFIX + "first-failed-at"
DEAD_AT = PREFIX + "dead-at"
REPLAYS = PREFIX + "replays"


def time_mark(milliseconds: int) -> bytes:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z").encode()
