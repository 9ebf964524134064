"""Replays and drops. Kafka deletes only from a partition's start, so what stays there is copied to its end.

A survey first narrows each partition to a stretch, after which a record's fate follows from its offset and
the filter. Then, batch by batch: copy, wait for the acknowledgements, save the cursor, delete. A kill can
leave the copies of one batch behind. The next leg finds them past the ends that the cursor has kept.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from poisonpolicy.api.action import Stretch, TopicCursor, Verb
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.kafka.triage.cluster import Cluster, Locate, connect
from poisonpolicy.brokers.kafka.triage.dead_letters import DeadLetter
from poisonpolicy.brokers.kafka.triage.forwarding import Forwarder
from poisonpolicy.brokers.kafka.triage.reading import Reader
from poisonpolicy.brokers.pacing import Pace, Turns
from poisonpolicy.topology.kafka.objects import Topic
from poisonpolicy.triage.desk import BlockedError, Order
from poisonpolicy.triage.filters import selector_of
from poisonpolicy.triage.survey import Survey

# Each batch costs one write of the action's status.
BATCH = 2500
_BATCH_BYTES, _BATCH_SECONDS = 8 * 2**20, 2
# Then actions on other policies get a turn.
_LEG_SECONDS = 120
_WIND_DOWN_SECONDS = 5

# Each record, and whether it is taken.
_Batch = list[tuple[DeadLetter, bool]]


@dataclass(slots=True)
class _Tally:
    """What has been done since the cursor was saved."""

    next: dict[int, int] = field(default_factory=dict)
    # By partition, the offset of a record that can be neither taken nor moved.
    halts: dict[int, int] = field(default_factory=dict)
    barrier: str | None = None
    taken: int = 0
    rotated: int = 0
    stuck: int = 0


class Move:
    """`counted` is told the true number of dead letters, or None when the broker's own will do."""

    def __init__(self, locate: Locate, order: Order, counted: Callable[[int | None], None]) -> None:
        self.finished = False
        self._locate = locate
        self._endpoint, self._policy = locate()
        self._order = order
        self._counted = counted
        self._selects = selector_of(order.spec)
        rate = order.spec.rate_per_second
        self._pace = Pace(rate) if rate else None
        self._takes_a_batch = (rate or BATCH) * _BATCH_SECONDS
        self._in_doubt = order.resumed
        # Whether some records may be in the dead-letter topic twice.
        self._doubled = False
        # Of a batch that was cancelled with all its copies acknowledged.
        self._unsaved = _Tally()

    @property
    def leftover(self) -> str | None:
        cursor, said = self._cursor, []
        if cursor.stuck:
            said.append(
                f"{cursor.stuck:,} more stay: they are too large for topic {self._policy.replay_topic}. "
                "Raise its max.message.bytes."
            )
        if cursor.barrier:
            said.append(
                f"More stay, from the record at {cursor.barrier} on, which cannot be copied whole: "
                "a header's name is not UTF-8, or it is larger than max.message.bytes. "
                "Replay or drop it first."
            )
        return " ".join(said) or None

    async def leg(self) -> None:
        try:
            self._endpoint, self._policy = self._locate()
            async with connect(self._endpoint) as cluster:
                if not self._cursor.surveyed:
                    await self._survey(cluster)
                self.finished = await self._work(cluster)
        except NotReadyError:
            self._in_doubt = True
            if not self._doubled:
                self._counted(None)
            raise

    async def tidy(self) -> None:
        """Deleting what has been copied spares its duplicates."""
        if not self.finished and self._cursor.surveyed:
            self._advance(self._unsaved)
            with suppress(NotReadyError, BlockedError):
                async with connect(self._endpoint) as cluster:
                    await self._delete(cluster)

    @property
    def _cursor(self) -> TopicCursor:
        cursor = self._order.progress.cursor.kafka
        assert cursor
        return cursor

    async def _survey(self, cluster: Cluster) -> None:
        spec, stretches = self._order.spec, self._cursor.stretches
        if spec.filter or spec.dead_by or spec.limit:
            survey = Survey(stretches, spec.limit)
            async for dead in await self._reader(cluster):
                if not survey.see(dead.partition, dead.letter.offset, self._selects(dead)):
                    break
            stretches = survey.stretches()
        self._advance(_Tally(), stretches=stretches, surveyed=True)
        await self._order.save()

    async def _work(self, cluster: Cluster) -> bool:
        """Return whether the action is finished."""
        began, left = time.monotonic(), await self._delete(cluster)
        if not any(it.next < it.end for it in self._cursor.stretches):
            return True
        keeping = await Forwarder.to(cluster, await self._topic(cluster))
        replaying = None
        if self._order.spec.action is Verb.REPLAY:
            replaying = await Forwarder.to(cluster, await cluster.topic(self._policy.replay_topic))
        reader = await self._reader(cluster)
        while True:
            batch, is_last = await self._gather(reader)
            if self._in_doubt:
                left -= await self._recall(batch, keeping, replaying)
            self._counted(left)
            tally = await self._carry_out(batch, keeping, replaying)
            if is_last:
                tally.next = {it.partition: it.end for it in self._cursor.stretches}
            self._advance(
                tally,
                dead_letter_ends=await cluster.ends(keeping.topic),
                replay_ends=await cluster.ends(replaying.topic) if replaying else [],
            )
            await self._order.save()
            self._counted(left := await self._delete(cluster))
            self._in_doubt = self._doubled = False
            if is_last or tally.halts or time.monotonic() - began > _LEG_SECONDS:
                return is_last

    async def _gather(self, reader: Reader) -> tuple[_Batch, bool]:
        """The same batch for the same cursor. Also return whether it is the last."""
        batch: _Batch = []
        size, takes, cuts = 0, 0, {it.partition: it.cut for it in self._cursor.stretches}
        async for dead in reader:
            taken = dead.letter.offset < cuts[dead.partition] and self._selects(dead)
            batch.append((dead, taken))
            size, takes = size + dead.letter.size, takes + taken
            if len(batch) == BATCH or size >= _BATCH_BYTES or takes == self._takes_a_batch:
                return batch, False
        return batch, True

    async def _recall(self, batch: _Batch, keeping: Forwarder, replaying: Forwarder | None) -> int:
        """Return how many of the batch are in the dead-letter topic twice."""
        if replaying:
            replays = (copy for dead, taken in batch if taken for copy in dead.letter.replay_copies())
            await replaying.recall(self._cursor.replay_ends, replays)
        # One that is taken may have had to stay.
        kept = (copy for dead, taken in batch if replaying or not taken for copy in dead.kept_copies())
        twice = await keeping.recall(self._cursor.dead_letter_ends, kept)
        self._doubled = twice > 0
        return twice

    async def _carry_out(self, batch: _Batch, keeping: Forwarder, replaying: Forwarder | None) -> _Tally:
        tally, turns = _Tally(), Turns()
        forwarders = [keeping, replaying] if replaying else [keeping]
        self._unsaved = _Tally()
        try:
            for dead, taken in batch:
                if dead.partition not in tally.halts:
                    if taken and self._pace:
                        await self._pace.wait()
                    await self._deal_with(dead, taken, keeping, replaying, tally)
                await turns.give_way()
            for forwarder in forwarders:
                await forwarder.settle()
                forwarder.forget()
        except asyncio.CancelledError:
            with suppress(NotReadyError, TimeoutError):
                async with asyncio.timeout(_WIND_DOWN_SECONDS):
                    for forwarder in forwarders:
                        await forwarder.settle()
                self._unsaved = tally
            raise
        self._unsaved = tally
        return tally

    async def _deal_with(
        self, dead: DeadLetter, taken: bool, keeping: Forwarder, replaying: Forwarder | None, tally: _Tally
    ) -> None:
        letter = dead.letter
        # Records of one partition of the source stay together, and so in their order.
        if taken and (
            not replaying
            or await replaying.send(letter.replay_copies(), letter.size, letter.origin.partition)
        ):
            tally.taken += 1
        elif await keeping.send(dead.kept_copies(), letter.size, dead.partition, dead.unmarked_time_ms):
            self._doubled = True
            tally.rotated += 1
            tally.stuck += taken
        else:
            tally.halts[dead.partition] = letter.offset
            if any(
                it.partition == dead.partition and letter.offset < it.cut for it in self._cursor.stretches
            ):
                tally.barrier = f"offset {letter.offset} of partition {dead.partition}"
            return
        tally.next[dead.partition] = letter.offset + 1

    def _advance(self, tally: _Tally, **changes: Any) -> None:
        progress, cursor = self._order.progress, self._cursor.model_copy(update=changes)
        stretches = [_after(it, tally) for it in cursor.stretches]
        stuck, barrier = cursor.stuck + tally.stuck, cursor.barrier or tally.barrier
        progress.cursor = progress.cursor.model_copy(
            update={
                "kafka": cursor.model_copy(
                    update={"stretches": stretches, "stuck": stuck, "barrier": barrier}
                ),
                "taken": progress.cursor.taken + tally.taken,
                "rotated": progress.cursor.rotated + tally.rotated,
                "rotating": any(it.cut < it.end for it in stretches) or progress.cursor.rotated > 0,
            }
        )
        progress.unread = sum(it.end - it.next for it in stretches)
        progress.processed = progress.cursor.taken
        self._unsaved = _Tally()

    async def _delete(self, cluster: Cluster) -> int:
        """Delete what the cursor has passed, and return how many records are left."""
        topic = await self._topic(cluster)
        if passed := {it.partition: it.next for it in self._cursor.stretches}:
            await cluster.delete_before(topic, passed)
        return sum(map(len, await cluster.spans(topic)))

    async def _reader(self, cluster: Cluster) -> Reader:
        topic = await self._topic(cluster)
        spans = await cluster.spans(topic)
        # Someone else may have deleted records.
        left = {
            it.partition: range(max(it.next, spans[it.partition].start), it.end)
            for it in self._cursor.stretches
        }
        return await Reader.of(cluster, topic, left)

    async def _topic(self, cluster: Cluster) -> Topic:
        topic = await cluster.topic(self._policy.dead_letter_queue)
        if topic.id != self._cursor.topic_id:
            raise BlockedError(f"Topic {topic.name} was deleted and made anew while the action ran.")
        return topic


def _after(stretch: Stretch, tally: _Tally) -> Stretch:
    if (halt := tally.halts.get(stretch.partition)) is not None:
        return stretch.model_copy(update={"next": halt, "cut": halt, "end": halt})
    return stretch.model_copy(update={"next": tally.next.get(stretch.partition, stretch.next)})
