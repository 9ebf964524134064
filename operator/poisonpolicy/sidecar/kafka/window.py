"""The unfinished records of one partition: which may start, and what to commit. Pure: no I/O or clock.

Invariants:
- A checkpoint never passes, or calls finished, a record that is not.
- Only the first unfinished record of a lane is handed out, and only once until it is put back.
- A record is handed out only below the end of a lease, so a crash leaves it a suspect, or in doubt.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from heapq import heappop, heappush
from itertools import chain, dropwhile, islice, takewhile
from typing import Generic, Protocol, TypeVar

from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, Mark, Standing
from poisonpolicy.sidecar.kafka.doubts import MOST_ALONE, Doubts
from poisonpolicy.verdict.events import History

# Records in play, and those of them that wait out a backoff. They keep a checkpoint within its size.
MOST_OPEN = 1024
MOST_MARKED = 256

UNHEARD = (Standing.DIED, Standing.BROKE_OFF)


class Record(Protocol):
    offset: int
    size: int
    history: History


R = TypeVar("R", bound=Record)


class Window(Generic[R]):
    def __init__(self, start: Checkpoint, lane_of: Callable[[R], Hashable | None]) -> None:
        """Records of one lane run in order. Those of the lane None wait for nothing."""
        self._start = start
        self._lane_of = lane_of
        # The next offset to fetch.
        self.position = start.offset
        self.size = 0
        self.marks = dict(start.marks)
        self._reach = start.reach
        # What earlier owners left: below `_known_end`, only the awaited offsets are unfinished.
        self._known_end = start.reach
        self._awaited = deque(start.unfinished)
        self._suspect_end = start.lease_end
        self._inherited_end = max(start.reach, max(start.marks, default=-1) + 1)
        leased = len(start.unfinished) + start.lease_end - max(start.reach, start.offset)
        self._doubts = Doubts() if start.lease_end > start.offset and leased > MOST_ALONE else None
        self._lease_end = 0

        self._most_open = MOST_OPEN
        self._unread: deque[R] = deque()
        self._open: dict[int, tuple[R, Hashable | None]] = {}
        self._followers: dict[Hashable, deque[R]] = {}
        # The heads of lanes, by what they wait for. All but `_due` are heaps.
        self._fresh: list[int] = []
        self._due: deque[int] = deque()
        self._sleeping: list[tuple[int, int]] = []
        self._suspects: list[tuple[int, int]] = []
        self._repeats: list[tuple[int, int]] = []
        self._due_goes_next = False

    def __len__(self) -> int:
        return len(self._open) + len(self._unread)

    def add(self, record: R) -> None:
        offset = record.offset
        if offset < self.position:
            return
        if self.position < self._inherited_end:
            self.skip_to(offset)
            if self._awaited and self._awaited[0] == offset:
                self._awaited.popleft()
            elif offset < self._known_end:
                self.position = offset + 1
                return
        self.position = offset + 1
        self.size += record.size
        if len(self._open) < self._most_open:
            self._admit(record)
        else:
            self._unread.append(record)

    def skip_to(self, offset: int) -> None:
        """There is no further record below `offset`: compaction, retention and transactions leave gaps."""
        if offset > self.position:
            while self._awaited and self._awaited[0] < offset:
                self._awaited.popleft()
            for gone in [each for each in self.marks if self.position <= each < offset]:
                del self.marks[gone]
            self.position = offset

    def end_at(self, offset: int) -> None:
        """The partition ends here, so no earlier owner can have seen what comes next."""
        self.skip_to(offset)
        self._suspect_end = min(self._suspect_end, self.position)
        self._known_end = min(self._known_end, self.position)
        self._reach = min(self._reach, self.position)
        self._awaited.clear()

    @property
    def has_ready(self) -> bool:
        return bool(self._due or self._fresh_may_start() or (self._doubts and self._doubts.wants_commit))

    @property
    def fresh(self) -> int:
        """How many untried records wait for nothing but the app."""
        return len(self._fresh) if self._fresh_may_start() else 0

    @property
    def spare(self) -> int:
        """How many untried records would come into play before one that is fetched now."""
        return len(self._fresh) + len(self._unread)

    def take(self, leased_to: int) -> R | None:
        """Retries and fresh records take turns, so that neither starves the other."""
        fresh = self._fresh_may_start() and self._fresh[0] < leased_to
        if self._due and self._due[0] < leased_to and (self._due_goes_next or not fresh):
            self._due_goes_next = False
            return self._hand_out(self._due.popleft())
        self._due_goes_next = True
        return self._hand_out(heappop(self._fresh)) if fresh else None

    def pass_over(self, count: int) -> None:
        """Send so many fresh records to the back, untried, and let as many more into play."""
        for _ in range(count):
            if self._unread:
                self._most_open += 1
                self._admit(self._unread.popleft())
            if self._fresh:
                self._due.append(self._hand_out(heappop(self._fresh)).offset)

    @property
    def first_suspect(self) -> tuple[int, int] | None:
        """Its rank and offset. A crash that is not heard yet is lowest, and repeats come last."""
        return self._suspects[0] if self._suspects else self.first_repeat

    @property
    def first_repeat(self) -> tuple[int, int] | None:
        """Of the suspects that have had a turn, the earliest: the time of that turn, and its offset."""
        return self._repeats[0] if self._repeats else None

    def take_suspect(self, repeat: bool = False) -> R:
        """The caller commits a checkpoint before it runs this one."""
        return self._hand_out(heappop(self._repeats if repeat else self._suspects or self._repeats)[1])

    @property
    def next_due(self) -> int | None:
        return self._sleeping[0][0] if self._sleeping else None

    def wake(self, now: int) -> None:
        while self._sleeping and self._sleeping[0][0] <= now:
            self._due.append(heappop(self._sleeping)[1])

    def put_back(self, record: R, mark: Mark | None) -> None:
        """With no mark, it has nothing against it and nothing to wait for."""
        if self._doubts:
            self._doubts.forget((record.offset, *self._followers_of(record.offset)))
        if mark is None:
            self.marks.pop(record.offset, None)
            self._due.append(record.offset)
        else:
            self.marks[record.offset] = mark
            self._queue(record)

    def finish(self, record: R) -> None:
        _, lane = self._open.pop(record.offset)
        self.size -= record.size
        if self.marks:
            self.marks.pop(record.offset, None)
        if self._doubts:
            self._doubts.forget((record.offset,))
        if lane is not None:
            if followers := self._followers[lane]:
                self._queue(followers.popleft())
            else:
                del self._followers[lane]
        if self._most_open > MOST_OPEN and not self._due:
            self._most_open -= 1
        elif self._unread:
            self._admit(self._unread.popleft())

    def extend_lease(self, records: int) -> int:
        """Cover the next so many, fetched or not. Returns the offset at which half of them are used."""
        begin = max(self._reach, self._fresh[0] if self._fresh else 0)
        known = list(islice(dropwhile(begin.__gt__, self._held()), records))
        beyond = max(self.position, begin) - len(known)
        last, middle = (known[it] if it < len(known) else beyond + it for it in (records - 1, records // 2))
        self._lease_end = max(self._lease_end, last + 1)
        if self._doubts:
            self._doubts.name_more(self._followers_of)
        return middle

    def confirm_lease(self) -> None:
        """The broker holds the checkpoint that followed the latest `extend_lease`."""
        for offset in self._doubts.confirm() if self._doubts else ():
            heappush(self._fresh, offset)

    def end_lease(self) -> None:
        """Nothing runs, and nothing more will."""
        if self._doubts:
            self._doubts = Doubts()
        self._lease_end = 0

    def checkpoint(self) -> Checkpoint:
        offset = next(self._unfinished(), max(self.position, self._known_end))
        if offset >= self._suspect_end:
            self._suspect_end, self._doubts = 0, None
        named = self._doubts.named | self._doubts.naming if self._doubts else ()
        inherited = () if self._doubts else takewhile(self._suspect_end.__gt__, self._unfinished())
        return replace(
            self._start,
            offset=offset,
            reach=self._reach,
            unfinished=tuple(takewhile(self._reach.__gt__, self._unfinished())),
            marks=dict.fromkeys(named, Mark(Standing.SUSPECT)) | self.marks,
            lease_end=max(self._lease_end, self._suspect_end),
            suspects=sum(each not in self.marks for each in inherited)
            + sum(mark.standing is not Standing.WAITING for mark in self.marks.values()),
        )

    def _followers_of(self, offset: int) -> Iterator[int]:
        return (record.offset for record in self._followers.get(self._open[offset][1], ()))

    def _held(self) -> Iterator[int]:
        return chain(self._open, (record.offset for record in self._unread))

    def _unfinished(self) -> Iterator[int]:
        return chain(self._held(), self._awaited)

    def _fresh_may_start(self) -> bool:
        return bool(self._fresh) and len(self._sleeping) < MOST_MARKED

    def _hand_out(self, offset: int) -> R:
        if offset >= self._reach:
            self._reach = offset + 1
        return self._open[offset][0]

    def _admit(self, record: R) -> None:
        lane = self._lane_of(record)
        self._open[record.offset] = record, lane
        if lane in self._followers:
            self._followers[lane].append(record)
            return
        if lane is not None:
            self._followers[lane] = deque()
        self._queue(record)

    def _queue(self, record: R) -> None:
        offset = record.offset
        if mark := self.marks.get(offset):
            record.history = mark.history
            rank = -1 if mark.standing in UNHEARD else mark.not_before or 0
            suspects = self._repeats if rank > 0 else self._suspects
            heappush(self._sleeping if mark.standing is Standing.WAITING else suspects, (rank, offset))
        elif offset >= self._suspect_end:
            heappush(self._fresh, offset)
        elif self._doubts is None:
            heappush(self._suspects, (0, offset))
        elif not self._doubts.hold(offset):
            heappush(self._fresh, offset)
