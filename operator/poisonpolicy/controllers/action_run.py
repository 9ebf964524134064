"""One DeadLetterAction, from wherever its status says that it was to its end.

Nothing of a message goes into status, an Event or the log, except sealed.
"""

import asyncio
import hashlib
import json
import logging
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TypeVar

from poisonpolicy.api.action import (
    DEFAULT_PEEKED,
    FINISHED,
    ActionSpec,
    Cursor,
    DeadLetterAction,
    Phase,
    Verb,
)
from poisonpolicy.api.sealing import seal
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.browsing import Extent, browse, count_all
from poisonpolicy.brokers.rabbitmq.forwarding import close_replay_route
from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.brokers.rabbitmq.moving import BlockedError, Move, Progress
from poisonpolicy.brokers.rabbitmq.reading import DeadLetterQueue
from poisonpolicy.controllers.conditions import action_health
from poisonpolicy.controllers.tenants import broker_key
from poisonpolicy.controllers.topology import TopologyController
from poisonpolicy.kube.client import KubernetesError, Object, timestamp
from poisonpolicy.kube.resources import Resources, patiently
from poisonpolicy.kube.store import Key, Stored
from poisonpolicy.triage.filters import selector_of
from poisonpolicy.triage.findings import Causes, Count, Messages
from poisonpolicy.triage.record import format_time

# A policy may be applied just after its action.
_POLICY_GRACE_SECONDS = 10
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 15
_DONE = {Verb.PEEK: "Peeked", Verb.REPLAY: "Replayed", Verb.DROP: "Dropped"}
_FAILED = "Failed"
_MOST_REFUSALS = 3
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
# By default etcd stores 1.5 MiB, metadata included.
_LARGE_BYTES = 2**20

_T = TypeVar("_T")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Slots:
    """They bound the operator's memory. Reads have their own, so that long replays hold up no peek."""

    reads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    moves: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(3))


