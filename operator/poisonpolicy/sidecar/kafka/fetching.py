"""Filling the windows: with a small stock for the app, and never past a partition's share of the bytes.

The client has one queue for all partitions. While the app is quick, leaving that queue unread holds them all
back at no cost. Where that would last, the partitions that have enough are paused, so that the others flow.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from poisonpolicy.brokers.kafka.letters import Letter
from poisonpolicy.sidecar.kafka.claim import Claim
from poisonpolicy.sidecar.kafka.commits import Commits
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.member import Member, report_error
from poisonpolicy.sidecar.waiting import until
from poisonpolicy.verdict.events import History

_LARGEST_SHARE = 16 * 1024 * 1024
_LARGEST_BATCH = 128
# In records. It keeps the quickest app busy while a commit holds up the fetches.
_STOCK, _LEAST_STOCK = 256, 32
# What one partition may gather while another is short. It has room for a producer's largest usual batch.
_MOST_SPARE = 1024
# An app that takes no batch in this time is slow. Half a stock then lasts until a pause is undone.
_SLOW_SECONDS = 0.5
# A commit waits for the fetch before it, so the likelier a commit, the shorter a fetch.
_BUSY_SECONDS, _HOLDING_SECONDS, _IDLE_SECONDS = 0.01, 0.1, 5
# A pause throws away what the client has fetched ahead, so a window that is nearly full gets this long first.
_ROOM_SECONDS = 0.1
_FAULT_SECONDS = 0.5


class Fetcher:
    def __init__(self, context: Context, member: Member, commits: Commits) -> None:
        self._context = context
        self._member = member
        self._commits = commits
        self._claims = context.claims
        self._share = _LARGEST_SHARE
        self._batch = 1
        self.on_records: Callable[[Claim], None] = lambda _: None
        self.in_solo_turn: Callable[[], bool] = lambda: False
        # Set now and then while records go to the app.
        self.progress = asyncio.Event()
        # Partitions whose next offset the broker does not have. The client fetches them no more.
        self.astray: list[Claim] = []

    async def run(self) -> None:
        """Runs until it is cancelled. It is also what keeps us in the group, so it never waits for long."""
        while True:
            await self._wait_for_demand()
            await self._regulate()
            if self.in_solo_turn():
                await asyncio.sleep(_BUSY_SECONDS)
            else:
                # A commit that the last records asked for goes first.
                await asyncio.sleep(0)
            records = await self._member.fetch(self._batch, self._patience())
            if records and not self._take(records):
                await asyncio.sleep(_FAULT_SECONDS)

    def _patience(self) -> float:
        if self.in_solo_turn():
            return 0
        if self._commits.is_expected:
            return _BUSY_SECONDS
        return (
            _HOLDING_SECONDS if any(it.window or it.full for it in self._claims.values()) else _IDLE_SECONDS
        )

    def _take(self, records: list[Any]) -> bool:
        """Returns whether all was in order."""
        claims, replays = self._claims, self._context.broker.replay_topic
        touched: dict[Claim, None] = {}
        largest, in_order = 1, True
        for record in records:
            claim = claims.get((record.topic(), record.partition()))
            if error := record.error():
                in_order &= self._take_event(claim, error, record.offset())
            elif claim and not claim.full:
                if claim.window.size >= self._share and not self._lacks_evidence(claim):
                    claim.full = True
                    continue
                letter = Letter(record, claim.topic == replays)
                if letter.marks:
                    letter.history = History()
                claim.window.add(letter)
                claim.caught_up = False
                touched[claim] = None
                if letter.size > largest:
                    largest = letter.size
        if touched:
            self._batch = max(min(self._share // 4 // largest, _LARGEST_BATCH), 1)
        for claim in touched:
            self.on_records(claim)
        return in_order

    def _take_event(self, claim: Claim | None, error: KafkaError, offset: int) -> bool:
        if error.code() == KafkaError._PARTITION_EOF:
            if claim and not claim.full:
                claim.window.end_at(offset)
                claim.caught_up = True
                self._commits.soon(claim)
            return True
        if error.fatal():
            raise KafkaException(error)
        if claim and error.code() == KafkaError._AUTO_OFFSET_RESET:
            self.astray.append(claim)
            return True
        report_error(self._context, error)
        if claim:
            # The client may go on past a batch that it could not read. We do not.
            claim.full = True
        return claim is None

    def _lacks_evidence(self, claim: Claim) -> bool:
        """A few large records that all fail must not keep out those that would show an outage."""
        context = self._context
        return (
            context.judge.streak > 0
            and not context.strict
            and len(claim.window) < context.settings.rules.breaker_failures
        )

    async def _wait_for_demand(self) -> None:
        judge, most_spare = self._context.judge, _MOST_SPARE
        try:
            async with asyncio.timeout(_SLOW_SECONDS):
                while not judge.streak and self._is_stocked():
                    self.progress.clear()
                    await self.progress.wait()
        except TimeoutError:
            most_spare = _STOCK
        # After a failure, the next records are what tells poison from an outage.
        if not judge.streak:
            for claim in self._claims.values():
                claim.full |= self._spare(claim) >= most_spare

    def _is_stocked(self) -> bool:
        """Enough can start at once, or else each partition that has more to give has some to spare."""
        flowing = [it for it in self._claims.values() if not it.full]
        if sum(it.window.fresh for it in flowing) >= _STOCK:
            return True
        behind = [self._spare(it) for it in flowing if not it.caught_up]
        return bool(behind) and min(behind) >= max(_STOCK // len(behind), _LEAST_STOCK)

    def _spare(self, claim: Claim) -> int:
        return len(claim.window) if self._context.strict else claim.window.spare

    async def _regulate(self) -> None:
        claims = list(self._claims.values())
        self._share = share = min(self._context.pod.byte_budget // max(len(claims), 1), _LARGEST_SHARE)

        def crowded() -> list[Claim]:
            large = [it for it in claims if it.window.size > share * 3 // 4]
            return [it for it in large if not (it.full or self._lacks_evidence(it))]

        if crowded():
            await until(lambda: not crowded(), _ROOM_SECONDS)
            for claim in crowded():
                claim.full = True
        if to_pause := [claim for claim in claims if claim.full and not claim.paused]:
            await self._member.pause([claim.place for claim in to_pause])
            for claim in to_pause:
                claim.paused = True
        for claim in claims:
            has_room = claim.window.size <= share // 2 or self._lacks_evidence(claim)
            if claim.paused and has_room and self._spare(claim) <= _STOCK // 2:
                # A partition that is not being fetched yet cannot be sought. It is tried again.
                with suppress(KafkaException):
                    await self._member.resume(claim.place, claim.window.position)
                    claim.full = claim.paused = False
