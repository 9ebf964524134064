"""The action controller: which DeadLetterAction runs when. Those of one policy take turns, oldest first."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from poisonpolicy.api.action import FINISHED, DeadLetterAction, Phase
from poisonpolicy.controllers.action_run import ActionRun, Slots
from poisonpolicy.controllers.topology import TopologyController
from poisonpolicy.kube.client import KubernetesError, Object
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Key, Stored
from poisonpolicy.triage.desk import Desk
from poisonpolicy.triage.record import format_time

# The plugin deletes its peeks. This is for those whose plugin was killed.
_RESULT_LIFETIME = timedelta(minutes=5)
_SWEEP_SECONDS = 30

_Action = Stored[DeadLetterAction]

log = logging.getLogger(__name__)


class ActionController:
    def __init__(self, resources: Resources, topology_of: Callable[[Key], TopologyController | None]) -> None:
        self._resources = resources
        self._topology_of = topology_of
        self._slots = Slots()
        # By policy.
        self._running: dict[Key, tuple[ActionRun, asyncio.Task[None]]] = {}

    def dead_letters_at_least(self, policy_uid: str) -> int:
        return desk.at_least if (desk := self._desk_of(policy_uid)) else 0

    def dead_letters_exactly(self, policy_uid: str) -> int | None:
        return desk.exactly if (desk := self._desk_of(policy_uid)) else None

    def _desk_of(self, policy_uid: str) -> Desk | None:
        return next((run.desk for run, _ in self._running.values() if run.policy_uid == policy_uid), None)

    async def run(self) -> None:
        changed = self._resources.actions_changed
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    changed.clear()
                    await self._tell(self._schedule(tasks))
                    await self._remove_old_results()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_SWEEP_SECONDS):
                            await changed.wait()
        finally:
            self._running.clear()

    def _schedule(self, tasks: asyncio.TaskGroup) -> list[tuple[_Action, str]]:
        """Start and stop what is due. Return the actions that must wait, and whom for."""
        live = {item.uid: item for item in self._resources.actions if not item.deleting}
        for policy, (run, task) in list(self._running.items()):
            if task.done():
                del self._running[policy]
            elif run.uid not in live and not task.cancelling():
                run.deleted = True
                task.cancel()
            elif not run.finished and not task.cancelling() and _is_finished(live[run.uid]):
                # By the leader before us, whose last write we heard of late.
                task.cancel()

        lines = defaultdict(list)
        for item in sorted(live.values(), key=_place_in_line):
            if not _is_finished(item):
                lines[item.key[0], item.spec.get("policy", "")].append(item)
        for policy in lines.keys() - self._running.keys():
            run = ActionRun(self._resources, lines[policy][0], self._topology_of, self._slots)
            task = tasks.create_task(run.run())
            task.add_done_callback(lambda _: self._resources.actions_changed.set())
            self._running[policy] = run, task
        return [
            (item, ahead.name)
            for policy, line in lines.items()
            if (ahead := self._running[policy][0]).uid in live and not ahead.finished
            for item in line
            if item.uid != ahead.uid and "message" not in item.status
        ]

    async def _tell(self, waiting: list[tuple[_Action, str]]) -> None:
        for item, ahead in waiting:
            message = f"Waiting for its turn, behind DeadLetterAction {ahead}."
            await self._write(item, item.status | {"message": message})

    async def _remove_old_results(self) -> None:
        # Times in this one format sort as text.
        oldest = format_time(datetime.now(UTC) - _RESULT_LIFETIME)
        for item in self._resources.actions:
            if "result" in item.status and item.status.get("finishedAt", "") < oldest:
                await self._write(item, {key: value for key, value in item.status.items() if key != "result"})

    async def _write(self, item: _Action, status: Object) -> None:
        try:
            await self._resources.actions.patch_status(item, status)
        except KubernetesError as error:
            log.warning("%s", error)


def _is_finished(item: _Action) -> bool:
    return item.status.get("phase") in FINISHED


def _place_in_line(item: _Action) -> tuple[bool, str, int]:
    """One that was interrupted goes first: its count of the queue holds only while nobody else takes any."""
    return item.status.get("phase") != Phase.RUNNING, item.created, item.version