class ActionRun:
    def __init__(
        self,
        resources: Resources,
        item: Stored[DeadLetterAction],
        topology_of: Callable[[Key], TopologyController | None],
        slots: Slots,
    ) -> None:
        self.uid = item.uid
        self.name = item.key[1]
        self.policy_uid: str | None = item.status.get("cursor", {}).get("policyUid")
        # Set before the run is cancelled, if that is why.
        self.deleted = False
        self._resources = resources
        self._item = item
        self._topology_of = topology_of
        self._slots = slots
        self._status = dict(item.status)
        self._queue: DeadLetterQueue | None = None
        self._noticed_at = time.monotonic()

    @property
    def floor(self) -> int:
        return self._queue.floor if self._queue else 0

    @property
    def finished(self) -> bool:
        return self._status.get("phase") in FINISHED

    async def run(self) -> None:
        try:
            await self._finish(*await self._outcome())
        finally:
            if self._queue:
                await self._queue.until_returned()

    async def _outcome(self) -> tuple[Phase, str]:
        try:
            spec = self._item.model.spec
            reads_only = spec.action is Verb.PEEK or spec.dry_run
            return Phase.SUCCEEDED, await (self._read(spec) if reads_only else self._move(spec))
        except (BlockedError, NotReadyError) as error:
            return Phase.FAILED, str(error)
        except Exception as error:
            # Not its text, which may quote a message.
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("DeadLetterAction %s: %s\n%s", "/".join(self._item.key), type(error).__name__, where)
            return Phase.FAILED, "The operator failed, and lost no message. Its log has the details."

    async def _read(self, spec: ActionSpec) -> str:
        async def attempt(queue: DeadLetterQueue) -> tuple[Count, Extent]:
            findings = _findings(spec)
            await self._begin()
            if spec.dry_run and spec.filter is None and spec.dead_by is None:
                total = await count_all(queue)
                findings.matched = min(total, spec.limit or total)
                return findings, Extent(total, total)
            return findings, await browse(queue, selector_of(spec), findings)

        findings, extent = await self._persist(attempt, self._slots.reads)
        counts = {"total": extent.total, "examined": extent.examined, "matched": findings.matched}
        self._status |= counts | {"processed": 0 if spec.dry_run else findings.matched}
        if spec.public_key:
            try:
                result = counts | {"capped": extent.capped} | findings.result()
                self._status["result"] = seal(result, spec.public_key)
            except ValueError:
                raise BlockedError("spec.publicKey is not a usable X25519 key.") from None
        verb = f"Would {spec.action.lower()}" if spec.dry_run else "Read"
        cap = f" Only the oldest {extent.examined:,} were examined." if extent.capped else ""
        return f"{verb} {findings.matched:,} of {extent.total:,} dead letters.{cap}"

    async def _move(self, spec: ActionSpec) -> str:
        move = await self._persist(lambda queue: self._prepare(spec, queue), self._slots.reads)
        try:
            while not move.finished:
                await self._persist(move.leg, self._slots.moves)
        finally:
            self._status |= self._counts(move.progress)
            done = (
                f"{_DONE[spec.action]} {move.progress.processed:,} of {self._status['total']:,} dead letters."
            )
            if self.deleted:
                await self._announce("Stopped", f"{done} Then the action was deleted.")
            if self._queue and spec.action is Verb.REPLAY and (move.finished or self.deleted):
                await close_replay_route(self._queue)
        if move.stuck:
            raise BlockedError(
                f"{done} {move.stuck:,} more stay in the queue: the broker takes no copy of their size. "
                "Raise its max_message_size or frame_max."
            )
        return done

    async def _prepare(self, spec: ActionSpec, queue: DeadLetterQueue) -> Move:
        if resumed := "cursor" in self._status:
            cursor = Cursor.model_validate(self._status["cursor"])
            unread = self._status["total"] - self._status["examined"]
            progress = Progress(cursor, unread, self._status["processed"])
        else:
            window, total = await queue.window(), await count_all(queue)
            cursor = Cursor.model_validate({"policyUid": self.policy_uid, "window": window, "ahead": total})
            progress = Progress(cursor, total, 0)
            self._status |= {"total": total, "startedAt": _now()}

        async def save() -> None:
            running = {"phase": Phase.RUNNING, "cursor": progress.cursor.model_dump(by_alias=True)}
            self._status.pop("message", None)
            await self._write(running | self._counts(progress))

        await save()
        # Keyed with a secret, or whoever reads status could test guesses at a payload.
        key = hashlib.sha256(f"{self.uid}{queue.login.password}".encode()).digest()
        return Move(spec, progress, datetime.fromisoformat(self._status["startedAt"]), key, save, resumed)

    def _counts(self, progress: Progress) -> Object:
        return {
            # An action reads again what it had held before an interruption.
            "examined": max(self._status["total"] - progress.unread, self._status.get("examined", 0)),
            "matched": progress.cursor.taken,
            "processed": progress.processed,
        }

    async def _begin(self) -> None:
        self._status.pop("message", None)
        await self._write({"phase": Phase.RUNNING, "startedAt": _now()})

    async def _persist(
        self, attempt: Callable[[DeadLetterQueue], Awaitable[_T]], slot: asyncio.Semaphore
    ) -> _T:
        """Try until the broker and the policy allow it, and meanwhile say in status what is in the way."""
        wait = _FIRST_RETRY_SECONDS
        while True:
            try:
                if slot.locked() and self._status.get("phase") == Phase.PENDING:
                    await self._write({"message": "Waiting for actions on other policies."})
                async with slot:
                    return await attempt(self._resolve())
            except (LinkError, NotReadyError, TimeoutError) as error:
                message = f"Waiting: {str(error).rstrip('.') or 'the broker does not answer'}."
            if message != self._status.get("message"):
                log.info("DeadLetterAction %s: %s", "/".join(self._item.key), message)
                await self._write({"message": message})
            await asyncio.sleep(wait)
            wait = min(2 * wait, _LONGEST_RETRY_SECONDS)

    def _resolve(self) -> DeadLetterQueue:
        """Only for a ready policy: then the queue is its own, and no delivery limit can eat what we read."""
        name = self._item.spec["policy"]
        item = self._resources.policies.get((self._item.key[0], name))
        if self.policy_uid and (item is None or item.uid != self.policy_uid):
            raise BlockedError(f"PoisonPolicy {name} was deleted while the action ran.")
        if item is None:
            if time.monotonic() - self._noticed_at > _POLICY_GRACE_SECONDS:
                raise BlockedError(f"PoisonPolicy {name} does not exist in this namespace.")
            raise NotReadyError(Reason.QUEUE_NOT_FOUND, f"PoisonPolicy {name} does not exist")
        topology = self._topology_of(broker_key(item))
        outcome = topology.outcomes.get(item.key) if topology else None
        if outcome and outcome.problem:
            raise NotReadyError(
                outcome.problem.reason, f"PoisonPolicy {name} is not ready. {outcome.problem.message}"
            )
        if not (topology and topology.admin and outcome and outcome.policy and outcome.uid == item.uid):
            raise NotReadyError(Reason.QUEUE_NOT_FOUND, f"PoisonPolicy {name} has not been reconciled yet")
        floor, self.policy_uid = self.floor, item.uid
        self._queue = DeadLetterQueue(topology.admin.login, outcome.policy)
        self._queue.floor = floor
        return self._queue

    async def _finish(self, phase: Phase, message: str) -> None:
        self._status.pop("cursor", None)
        try:
            await self._write({"phase": phase, "message": message, "finishedAt": _now()})
        except BlockedError as error:
            if self._status.pop("result", None):
                self._status["processed"], message = 0, str(error)
            phase = Phase.FAILED if self._item.spec.get("action") == Verb.PEEK else phase
            await self._write({"phase": phase, "message": message}, insist=True)
        spec = self._item.spec
        done = "DryRun" if spec.get("dryRun") else _DONE.get(spec.get("action", ""), "")
        await self._announce(done if phase is Phase.SUCCEEDED else _FAILED, message)

    async def _announce(self, reason: str, message: str) -> None:
        log.info("DeadLetterAction %s: %s", "/".join(self._item.key), message)
        text = f"PoisonPolicy {self._item.spec.get('policy')}: {message}"
        try:
            kind = "Warning" if reason == _FAILED else "Normal"
            await self._resources.kube.warn(self._item.reference, reason, text, kind)
        except KubernetesError as error:
            log.warning("%s", error)

    async def _write(self, changes: Object, *, insist: bool = False) -> None:
        """It cannot succeed once the action is deleted, so nothing more is touched from then on."""
        self._status |= changes
        self._status |= action_health(self.uid, self._item.generation, self._status, timestamp())
        actions, refusals = self._resources.actions, 0

        async def patch() -> None:
            nonlocal refusals
            latest = actions.get(self._item.key)
            item = latest if latest and latest.uid == self.uid else self._item
            try:
                await actions.patch_status(item, self._status)
            except KubernetesError as error:
                refusals = refusals + 1 if self._is_refusal(error) else 0
                if insist or refusals < _MOST_REFUSALS:
                    raise
                raise BlockedError(
                    f"The Kubernetes API keeps refusing this action's status (HTTP {error.http_status}). "
                    "The action may be too large to store: use a shorter filter or a lower limit."
                ) from None

        await patiently(patch)

    def _is_refusal(self, error: KubernetesError) -> bool:
        """An object that is too large for etcd gets a 500, and so does an outage, which will pass."""
        if error.http_status == HTTPStatus.INTERNAL_SERVER_ERROR:
            return len(json.dumps([self._item.spec, self._status])) > _LARGE_BYTES
        return error.http_status in _REFUSALS


def _findings(spec: ActionSpec) -> Count:
    if spec.dry_run:
        return Count(spec.limit)
    return Causes(spec.limit) if spec.summarize else Messages(spec.limit or DEFAULT_PEEKED)


def _now() -> str | None:
    return format_time(datetime.now(UTC))
