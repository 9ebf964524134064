"""Replays and drops, as a series of legs. Each leg reads the queue from its head, and may end at any point.

Messages that stay are held unacked, and so keep their place. Where they are too many for that, the queue is
rotated through one full turn, which leaves them in the order that they had.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from poisonpolicy.api.action import ActionSpec, Verb
from poisonpolicy.brokers.pacing import Pace, Turns
from poisonpolicy.brokers.rabbitmq.dead_letters import DeadLetter
from poisonpolicy.brokers.rabbitmq.forwarding import IN_FLIGHT, Forwarder, TooLargeError, open_replay_route
from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.brokers.rabbitmq.reading import BUFFER_BYTES, DeadLetterQueue, Reader
from poisonpolicy.triage.desk import BlockedError, Progress
from poisonpolicy.triage.filters import died_after, selector_of
from poisonpolicy.triage.ledger import FINGERPRINT_BYTES, Fate, Ledger

# Each batch costs one write of the action's status.
_BATCH, _BATCH_BYTES, _BATCH_SECONDS = 2500, BUFFER_BYTES // 2, 2
# Well within the broker's consumer timeout or, while we leave its socket unread, its send timeout of 30 s.
_LEG_SECONDS, _CONGESTED_LEG_SECONDS = 120, 20
# For each ack, the broker walks past all the messages that are held. So many cost as much as one rotation.
_HELD_PER_ROTATION = 500
_ALWAYS_HELD = 4000
_WIND_DOWN_SECONDS = 5
# A longer wait for the next leg is an interruption.
_PAUSE_SECONDS = 5

_Batch = list[tuple[Fate, bytes, DeadLetter]]


class Move:
    """`save` must have stored the progress by the time that it returns. `key` keeps fingerprints private."""

    def __init__(
        self,
        spec: ActionSpec,
        progress: Progress,
        began: datetime,
        key: bytes,
        save: Callable[[], Awaitable[None]],
        resumed: bool = False,
    ) -> None:
        self.progress = progress
        self.finished = False
        # Messages that the filter selected, and of which the broker takes no copy.
        self.stuck = 0
        self._spec = spec
        self._selects = selector_of(spec)
        self._began = began
        self._key = key
        self._save = save
        self._refusals: Counter[bytes] = Counter()
        self._pace = Pace(spec.rate_per_second) if spec.rate_per_second else None
        # The queue may have been emptied and refilled meanwhile, so the count alone no longer tells which
        # messages are old. Until then no clock is asked, since a sidecar's may be ahead of ours.
        self._interrupted = resumed
        self._paused_at = time.monotonic()

    async def leg(self, queue: DeadLetterQueue) -> None:
        """Raises LinkError if it is interrupted. The next leg carries on either way."""
        self._interrupted |= time.monotonic() - self._paused_at > _PAUSE_SECONDS
        try:
            await self._leg(queue)
        except BaseException:
            self._interrupted = True
            raise
        self._paused_at = time.monotonic()

    async def _leg(self, queue: DeadLetterQueue) -> None:
        if self._spec.action is Verb.REPLAY and queue.policy.spec.consumer is None:
            await open_replay_route(queue)
        link = await queue.dial()
        try:
            await link.enable_confirms()
            async with queue.reader() as reader:
                await self._run(queue, reader, Forwarder(queue, link))
        except TooLargeError as error:
            self._refusals[error.fingerprint] += 1
        finally:
            await link.close()

    async def _run(self, queue: DeadLetterQueue, reader: Reader, forwarder: Forwarder) -> None:
        ledger = Ledger(self.progress.cursor, self._spec.limit, reader.depth)
        self.stuck = 0
        await reader.start(self.progress.cursor.window)
        try:
            finished = await self._work(queue, reader, forwarder, ledger)
            await forwarder.until_in_flight(0)
        except BaseException:
            # Acking the copies that are under way spares their duplicates.
            with suppress(LinkError, TimeoutError):
                async with asyncio.timeout(_WIND_DOWN_SECONDS):
                    await forwarder.drain()
                    await reader.close(for_good=False)
            raise
        if await reader.close(for_good=finished):
            ledger.close()
        self._note(ledger, unsettled=0)
        self.finished = finished

    async def _work(
        self, queue: DeadLetterQueue, reader: Reader, forwarder: Forwarder, ledger: Ledger
    ) -> bool:
        """Return whether the action is finished."""
        began = None
        while ledger.wants_more:
            room = reader.prefetch - ledger.held
            if ledger.seeking and not ledger.rotating and _should_rotate(reader, ledger):
                ledger.rotating = True
                return False
            if room == 0 and ledger.rotating and ledger.unread and reader.count < reader.depth:
                raise BlockedError("Too many messages at the head of the queue can only stay in place.")
            batch, is_last = await self._gather(reader, ledger, room)
            await forwarder.until_in_flight(0)
            if batch:
                upcoming = reader.upcoming()
                ledger.upcoming = upcoming.fingerprint(self._key, FINGERPRINT_BYTES) if upcoming else None
                self._note(ledger, unsettled=sum(fate is Fate.TAKE for fate, _, _ in batch))
                await self._save()
                await self._carry_out(queue, reader, forwarder, batch)
                ledger.next_batch()
                began = began or time.monotonic()
            if is_last:
                break
            congested = self._spec.rate_per_second and reader.congested
            if began and time.monotonic() - began > (_CONGESTED_LEG_SECONDS if congested else _LEG_SECONDS):
                return not ledger.wants_more
        return True

    async def _gather(self, reader: Reader, ledger: Ledger, room: int) -> tuple[_Batch, bool]:
        """Decide on the next messages. Also return whether there is no other to be had."""
        batch: _Batch = []
        size, takes = 0, (self._spec.rate_per_second or _BATCH) * _BATCH_SECONDS
        for _ in range(min(room, _BATCH)):
            if (letter := await reader.next()) is None:
                return batch, True
            fingerprint, matches = letter.fingerprint(self._key, FINGERPRINT_BYTES), self._selects(letter)
            if self._interrupted and died_after(letter, self._began):
                matches = False
            movable = self._refusals.get(fingerprint, 0) < 2
            self.stuck += matches and not movable
            fate = ledger.decide(
                fingerprint, matches=matches, newcomer=letter.has_overtaken(self._began), movable=movable
            )
            if fate is Fate.HOLD:
                reader.hold(letter)
            else:
                batch.append((fate, fingerprint, letter))
                size += len(letter.delivery.body) + len(letter.delivery.properties)
                takes -= fate is Fate.TAKE
            if size >= _BATCH_BYTES or not takes or not ledger.wants_more:
                break
        return batch, room == 0

    async def _carry_out(
        self, queue: DeadLetterQueue, reader: Reader, forwarder: Forwarder, batch: _Batch
    ) -> None:
        turns = Turns()
        for fate, fingerprint, letter in batch:
            if fate is Fate.TAKE and self._pace:
                await self._pace.wait()
            await turns.give_way()
            if forwarder.needs_a_wait:
                await forwarder.until_in_flight(IN_FLIGHT // 2)
            if not reader.link.is_open:
                # It is back in the queue, so a copy would be a duplicate.
                raise reader.link.error
            if fate is Fate.ROTATE:
                forwarder.rotate(letter, fingerprint)
            elif self._spec.action is Verb.DROP:
                self._remove(queue, letter)
            else:
                plainly = fingerprint in self._refusals
                forwarder.replay(letter, fingerprint, partial(self._remove, queue, letter), plainly)

    def _note(self, ledger: Ledger, unsettled: int) -> None:
        progress = self.progress
        progress.cursor = ledger.cursor()
        progress.unread = ledger.unread
        progress.processed = ledger.taken - unsettled

    def _remove(self, queue: DeadLetterQueue, letter: DeadLetter) -> None:
        letter.delivery.ack()
        queue.floor -= 1
        self.progress.processed += 1


def _should_rotate(reader: Reader, ledger: Ledger) -> bool:
    room = reader.prefetch - ledger.held
    if room < min(_BATCH, reader.prefetch // 4 + 1, reader.depth - reader.count, ledger.unread):
        return True
    if ledger.held <= _ALWAYS_HELD:
        return False
    takes = min(ledger.allowance, ledger.unread * (reader.count - ledger.held) / reader.count)
    return takes * ledger.held > _HELD_PER_ROTATION * (ledger.ahead - takes)
