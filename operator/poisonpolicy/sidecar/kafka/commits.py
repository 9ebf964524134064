"""Committing checkpoints. Each is also a lease: no record goes to the app unless the broker holds one for it.

A lease names the records that a crash makes suspects of, and runs ahead so that they do not wait for it. It
also ends before the group could have dropped us, so a pod that was frozen sends nothing out of turn.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from confluent_kafka import KafkaError, KafkaException

from poisonpolicy.brokers.kafka.checkpoint import MOST_CHARACTERS, Checkpoint, encode
from poisonpolicy.sidecar.kafka.claim import Claim
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.member import Member
from poisonpolicy.sidecar.log import now_ms

# How long a success may go uncommitted, and the least time between two commits of the usual kind.
_LAZY_SECONDS, _SPACING_SECONDS = 0.1, 0.01
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.02, 1
# A lease is so many times what was used of the one before. After a crash, all of it is suspect.
_LEASE_GROWTH = 3
_SMALLEST_LEASE, _MOST_LEASED = 16, 2048
_SHORTEST_METADATA = 512
# Every rebalance brings one of these.
_PASSING = (KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION)


class Commits:
    def __init__(self, context: Context, member: Member) -> None:
        self._context = context
        self._claims = context.claims
        self._member = member
        self._loop = asyncio.get_running_loop()
        self._lease_seconds = context.broker.session_timeout_ms / 1000 * 2 / 3
        self._most_characters = MOST_CHARACTERS
        self._wanted = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._shared: object = None
        self.on_leased: Callable[[Claim], None] = lambda _: None

    @property
    def is_expected(self) -> bool:
        return self._timer is not None or self._wanted.is_set()

    def soon(self, claim: Claim) -> None:
        claim.changed = True
        if self._timer is None:
            self._timer = self._loop.call_later(_LAZY_SECONDS, self._wanted.set)

    def now(self, *claims: Claim) -> None:
        for claim in claims:
            claim.changed = True
        self._wanted.set()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        wait = _FIRST_RETRY_SECONDS
        while True:
            await self._wanted.wait()
            if await self.flush():
                wait = _FIRST_RETRY_SECONDS
                await asyncio.sleep(_SPACING_SECONDS)
            else:
                await asyncio.sleep(wait)
                wait = min(2 * wait, _LONGEST_RETRY_SECONDS)

    async def flush(self) -> bool:
        """Returns whether the broker now holds all that had changed, of the partitions still ours."""
        async with self._one_at_a_time:
            self._wanted.clear()
            if self._timer:
                self._timer.cancel()
                self._timer = None
            checkpoints = self._collect()
            sent_at = self._loop.time()
            stored = False
            try:
                stored = not checkpoints or await self._send(checkpoints)
            finally:
                if not stored:
                    self.now(*checkpoints)
            if stored:
                self._context.commits_failing_since = None
                for claim, checkpoint in checkpoints.items():
                    # The broker takes a commit for a heartbeat.
                    claim.leased_to, claim.leased_until = checkpoint.lease_end, sent_at + self._lease_seconds
                    claim.window.confirm_lease()
                    self.on_leased(claim)
            return stored

    def _collect(self) -> dict[Claim, Checkpoint]:
        context = self._context
        pause, memory = context.tally.paused, context.breaker.memory
        all_changed, self._shared = self._shared != (pause, memory), (pause, memory)
        busy = sum(bool(claim.window) or not claim.caught_up for claim in self._claims.values())
        checkpoints = {}
        for claim in self._claims.values():
            claim.single_out(context.tally.handled)
            if claim.changed or all_changed:
                claim.changed = False
                if not claim.closing:
                    self._extend_lease(claim, _MOST_LEASED // max(busy, 1))
                checkpoints[claim] = replace(
                    claim.window.checkpoint(), pause=pause, breaker=memory, written_at=now_ms()
                )
        return checkpoints

    def _extend_lease(self, claim: Claim, most: int) -> None:
        wanted = max(_LEASE_GROWTH * claim.started_since_commit, claim.lease_records * 3 // 4)
        claim.lease_records = max(min(wanted, most), _SMALLEST_LEASE)
        claim.started_since_commit = 0
        claim.renew_from = claim.window.extend_lease(claim.lease_records)

    async def _send(self, checkpoints: dict[Claim, Checkpoint]) -> bool:
        context = self._context
        if context.commits_failing_since is None:
            context.commits_failing_since = self._loop.time()
        try:
            await self._member.commit(
                {
                    claim.place: (it.offset, encode(it, self._most_characters))
                    for claim, it in checkpoints.items()
                }
            )
        except KafkaException as refusal:
            error = refusal.args[0]
            if error.code() == KafkaError.OFFSET_METADATA_TOO_LARGE:
                self._most_characters = max(self._most_characters // 2, _SHORTEST_METADATA)
            if error.code() not in _PASSING:
                context.complain("commit-refused", error.code(), error=error.str())
            return False
        context.tally.connected = True
        return True
