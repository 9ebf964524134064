"""The topology controller of one broker. Each broker has its own, so a dead one delays no other.

A pass takes one look at the broker and reconciles the policies that are due against it: those that changed,
those that are not ready and, every so often, all of them, which is how drift is found.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from math import inf

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import STALLING, NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.admin import Admin
from poisonpolicy.controllers.credentials import broker_login
from poisonpolicy.controllers.metrics import PASS_SECONDS
from poisonpolicy.controllers.outcome import Outcome, Problem
from poisonpolicy.controllers.policy import (
    FINALIZER,
    Memory,
    Survey,
    deletes_queues,
    reconcile,
    set_finalizer,
    tear_down,
)
from poisonpolicy.controllers.tenants import evictions, orphaned_users, unused_users
from poisonpolicy.kube.client import KubernetesError
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Key, Stored
from poisonpolicy.topology.objects import Remove, User
from poisonpolicy.topology.tenancy import check_queue_access
from poisonpolicy.topology.users import Users

# A look costs in proportion to the policies, so the time between two grows with them, up to a limit.
_RESYNC_SECONDS, _RESYNC_SECONDS_EACH, _LONGEST_RESYNC_SECONDS = 10.0, 0.05, 40.0
_FIRST_RETRY_SECONDS = 0.5
_AT_ONCE = 4

# With the broker or its Secret gone, nothing can be deleted, and waiting would hang a namespace's deletion.
_OUT_OF_REACH_FOR_GOOD = (Reason.BROKER_NOT_FOUND, Reason.SECRET_NOT_FOUND, Reason.VHOST_NOT_FOUND)

log = logging.getLogger(__name__)


class TopologyController:
    def __init__(self, resources: Resources, key: Key, installation: str) -> None:
        self.key = key
        self.outcomes: dict[Key, Outcome] = {}
        self.broker_outcome: Outcome | None = None
        # None while the broker cannot be used.
        self.admin: Admin | None = None
        # Set when an outcome changes.
        self.news = asyncio.Event()
        self._resources = resources
        self._installation = installation
        self._policies: list[Key] = []
        self._revisions: object = None
        self._memories: dict[str, Memory] = {}
        self._last_admin: Admin | None = None
        self._woken = asyncio.Event()
        self._resynced_at = -inf
        self._unfinished = False

    def assign(self, policies: list[Stored[PoisonPolicy]]) -> None:
        broker = self._resources.brokers.get(self.key)
        revisions = (broker and broker.revision, [item.revision for item in policies])
        self._policies = [item.key for item in policies]
        if revisions != self._revisions:
            self._revisions = revisions
            self.wake()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Return once the broker and all its policies are gone."""
        retry = _FIRST_RETRY_SECONDS
        try:
            while True:
                self._woken.clear()
                broker = self._resources.brokers.get(self.key)
                items = list(filter(None, map(self._resources.policies.get, self._policies)))
                interval = min(
                    max(_RESYNC_SECONDS, _RESYNC_SECONDS_EACH * len(items)), _LONGEST_RESYNC_SECONDS
                )
                with PASS_SECONDS.time():
                    await self._pass(broker, items, interval)
                if not (broker or items or self._woken.is_set()):
                    return
                retry = min(retry * 2, interval) if self._unfinished else _FIRST_RETRY_SECONDS
                wait = retry if self._unfinished else self._resynced_at + interval - time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(wait, _FIRST_RETRY_SECONDS)):
                        await self._woken.wait()
                    retry = _FIRST_RETRY_SECONDS
        finally:
            if self._last_admin:
                await self._last_admin.close()

    async def _pass(
        self, broker: Stored[MessageBroker] | None, items: list[Stored[PoisonPolicy]], interval: float
    ) -> None:
        self._unfinished = False
        departed = self.outcomes.keys() - {item.key for item in items}
        self.outcomes = {key: outcome for key, outcome in self.outcomes.items() if key not in departed}
        self._memories = {item.uid: self._memories.get(item.uid) or Memory() for item in items}
        before = (self.broker_outcome, self.admin)
        try:
            survey = await self._survey(broker)
        except NotReadyError as error:
            await self._without_broker(broker, items, error)
            if error.reason in _OUT_OF_REACH_FOR_GOOD and self._last_admin and departed:
                await self._remove_users_with_last_login(self._last_admin)
            return
        assert broker
        self.admin = survey.admin
        self._report_broker(broker, None)

        resync = (
            before != (self.broker_outcome, self.admin) or survey.taken_at - self._resynced_at >= interval
        )
        if resync:
            self._resynced_at = survey.taken_at
        await self._remove_users(survey, orphaned_users(survey))
        evicted = evictions(items, broker.model, survey)
        changed = [
            item for item in items if item.key in evicted or item.deleting or not self._is_in_place(item)
        ]
        pending = iter([*changed, *(set(items) - set(changed) if resync else ())])
        lost: list[NotReadyError] = []

        async def work() -> None:
            for item in pending:
                await self._reconcile(item, broker.model, survey, evicted.get(item.key), lost)

        async with asyncio.TaskGroup() as workers:
            for _ in range(_AT_ONCE):
                workers.create_task(work())
        if not lost:
            await self._remove_users(survey, unused_users(survey, self.outcomes))

    async def _survey(self, broker: Stored[MessageBroker] | None) -> Survey:
        if broker is None:
            raise NotReadyError(
                Reason.BROKER_NOT_FOUND,
                f"MessageBroker {'/'.join(self.key)} does not exist. Apply it, or correct spec.broker.",
            )
        login = await broker_login(self._resources.kube, broker.model)
        old = self._last_admin
        if old and old.login == login:
            return await self._look(old)
        self._last_admin = Admin(login)
        try:
            return await self._look(self._last_admin)
        finally:
            # Only now, so that counting goes on while credentials are rotated.
            self.admin = self.admin and self._last_admin
            if old:
                await old.close()

    async def _look(self, admin: Admin) -> Survey:
        users, now = Users(self._installation, admin.login.spec.vhost), time.monotonic()
        return Survey(self._resources, admin, users, await admin.observe(), now)

    async def _without_broker(
        self, broker: Stored[MessageBroker] | None, items: list[Stored[PoisonPolicy]], error: NotReadyError
    ) -> None:
        self._unfinished = True
        if isinstance(error, KubernetesError) and self.admin:
            # That says nothing of the broker, so what was ready stays ready.
            log.warning("%s", error)
            return
        self.admin = None
        self._memories.clear()
        if broker:
            self._report_broker(broker, error)
        for item in items:
            problem = error
            try:
                if not deletes_queues(item) or (item.deleting and error.reason in _OUT_OF_REACH_FOR_GOOD):
                    await set_finalizer(self._resources, item, present=False)
                if broker:
                    # A namespace with no access learns nothing of the broker's state.
                    check_queue_access(item.model, broker.model)
            except NotReadyError as own:
                problem = own
            self._report(item, problem, holds_queues=False)

    async def _reconcile(
        self,
        item: Stored[PoisonPolicy],
        broker: MessageBroker,
        survey: Survey,
        eviction: NotReadyError | None,
        lost: list[NotReadyError],
    ) -> None:
        """`lost` holds the error once the broker stops answering, so that the rest need not wait for it."""
        try:
            if item.deleting:
                if FINALIZER in item.finalizers and deletes_queues(item) and not eviction:
                    await tear_down(item, survey)
                await set_finalizer(self._resources, item, present=False)
                return
            await set_finalizer(self._resources, item, present=deletes_queues(item) and not eviction)
            if eviction or lost:
                self._report(item, eviction or lost[0], holds_queues=False)
                return
            username = await reconcile(item, broker, survey, self._memories[item.uid])
        except NotReadyError as error:
            if error.reason is Reason.BROKER_UNREACHABLE:
                lost.append(error)
            if isinstance(error, KubernetesError) and self._is_in_place(item):
                log.warning("%s", error)
                self._unfinished, self._resynced_at = True, -inf
            else:
                self._report(item, error, holds_queues=not eviction and _is_claimed(item, survey))
        except Exception:
            # One policy's surprise must not stop the others.
            log.exception("Cannot reconcile %s", "/".join(item.key))
            failure = NotReadyError(Reason.INTERNAL_ERROR, "The operator failed. Its log has the details.")
            self._report(item, failure, holds_queues=False)
        else:
            self._report(item, None, holds_queues=True, username=username)

    async def _remove_users(self, survey: Survey, users: Iterable[User]) -> None:
        try:
            for user in users:
                log.info("Removing %s", user)
                await survey.admin.apply([Remove(user)])
        except NotReadyError as error:
            log.warning("%s", error)
            self._unfinished = True

    async def _remove_users_with_last_login(self, admin: Admin) -> None:
        """A namespace's deletion takes the policies, the broker and its Secret in any order."""
        with suppress(NotReadyError):
            survey = await self._look(admin)
            await self._remove_users(survey, orphaned_users(survey))

    def _is_in_place(self, item: Stored[PoisonPolicy]) -> bool:
        outcome = self.outcomes.get(item.key)
        return outcome is not None and (outcome.uid, outcome.generation, outcome.problem) == (
            item.uid,
            item.generation,
            None,
        )

    def _report_broker(self, broker: Stored[MessageBroker], error: NotReadyError | None) -> None:
        outcome = Outcome(broker.uid, broker.generation, Problem.of(error) if error else None)
        if outcome != self.broker_outcome:
            log.info("MessageBroker %s: %s", "/".join(self.key), error or "ready")
            self.broker_outcome = outcome
            self.news.set()

    def _report(
        self,
        item: Stored[PoisonPolicy],
        error: NotReadyError | None,
        *,
        holds_queues: bool,
        username: str | None = None,
    ) -> None:
        before = self.outcomes.get(item.key)
        outcome = Outcome(item.uid, item.generation, Problem.of(error) if error else None)
        with suppress(NotReadyError):
            # Sidecars go on running while an edit is refused.
            username = before.username if error and before else username
            outcome = replace(outcome, policy=item.model, holds_queues=holds_queues, username=username)
        self._unfinished |= error is not None and error.reason not in STALLING
        if outcome != before:
            log.info("%s: %s", "/".join(item.key), error or "ready")
            self.outcomes[item.key] = outcome
            self.news.set()


def _is_claimed(item: Stored[PoisonPolicy], survey: Survey) -> bool:
    claim = survey.observed.claims.get(item.model.queue)
    return claim is not None and (claim.namespace, claim.policy) == item.key
