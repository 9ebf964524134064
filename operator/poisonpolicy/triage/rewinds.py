"""What the stored actions ask of the sidecars."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from poisonpolicy.api.action import Phase
from poisonpolicy.api.settings import Rewind
from poisonpolicy.triage.record import milliseconds

_Object = Mapping[str, Any]


def requested(actions: Iterable[tuple[_Object, _Object]]) -> dict[str, Rewind]:
    """From the spec and status of each action, to the rewinds under way, by their policy's uid."""
    return {
        cursor["policyUid"]: Rewind(cursor["rewindSerial"], milliseconds(datetime.fromisoformat(spec["to"])))
        for spec, status in actions
        if status.get("phase") == Phase.RUNNING and "rewindSerial" in (cursor := status.get("cursor", {}))
    }
