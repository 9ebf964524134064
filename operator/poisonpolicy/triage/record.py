"""A dead letter as triage sees it, whichever broker holds it."""

from datetime import UTC, datetime
from typing import Any, Protocol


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


def format_time(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
