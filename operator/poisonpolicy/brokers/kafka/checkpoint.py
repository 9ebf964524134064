"""The metadata of a commit: all that a sidecar knows of a partition, for the next owner and the operator.

It is a stored format, described in docs/kafka-delivery.md. A reader ignores keys that it does not know, a new
key needs a default, and `VERSION` rises only when an older sidecar must keep its hands off the partition.
"""

import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import Any

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.verdict.breaker import Memory
from poisonpolicy.verdict.events import History

VERSION = 1
# The broker's default `offset.metadata.max.bytes` is 4096, and the client appends a NUL.
MOST_CHARACTERS = 4095
# A sidecar commits a pause again this often. One that is three times as old has lost its sidecar.
PAUSE_REFRESH_MS = 20_000

_ENVELOPE = re.compile(r"poisonpolicy/(\d{1,9}):(.*)", re.DOTALL)
_CAUSES = {cause.value: cause for cause in PauseCause}


class NewerCheckpointError(Exception):
    """A later release wrote it, in a way that this one cannot read."""


class Standing(IntEnum):
    WAITING = 0
    SUSPECT = 1
    # Committed before a solo run and withdrawn after it.
    ALONE = 2
    # A later owner found it ALONE, and has not ruled yet. Its pod died, or may only have lost the broker.
    DIED = 3
    BROKE_OFF = 4


@dataclass(frozen=True, slots=True)
class Mark:
    """What there is to say of an unfinished record. Times are Unix milliseconds."""

    standing: Standing = Standing.WAITING
    history: History = field(default_factory=History)
    not_before: int | None = None
    first_failed_at: int | None = None
    singled_out: bool = False


@dataclass(frozen=True, slots=True)
class Checkpoint:
    # The committed offset. No unfinished record lies below it.
    offset: int
    # Below `reach`, every record is finished but those in `unfinished`, which ascends.
    reach: int = 0
    unfinished: tuple[int, ...] = ()
    marks: Mapping[int, Mark] = field(default_factory=dict)
    # The app may have been given any unfinished record below this, so the next owner suspects them all.
    lease_end: int = 0
    suspects: int = 0
    pause: PauseCause | None = None
    rewind_serial: int = 0
    # How many partitions the topic had when the group began. `startFrom` holds for those alone.
    first_partitions: int = 0
    breaker: Memory = field(default_factory=Memory)
    # The writer: a hash of its pod's name, and when its process started.
    pod: int = 0
    process: int = 0
    written_at: int = 0

    @property
    def retrying(self) -> int:
        return sum(mark.standing is Standing.WAITING for mark in self.marks.values())

    @property
    def finished(self) -> int:
        """How much of the lag past the committed offset is no backlog."""
        return max(self.reach - self.offset - len(self.unfinished), 0)

    def current_pause(self, now_ms: int) -> PauseCause | None:
        return self.pause if now_ms - self.written_at < 3 * PAUSE_REFRESH_MS else None

    def back_to(self, offset: int) -> "Checkpoint":
        """Forget what became of the records from `offset` on, so that they are all delivered."""
        return replace(
            self,
            offset=min(self.offset, offset),
            reach=min(self.reach, offset),
            unfinished=tuple(each for each in self.unfinished if each < offset),
            marks={each: mark for each, mark in self.marks.items() if each < offset},
        )

    def rewound(self, offset: int, serial: int) -> "Checkpoint":
        """`offset` is the first at the rewind's time, or the partition's end."""
        return replace(self.back_to(offset), lease_end=min(self.lease_end, offset), rewind_serial=serial)

    def taken_over(self, pod: int, process: int, now_ms: int) -> "Checkpoint":
        """As it stands for a new writer, given that the last one has stopped."""
        if self.pod != pod:
            broke_off = Standing.BROKE_OFF
        else:
            # A process that finds its own solo run lost the broker, and nothing worse.
            broke_off = Standing.SUSPECT if self.process == process else Standing.DIED

        def standing(offset: int, mark: Mark) -> Standing:
            if mark.standing is Standing.WAITING and offset < self.lease_end:
                return Standing.WAITING if (mark.not_before or 0) > now_ms else Standing.SUSPECT
            return broke_off if mark.standing is Standing.ALONE else mark.standing

        marks = {each: replace(mark, standing=standing(each, mark)) for each, mark in self.marks.items()}
        return replace(self, marks=marks, pod=pod, process=process, written_at=now_ms)


