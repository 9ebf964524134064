"""One DeadLetterAction, from wherever its status says that it was to its end.

Nothing of a message goes into status, an Event or the log, except sealed.
"""

import asyncio
import json
import logging
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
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
    blank_in,
)
from poisonpolicy.api.sealing import seal
from poisonpolicy.api.settings import Rewind
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.controllers.action_target import Target
from poisonpolicy.controllers.conditions import action_health
from poisonpolicy.controllers.topology import TopologyController
from poisonpolicy.kube.client import KubernetesError, Object, timestamp
from poisonpolicy.kube.resources import Resources, patiently
from poisonpolicy.kube.store import Key, Stored
from poisonpolicy.triage.desk import BlockedError, Desk, Extent, Mover, Order, Progress
from poisonpolicy.triage.filters import selector_of
from poisonpolicy.triage.findings import Causes, Count, Messages
from poisonpolicy.triage.record import format_time, milliseconds

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 15
_LONGEST_REWIND_POLL_SECONDS = 2
_DONE = {Verb.PEEK: "Peeked", Verb.REPLAY: "Replayed", Verb.DROP: "Dropped", Verb.REWIND: "Rewound"}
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
        # Set before the run is cancelled, if that is why.
        self.deleted = False
        self._resources = resources
        self._item = item
        self._target = Target(resources, item, topology_of)
        self._slots = slots
        self._status = dict(item.status)

    @property
    def policy_uid(self) -> str | None:
        return self._target.uid

    @property
    def desk(self) -> Desk | None:
        return self._target.opened

    @property
    def finished(self) -> bool:
        return self._status.get("phase") in FINISHED

    async def run(self) -> None:
        try:
            await self._finish(*await self._outcome())
        finally:
            if self._item.spec.get("action") == Verb.REWIND:
                self._resources.changed.set()
            if self.desk:
                await self.desk.close()

    async def _outcome(self) -> tuple[Phase, str]:
        try:
            spec = self._item.model.spec
            self._check_as_written()
            if spec.to:
                return Phase.SUCCEEDED, await self._rewind(datetime.fromisoformat(spec.to), spec.dry_run)
            reads_only = spec.action is Verb.PEEK or spec.dry_run
            return Phase.SUCCEEDED, await (self._read(spec) if reads_only else self._move(spec))
        except (BlockedError, NotReadyError) as error:
            return Phase.FAILED, str(error)
        except Exception as error:
            # Not its text, which may quote a message.
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("DeadLetterAction %s: %s\n%s", "/".join(self._item.key), type(error).__name__, where)
            return Phase.FAILED, "The operator failed, and lost no message. Its log has the details."

    def _check_as_written(self) -> None:
        """Client-side `kubectl apply` strips blanks from what it sends, except from its annotation."""
        if self._item.last_applied and "cursor" not in self._status:
            with suppress(ValueError, KeyError, TypeError):
                if fault := blank_in(json.loads(self._item.last_applied)["spec"]):
                    raise BlockedError(f"{fault}. Then apply it under a new name.")

    async def _read(self, spec: ActionSpec) -> str:
        async def attempt() -> tuple[Count, Extent]:
            desk, findings = self._target.desk(), _findings(spec)
            await self._begin()
            if spec.dry_run and spec.filter is None and spec.dead_by is None:
                total = await desk.count()
                findings.matched = min(total, spec.limit or total)
                return findings, Extent(total, total)
            return findings, await desk.browse(selector_of(spec), findings)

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
        return f"{verb} {_share(findings.matched, extent.total)}.{cap}"

    async def _move(self, spec: ActionSpec) -> str:
        mover, progress = await self._persist(lambda: self._prepare(spec), self._slots.reads)
        blocked = False
        try:
            while not mover.finished:
                await self._persist(mover.leg, self._slots.moves)
        except BlockedError:
            blocked = True
            raise
        finally:
            if mover.finished or self.deleted or blocked:
                await mover.tidy()
            self._status |= self._counts(progress)
            done = f"{_DONE[spec.action]} {_share(progress.processed, self._status['total'])}."
            if self.deleted:
                await self._announce("Stopped", f"{done} Then the action was deleted.")
        if mover.leftover:
            raise BlockedError(f"{done} {mover.leftover}")
        return done

    async def _prepare(self, spec: ActionSpec) -> tuple[Mover, Progress]:
        desk = self._target.desk()
        if resumed := "cursor" in self._status:
            cursor = Cursor.model_validate(self._status["cursor"])
            unread = self._status["total"] - self._status["examined"]
            progress = Progress(cursor, unread, self._status["processed"])
        else:
            cursor = await desk.first_cursor(self._target.ready()[1].metadata.uid)
            progress = Progress(cursor, cursor.ahead, 0)
            self._status |= {"total": cursor.ahead, "startedAt": _now()}

        async def save() -> None:
            running = {"phase": Phase.RUNNING, "cursor": progress.cursor.model_dump(by_alias=True)}
            self._status.pop("message", None)
            await self._write(running | self._counts(progress))

        await save()
        began = datetime.fromisoformat(self._status["startedAt"])
        return desk.mover(Order(spec, progress, began, save, resumed)), progress

    async def _rewind(self, to: datetime, dry_run: bool) -> str:
        from poisonpolicy.brokers.kafka.triage import rewinding

        locate, to_ms, slot = self._target.on_kafka, milliseconds(to), self._slots.reads
        if "cursor" not in self._status:
            records, rewind = await self._persist(lambda: rewinding.measure(locate, to_ms), slot)
            self._status |= {"total": records, "matched": records, "processed": 0, "startedAt": _now()}
            if not records:
                return f"Nothing to rewind: the group has processed no record since {format_time(to)}."
            if dry_run:
                return f"Would process {records:,} records again, from {format_time(to)} on."
            self._status.pop("message", None)
            cursor = {"policyUid": self.policy_uid, "rewindSerial": rewind.serial}
            await self._write({"phase": Phase.RUNNING, "cursor": cursor})
        # The policy's Secret carries the request for as long as the cursor is stored.
        self._resources.changed.set()
        rewind = Rewind(self._status["cursor"]["rewindSerial"], to_ms)
        await self._persist(lambda: rewinding.complete(locate, rewind), slot, _LONGEST_REWIND_POLL_SECONDS)
        self._status["processed"] = records = self._status["total"]
        return f"Rewound to {format_time(to)}. {records:,} records will be processed again."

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
        self,
        attempt: Callable[[], Awaitable[_T]],
        slot: asyncio.Semaphore,
        longest_wait: float = _LONGEST_RETRY_SECONDS,
    ) -> _T:
        """Try until the broker and the policy allow it, and meanwhile say in status what is in the way."""
        wait = _FIRST_RETRY_SECONDS
        while True:
            try:
                if slot.locked() and self._status.get("phase") == Phase.PENDING:
                    await self._write({"message": "Waiting for actions on other policies."})
                async with slot:
                    return await attempt()
            except (NotReadyError, TimeoutError) as error:
                message = f"Waiting: {str(error).rstrip('.') or 'the broker does not answer'}."
            if message != self._status.get("message"):
                log.info("DeadLetterAction %s: %s", "/".join(self._item.key), message)
                await self._write({"message": message})
            await asyncio.sleep(wait)
            wait = min(2 * wait, longest_wait)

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


def _share(some: int, total: int) -> str:
    return f"{some:,} of {total:,} dead letter{'' if total == 1 else 's'}"


def _now() -> str | None:
    return format_time(datetime.now(UTC))
