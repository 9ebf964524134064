"""A dead letter as triage sees it, whichever broker holds it."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

# The reason of a message that says nothing of its death.
UNKNOWN = "unknown"
SHOWN_HEADER_BYTES = 32 * 1024
EPOCH, MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)


class Record(Protocol):
    reason: str

    @property
    def id(self) -> str: ...

    @property
    def error(self) -> str: ...

    @property
    def dead_at(self) -> datetime | None: ...

    @property
    def routing_key(self) -> str: ...

    @property
    def body(self) -> bytes: ...

    def header_values(self, name: str) -> list[str | None]:
        """One for each header of that name. None stands for a value that has no text form."""

    def details(self) -> dict[str, Any]:
        """What else a peek shows, as JSON."""


def readable(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def read_time(text: str) -> datetime | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        if moment.tzinfo and 1 < moment.year < 9999:
            return moment
    return None


def moment_at(milliseconds: int) -> datetime | None:
    """None for a Kafka timestamp that is absent, or that no calendar has."""
    with suppress(OverflowError):
        return EPOCH + milliseconds * MILLISECOND if milliseconds >= 0 else None
    return None


def milliseconds(moment: datetime) -> int:
    """Never negative: to Kafka, negative times name the ends of a partition."""
    return max((moment - EPOCH) // MILLISECOND, 0)


def format_time(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