def encode(checkpoint: Checkpoint, most_characters: int = MOST_CHARACTERS) -> str:
    """What does not fit is forgotten from the far end. That repeats records, and never skips one."""
    text = _encode(checkpoint)
    if len(text) <= most_characters:
        return text
    listed = sorted({*checkpoint.unfinished, *checkpoint.marks})
    # Without its mark, a record that kills the pod would never be charged.
    alone = [(each, mark) for each, mark in checkpoint.marks.items() if mark.standing is Standing.ALONE][-1:]
    while listed and len(text) > most_characters:
        kept = len(listed) * 3 // 4
        shorter = checkpoint.back_to(listed[kept])
        text = _encode(replace(shorter, marks={**shorter.marks, **dict(alone)}))
        del listed[kept:]
    return text


def decode(offset: int, metadata: str | None) -> Checkpoint:
    """Metadata that is missing, foreign, damaged or made for another offset says nothing but the offset."""
    envelope = _ENVELOPE.fullmatch(metadata or "")
    if envelope is None:
        return Checkpoint(offset)
    if int(envelope[1]) > VERSION:
        raise NewerCheckpointError(
            f"the commit metadata has version {envelope[1]} and this release reads version {VERSION}"
        )
    try:
        checkpoint = _decode(json.loads(zlib.decompress(b64decode(envelope[2]))))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError, zlib.error):
        return Checkpoint(offset)
    # The operator exports these two for all tenants at once, and any member of the group can write them.
    is_sane = all(0 <= number < 2**63 for number in (checkpoint.reach, checkpoint.suspects))
    return checkpoint if is_sane and checkpoint.offset == offset else Checkpoint(offset)


def _encode(checkpoint: Checkpoint) -> str:
    base, now = checkpoint.offset, checkpoint.written_at

    def since(moment: int | None) -> int | None:
        return None if moment is None else moment - now

    marked = sorted(checkpoint.marks)
    marks = [checkpoint.marks[offset] for offset in marked]
    # Offsets are steps, times are relative and marks are columns: all three compress better.
    stored = {
        "offset": base,
        "at": now,
        "reach": checkpoint.reach,
        "unfinished": [after - before for before, after in pairwise((base, *checkpoint.unfinished))],
        "marked": [after - before for before, after in pairwise((base, *marked))],
        "standing": [mark.standing for mark in marks],
        "attempts": [mark.history.attempts for mark in marks],
        "crashes": [mark.history.crashes for mark in marks],
        "doubted": [mark.history.doubted for mark in marks],
        "busy": [since(mark.history.busy_since) for mark in marks],
        "due": [since(mark.not_before) for mark in marks],
        "failed": [since(mark.first_failed_at) for mark in marks],
        "singled": [mark.singled_out for mark in marks],
        "lease": checkpoint.lease_end,
        "suspects": checkpoint.suspects,
        "pause": checkpoint.pause,
        "rewind": checkpoint.rewind_serial,
        "partitions": checkpoint.first_partitions,
        "streak": checkpoint.breaker.streak,
        "wary": checkpoint.breaker.wary,
        "opened": checkpoint.breaker.opened_at,
        "pod": checkpoint.pod,
        "process": checkpoint.process,
    }
    text = json.dumps({key: value for key, value in stored.items() if value}, separators=(",", ":"))
    return f"poisonpolicy/{VERSION}:{b64encode(zlib.compress(text.encode())).decode()}"


def _decode(stored: Mapping[str, Any]) -> Checkpoint:
    def number(key: str) -> int:
        return int(stored.get(key, 0))

    def offsets(key: str) -> tuple[int, ...]:
        return tuple(accumulate(column(key, int), initial=number("offset")))[1:]

    def moments(key: str) -> list[int | None]:
        return [None if each is None else number("at") + int(each) for each in stored.get(key, ())]

    def column(key: str, kind: Callable[[Any], Any]) -> list[Any]:
        return [kind(each) for each in stored.get(key, ())]

    histories = map(
        History, column("attempts", int), column("crashes", int), moments("busy"), column("doubted", bool)
    )
    marks = map(
        Mark,
        column("standing", Standing),
        histories,
        moments("due"),
        moments("failed"),
        column("singled", bool),
    )
    return Checkpoint(
        offset=number("offset"),
        reach=number("reach"),
        unfinished=offsets("unfinished"),
        marks=dict(zip(offsets("marked"), marks, strict=True)),
        lease_end=number("lease"),
        suspects=number("suspects"),
        pause=_CAUSES.get(stored.get("pause", "")),
        rewind_serial=number("rewind"),
        first_partitions=number("partitions"),
        breaker=Memory(number("streak"), bool(stored.get("wary")), number("opened") or None),
        pod=number("pod"),
        process=number("process"),
        written_at=number("at"),
    )
