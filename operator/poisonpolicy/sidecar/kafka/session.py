"""One stretch of being in the group: from joining until the app stays down, a fault, or a halt."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from confluent_kafka import KafkaException

from poisonpolicy.api.settings import EARLIEST, LATEST
from poisonpolicy.brokers.kafka.checkpoint import PAUSE_REFRESH_MS
from poisonpolicy.sidecar.context import COPY_SECONDS, HAND_OVER_SECONDS
from poisonpolicy.sidecar.kafka.claim import Claim, Place
from poisonpolicy.sidecar.kafka.commits import Commits
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.dispatch import Dispatcher
from poisonpolicy.sidecar.kafka.fetching import Fetcher
from poisonpolicy.sidecar.kafka.filing import Filer
from poisonpolicy.sidecar.kafka.lanes import lane_finder
from poisonpolicy.sidecar.kafka.member import Member
from poisonpolicy.sidecar.kafka.opening import count_retrying, open_partitions
from poisonpolicy.sidecar.kafka.suspects import Suspects
from poisonpolicy.sidecar.kafka.window import Window
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.waiting import first, is_set_within, until

_WATCH_SECONDS, _QUIET_SECONDS = 1, 0.25
_LAST_COMMIT_SECONDS = 5


class Session:
    def __init__(self, context: Context) -> None:
        self._context = context
        # Its own, so that a timer or a commit that outlives the session finds nothing to act on.
        context.claims = {}
        self._claims = context.claims
        self._member = Member(context)
        self._commits = commits = Commits(context, self._member)
        self._filer = Filer(context, commits)
        self._fetcher = Fetcher(context, self._member, commits)
        self._suspects = Suspects(context, commits, self._filer)
        self._dispatcher = Dispatcher(context, commits, self._filer)
        commits.on_leased = self._filer.on_change = self._fetcher.on_records = self._dispatcher.look_at
        self._dispatcher.on_suspect = self._suspects.announced.set
        self._dispatcher.on_progress = self._fetcher.progress.set
        self._fetcher.in_solo_turn = lambda: self._suspects.in_turn
        self._leaving = False

    async def run(self) -> None:
        context = self._context
        try:
            await self._member.join(self._claim, self._release, self._abandon)
            await first(
                self._fetcher.run(),
                self._commits.run(),
                self._suspects.run(),
                self._watch_for_quiet(),
                self._watch(),
            )
        finally:
            self._leaving = True
            await self._abandon([*self._claims, *context.unreadable])
            context.tally.connected = False
            context.commits_failing_since = None
            self._dispatcher.stop()
            self._filer.close()
            await self._member.close()

    async def _claim(self, places: list[Place]) -> dict[Place, int]:
        context = self._context
        opened = {}
        try:
            opened = await open_partitions(context, self._member, places) if places else {}
        except KafkaException as error:
            # The partitions that we had before are handed over in good order.
            context.log("broker-unavailable", error=str(error))
            self._leaving = True
        if self._leaving:
            return {}
        if not context.tally.connected:
            context.tally.connected = True
            context.log("connected")
        if places:
            context.log("assigned", partitions=_names(places))
        context.unreadable |= set(places) - opened.keys()
        for place, checkpoint in opened.items():
            claim = self._claims[place] = Claim(*place, Window(checkpoint, lane_finder(context.broker)))
            successes = context.tally.handled + context.client.running
            claim.singled_out_past = {
                offset: successes for offset, mark in checkpoint.marks.items() if mark.first_failed_at
            }
            if not context.tally.handled:
                context.judge.recall(checkpoint.breaker)
            self._commits.now(claim)
        if context.judge.probing:
            self._filer.carry_out(context.judge.dismiss())
        return {place: checkpoint.offset for place, checkpoint in opened.items()}

    async def _release(self, places: list[Place]) -> None:
        """Let what is under way end, and withdraw the leases, so the next owner finds no new suspects."""
        claims = [self._claims[place] for place in places if place in self._claims]
        for claim in claims:
            claim.closing = True
        await until(lambda: all(it.gone or not it.running for it in claims), self._context.drain_seconds)
        self._context.judge.withdraw(lambda case: case.claim in claims)
        await until(lambda: all(it.gone or not it.filing for it in claims), COPY_SECONDS)
        for claim in claims:
            claim.changed = True
            if not claim.running:
                claim.window.end_lease()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_SECONDS):
                while not all(claim.gone for claim in claims) and not await self._commits.flush():
                    await asyncio.sleep(0.05)
        self._drop(places, "released")

    async def _abandon(self, places: list[Place]) -> None:
        """Another member may have them already, so nothing more is committed."""
        self._drop(places, "lost")

    def _drop(self, places: list[Place], event: str) -> None:
        self._context.unreadable.difference_update(places)
        claims = [self._claims.pop(place) for place in places if place in self._claims]
        for claim in claims:
            claim.closing = claim.gone = True
        self._context.judge.withdraw(lambda case: case.claim.gone)
        if claims:
            self._context.log(event, partitions=_names([claim.place for claim in claims]))

    async def _watch_for_quiet(self) -> None:
        """Tell the judge when no record is left here that could show a failure to be an outage."""
        judge = self._context.judge
        quiet_at = counted_at = None
        while True:
            if not judge.streak:
                self._filer.heard.clear()
                await self._filer.heard.wait()
            await asyncio.sleep(_QUIET_SECONDS)
            # Records that only queue up behind a head, or fail again, are no news.
            was_quiet_at, quiet_at = quiet_at, self._quiet_at()
            if quiet_at is None or quiet_at != was_quiet_at:
                continue
            if counted_at != quiet_at or judge.deferred_since is not None:
                counted_at = quiet_at
                with suppress(KafkaException):
                    topics = self._context.broker.topic, self._context.broker.replay_topic
                    judge.saw_retrying(await count_retrying(self._member, topics))
            if judge.deferred_since is not None and self._quiet_at() == quiet_at:
                self._filer.carry_out(judge.fall_quiet(now_ms()))

    def _quiet_at(self) -> tuple[int, int] | None:
        """The successes and the failures since, or None while there is a record to try."""
        context = self._context
        busy = any(
            it.closing or it.running or it.filing or it.window.has_ready for it in self._claims.values()
        )
        if context.judge.streak and context.client.health.is_up and self._suspects.idle and not busy:
            return context.tally.handled, context.judge.streak
        return None

    async def _watch(self) -> None:
        context = self._context
        shown, shown_at = context.tally.paused, now_ms()
        while context.client.health.seconds_down < HAND_OVER_SECONDS and not (
            self._leaving or self._fetcher.astray
        ):
            if await is_set_within(context.halted, _WATCH_SECONDS):
                break
            if context.tally.paused is not shown or (shown and now_ms() - shown_at > PAUSE_REFRESH_MS):
                shown, shown_at = context.tally.paused, now_ms()
                self._commits.now(*self._claims.values())
            elif not context.tally.connected:
                # A commit that gets through shows that the broker is back.
                self._commits.now(*self._claims.values())
        self._leaving = True
        for claim in self._claims.values():
            claim.closing = True
        for claim in self._fetcher.astray:
            await self._find_again(claim)
        await self._release(list(self._claims))

    async def _find_again(self, claim: Claim) -> None:
        """Move a partition's next commit to an offset that exists."""
        (start,), (end,) = [
            (await self._member.offsets_at({claim.place: time})).values() for time in (EARLIEST, LATEST)
        ]
        position, where = claim.window.position, {"topic": claim.topic, "partition": claim.partition}
        if position < start:
            self._context.log("records-expired", **where, first=position, last=start - 1)
            claim.window.skip_to(start)
        elif position > end and not claim.gone:
            # Nobody can tell which of its records are new, and skipping one would lose it.
            self._context.log("partition-shrank", **where, offset=position, end=end)
            anew = replace(claim.window.checkpoint().back_to(0), offset=start, lease_end=0)
            self._drop([claim.place], "lost")
            self._claims[claim.place] = Claim(*claim.place, Window(anew, lambda _: None), closing=True)


def _names(places: list[Place]) -> list[str]:
    return [f"{topic}:{partition}" for topic, partition in sorted(places)]
