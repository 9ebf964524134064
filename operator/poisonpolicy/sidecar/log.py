"""One JSON line an event. Nothing that a publisher or the app wrote as content belongs in one."""

import json
import time
from datetime import UTC, datetime


def log(event: str, **fields: object) -> None:
    moment = datetime.now(UTC).isoformat(timespec="milliseconds")
    print(json.dumps({"time": moment, "event": event, **fields}), flush=True)


def now_ms() -> int:
    """Wall-clock time, since some of it is stored on messages and read by other pods."""
    return time.time_ns() // 1_000_000
