"""The topology controller of one broker. Each broker has its own, so a dead one delays no other.

A pass takes one look at the broker and reconciles the policies that are due against it: those that changed,
those that are not ready and, every so often, all of them, which is how drift is found.

That look takes seconds on a broker with many policies, so a few new or edited ones are welcomed with a
narrower look of their own, even in the middle of a pass.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from math import inf

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.settings import Rewind
from poisonpolicy.api.status import STALLING, NotReadyError, Reason
from poisonpolicy.brokers.kafka.endpoint import Endpoint
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.controllers.backend import Backend, Item, Survey
from poisonpolicy.controllers.credentials import broker_login
from poisonpolicy.controllers.metrics import PASS_SECONDS
from poisonpolicy.controllers.outcome import Outcome, Placed, Problem
from poisonpolicy.controllers.passes import Pass
from poisonpolicy.controllers.policy import FINALIZER, deletes_queues, set_finalizer
from poisonpolicy.controllers.rabbitmq.backend import RabbitMQBackend
from poisonpolicy.controllers.sharing import for_each
from poisonpolicy.controllers.tenants import admit
from poisonpolicy.kube.client import KubernetesError
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Key, Stored
from poisonpolicy.topology.access import check_access

# A look costs in proportion to the policies, so the time between two grows with them, up to a limit.
_RESYNC_SECONDS, _RESYNC_SECONDS_EACH, _LONGEST_RESYNC_SECONDS = 10.0, 0.05, 40.0
_FIRST_RETRY_SECONDS = 0.5
_AT_ONCE = 32
# A check that finds nothing hardly waits, so more at once would only make the event loop slow to turn.
_CHECKS_AT_ONCE = 8
# Hundreds of new policies take the broker minutes. Drift must not wait for them all.
_LONGEST_PASS_SECONDS = 15
# A narrow look is worth its requests if there are this many policies for each new or edited one.
_POLICIES_FOR_A_NEWCOMER = 10

# With the broker or its Secret gone, nothing can be deleted, and waiting would hang a namespace's deletion.
_OUT_OF_REACH_FOR_GOOD = (Reason.BROKER_NOT_FOUND, Reason.SECRET_NOT_FOUND, Reason.VHOST_NOT_FOUND)

log = logging.getLogger(__name__)


class TopologyController:
    def __init__(self, resources: Resources, key: Key, installation: str) -> None:
        self.key = key
        self.outcomes: dict[Key, Outcome] = {}
        self.broker_outcome: Outcome | None = None
        # None while the broker cannot be used.
        self.backend: Backend | None = None
        # Set when an outcome changes.
        self.news = asyncio.Event()
        self._resources = resources
        self._installation = installation
        self._policies: list[Key] = []
        self._revisions: object = None
        self._rewinds: Mapping[str, Rewind] = {}
        self._last_backend: Backend | None = None
        # One is for the loop, and one for whoever welcomes policies while the loop is in a pass.
        self._woken, self._knocked = asyncio.Event(), asyncio.Event()
        self._look_wanted = False
        self._resynced_at = -inf
        self._unfinished = False

    def assign(self, policies: list[Item], rewinds: Mapping[str, Rewind]) -> None:
        """`rewinds` are by policy uid."""
        broker = self._resources.brokers.get(self.key)
        revisions = (broker and broker.revision, [item.revision for item in policies], rewinds)
        self._rewinds = rewinds
        self._policies = [item.key for item in policies]
        if revisions != self._revisions:
            self._revisions = revisions
            self._woken.set()
            self._knocked.set()

    def wake(self) -> None:
        """Ask for a pass, though no resource has changed."""
        self._look_wanted = True
        self._woken.set()

    async def run(self) -> None:
        """Return once the broker and all its policies are gone."""
        retry = _FIRST_RETRY_SECONDS
        try:
            while True:
                self._woken.clear()
                await self._welcome(Pass([]))
                broker, items = self._resources.brokers.get(self.key), self._items()
                interval = min(
                    max(_RESYNC_SECONDS, _RESYNC_SECONDS_EACH * len(items)), _LONGEST_RESYNC_SECONDS
                )
                if not self._is_working(broker) or self._is_anything_due(items, interval):
                    with PASS_SECONDS.time():
                        await self._pass_while_welcoming(broker, Pass(items), interval)
                if not (broker or items or self._woken.is_set()):
                    return
                retry = min(retry * 2, interval) if self._unfinished else _FIRST_RETRY_SECONDS
                wait = retry if self._unfinished else self._resynced_at + interval - time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(wait, _FIRST_RETRY_SECONDS)):
                        await self._woken.wait()
                    retry = _FIRST_RETRY_SECONDS
        finally:
            if self._last_backend:
                await self._last_backend.close()

    def _items(self) -> list[Item]:
        return list(filter(None, map(self._resources.policies.get, self._policies)))

    def _is_working(self, broker: Stored[MessageBroker] | None) -> bool:
        return bool(broker and self.backend and self.broker_outcome == Outcome(broker.uid, broker.generation))

    def _is_anything_due(self, items: list[Item], interval: float) -> bool:
        return (
            self._look_wanted
            or self._unfinished
            or time.monotonic() - self._resynced_at >= interval
            or len(self.outcomes) != len(items)
            or any(item.deleting or not self._is_in_place(item) for item in items)
        )

    async def _pass_while_welcoming(
        self, broker: Stored[MessageBroker] | None, current: Pass, interval: float
    ) -> None:
        async with asyncio.TaskGroup() as tasks:
            passing = tasks.create_task(self._pass(broker, current, interval))
            passing.add_done_callback(lambda _: self._knocked.set())
            while not passing.done():
                await self._knocked.wait()
                async with current.turn:
                    await self._welcome(current)

    async def _welcome(self, current: Pass) -> None:
        """Reconcile the new and edited policies, if they are few and a narrow look will do."""
        self._knocked.clear()
        broker, items, backend = self._resources.brokers.get(self.key), self._items(), self.backend
        untried = [item for item in items if not self._has_been_tried(item)]
        if not 0 < len(untried) <= min(len(items) // _POLICIES_FOR_A_NEWCOMER, _AT_ONCE):
            return
        new = [it for it in untried if current.can_spare(it)]
        if not (broker and backend and new and self._is_working(broker)):
            return
        # The full look will meet any error too, and report it.
        with suppress(NotReadyError):
            admitted, refused = admit(
                [*{it.uid: it for it in (*current.items, *items)}.values()], broker.model
            )
            new = [item for item in new if not item.deleting and item.key not in refused]
            if new and (
                survey := await backend.survey_for_new(broker.model, [it.model for it in new], admitted)
            ):
                current.give_up(new)
                await for_each(new, lambda item: self._reconcile(item, survey, None, []), at_once=_AT_ONCE)
                await self._tidy(survey)

    async def _pass(self, broker: Stored[MessageBroker] | None, current: Pass, interval: float) -> None:
        self._unfinished = self._look_wanted = False
        items = current.items
        departed = self.outcomes.keys() - {item.key for item in items}
        self.outcomes = {key: outcome for key, outcome in self.outcomes.items() if key not in departed}
        if departed:
            self.news.set()
        now = time.monotonic()
        try:
            survey = await self._survey(broker, current)
            assert broker
            working = (Outcome(broker.uid, broker.generation), self._last_backend)
            resync = working != (self.broker_outcome, self.backend) or now - self._resynced_at >= interval
            admitted, evicted = admit(items, broker.model)
            evicted.update(await survey.evictions(admitted))
            async with current.turn:
                items = current.keep_the_rest()
            changed = [
                item for item in items if item.key in evicted or item.deleting or not self._is_in_place(item)
            ]
            # Those that have failed come last, or they could use up every pass.
            changed.sort(key=lambda item: item.key not in evicted and self._has_been_tried(item))
            checked = set(items) - set(changed) if resync else set()
            await survey.prepare([item for item in (*changed, *checked) if item.key not in evicted])
        except NotReadyError as error:
            async with current.turn:
                await self._without_broker(broker, current.keep_the_rest(), error)
            if error.reason in _OUT_OF_REACH_FOR_GOOD and self._last_backend and departed:
                # A namespace's deletion takes the policies, the broker and its Secret in any order.
                with suppress(NotReadyError):
                    await self._last_backend.forget_departed()
            return
        self.backend = self._last_backend
        self._report_broker(broker, None)
        if resync:
            self._resynced_at = now
        lost: list[NotReadyError] = []

        async def reconcile(item: Item) -> None:
            await current.take(item, lambda: self._reconcile(item, survey, evicted.get(item.key), lost))
            if (latest := self._resources.policies.get(item.key)) and latest.generation != item.generation:
                # It was edited, perhaps while it could not be spared.
                self._knocked.set()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(for_each(self._while_there_is_time(changed), reconcile, at_once=_AT_ONCE))
            tasks.create_task(for_each(checked, reconcile, at_once=_CHECKS_AT_ONCE))
        if not lost:
            async with current.turn:
                await self._tidy(survey)

    async def _tidy(self, survey: Survey) -> None:
        try:
            await survey.tidy(self.outcomes)
        except NotReadyError as error:
            log.warning("%s", error)
            self._unfinished = True

    def _while_there_is_time(self, items: list[Item]) -> Iterator[Item]:
        began = time.monotonic()
        for item in items:
            if time.monotonic() - began > _LONGEST_PASS_SECONDS:
                self.wake()
                return
            yield item

    async def _survey(self, broker: Stored[MessageBroker] | None, current: Pass) -> Survey:
        if broker is None:
            raise NotReadyError(
                Reason.BROKER_NOT_FOUND,
                f"MessageBroker {'/'.join(self.key)} does not exist. Apply it, or correct spec.broker.",
            )
        login = await broker_login(self._resources.kube, broker.model)
        old = self._last_backend
        if old and old.login == login:
            return await old.survey(broker.model)
        self._last_backend = self._open(login)
        try:
            return await self._last_backend.survey(broker.model)
        finally:
            # Only now, so that counting goes on while credentials are rotated, and not under a newcomer.
            async with current.turn:
                self.backend = self._last_backend if type(self.backend) is type(self._last_backend) else None
                self._resynced_at = -inf
                if old:
                    await old.close()

    def _open(self, login: Login | Endpoint) -> Backend:
        if isinstance(login, Login):
            return RabbitMQBackend(self._resources, login, self._installation)
        # Only now, so that an operator with no Kafka does without its client's memory.
        from poisonpolicy.controllers.kafka.backend import KafkaBackend

        return KafkaBackend(self._resources, login)

    async def _without_broker(
        self, broker: Stored[MessageBroker] | None, items: list[Item], error: NotReadyError
    ) -> None:
        self._unfinished = True
        if isinstance(error, KubernetesError) and self.backend:
            # That says nothing of the broker, so what was ready stays ready.
            log.warning("%s", error)
            return
        self.backend = None
        if broker:
            self._report_broker(broker, error)
        for item in items:
            problem = error
            try:
                if not deletes_queues(item) or (item.deleting and error.reason in _OUT_OF_REACH_FOR_GOOD):
                    await set_finalizer(self._resources, item, present=False)
                if broker:
                    # A namespace with no access learns nothing of the broker's state.
                    check_access(item.model, broker.model)
            except NotReadyError as own:
                problem = own
            self._report(item, problem, holds_queues=False)

    async def _reconcile(
        self,
        item: Item,
        survey: Survey,
        eviction: NotReadyError | None,
        lost: list[NotReadyError],
    ) -> None:
        """`lost` holds the error once the broker stops answering, so that the rest need not wait for it."""
        try:
            if item.deleting:
                if FINALIZER in item.finalizers and deletes_queues(item) and not eviction:
                    await survey.tear_down(item)
                await set_finalizer(self._resources, item, present=False)
                return
            await set_finalizer(self._resources, item, present=deletes_queues(item) and not eviction)
            if eviction or lost:
                self._report(item, eviction or lost[0], holds_queues=False)
                return
            placed = await survey.reconcile(item, self._rewinds.get(item.uid))
        except NotReadyError as error:
            if error.reason is Reason.BROKER_UNREACHABLE:
                lost.append(error)
            if isinstance(error, KubernetesError) and self._is_in_place(item):
                log.warning("%s", error)
                self._unfinished, self._resynced_at = True, -inf
            else:
                self._report(item, error, holds_queues=not eviction and survey.is_claimed(item))
        except Exception:
            # One policy's surprise must not stop the others.
            log.exception("Cannot reconcile %s", "/".join(item.key))
            failure = NotReadyError(Reason.INTERNAL_ERROR, "The operator failed. Its log has the details.")
            self._report(item, failure, holds_queues=False)
        else:
            self._report(item, None, holds_queues=True, placed=placed)

    def _has_been_tried(self, item: Item) -> bool:
        outcome = self.outcomes.get(item.key)
        return outcome is not None and (outcome.uid, outcome.generation) == (item.uid, item.generation)

    def _is_in_place(self, item: Item) -> bool:
        if not self._has_been_tried(item):
            return False
        outcome = self.outcomes[item.key]
        return outcome.problem is None and outcome.placed.rewind == self._rewinds.get(item.uid)

    def _report_broker(self, broker: Stored[MessageBroker], error: NotReadyError | None) -> None:
        outcome = Outcome(broker.uid, broker.generation, Problem.of(error) if error else None)
        if outcome != self.broker_outcome:
            log.info("MessageBroker %s: %s", "/".join(self.key), error or "ready")
            self.broker_outcome = outcome
            self.news.set()

    def _report(
        self,
        item: Item,
        error: NotReadyError | None,
        *,
        holds_queues: bool,
        placed: Placed | None = None,
    ) -> None:
        before = self.outcomes.get(item.key)
        outcome = Outcome(item.uid, item.generation, Problem.of(error) if error else None)
        with suppress(NotReadyError):
            placed = placed or (before.placed if before else Placed())
            outcome = replace(outcome, policy=item.model, holds_queues=holds_queues, placed=placed)
        self._unfinished |= error is not None and error.reason not in STALLING
        if outcome != before:
            log.info("%s: %s", "/".join(item.key), error or "ready")
            self.outcomes[item.key] = outcome
            self.news.set()
