"""The status controller of one broker. It is the only writer of its status, and of its policies'.

Counting a large fleet takes seconds, so one loop does that, and another publishes new outcomes meanwhile.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf

from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.controllers.backend import Actions
from poisonpolicy.controllers.conditions import Counts, broker_status, policy_status
from poisonpolicy.controllers.events import warn
from poisonpolicy.controllers.outcome import Outcome
from poisonpolicy.controllers.pacing import Pace
from poisonpolicy.controllers.sharing import for_each, rest_after
from poisonpolicy.controllers.topology import TopologyController
from poisonpolicy.kube.client import KubernetesError, timestamp
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Key

# Both grow with the number of policies, so that counting takes a bounded share of the time.
_DEAD_LETTER_SECONDS, _DEAD_LETTER_SECONDS_EACH = 1.0, 0.03
_LISTING_SECONDS, _LISTING_SECONDS_EACH = 3.0, 0.05
# The time between two counts of dead letters stays at this for as long as a third of that share allows.
_PROMPT_DEAD_LETTER_SECONDS = 3.0
_WRITES_AT_ONCE = 8

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Tally:
    key: Key
    outcome: Outcome
    counts: Counts = field(default_factory=Counts)
    # Whether all the counts have been read for this outcome.
    is_counted: bool = False
    pace: Pace = field(default_factory=Pace)
    had_dead_letters: bool = False
    # What status was last found to be right for, to spare composing it again.
    agreed: object = None
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


class StatusController:
    def __init__(self, resources: Resources, topology: TopologyController, actions: Actions) -> None:
        self._actions = actions
        self._resources = resources
        self._topology = topology
        # By policy uid.
        self._tallies: dict[str, _Tally] = {}
        self._counting = False
        self._writing_broker = asyncio.Lock()

    def counts(self, outcome: Outcome) -> Counts:
        tally = self._tallies.get(outcome.uid)
        return tally.counts if tally else Counts()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_outcomes())
            tasks.create_task(self._keep_counting())

    async def _follow_outcomes(self) -> None:
        news = self._topology.news
        while await news.wait():
            news.clear()
            outcomes = dict(self._topology.outcomes)
            fresh = {
                key: it
                for key, it in outcomes.items()
                if it.uid not in self._tallies or self._tallies[it.uid].outcome is not it
            }
            counts = await self._count([*fresh.values()], [*fresh.values()], relist=False)
            for key, outcome in fresh.items():
                tally = self._tallies.setdefault(outcome.uid, _Tally(key, outcome))
                tally.outcome = outcome
                tally.counts, tally.is_counted = counts.get(outcome.uid, Counts()), outcome.uid in counts
            self._tallies = {it.uid: self._tallies[it.uid] for it in outcomes.values()}
            await self._publish_all([self._tallies[it.uid] for it in fresh.values()])
            await rest_after(len(outcomes))

    async def _keep_counting(self) -> None:
        """It also makes the writes that failed, or that had to wait."""
        listed_at = -inf
        while True:
            began, tallies = time.monotonic(), [*self._tallies.values()]
            relist = began - listed_at >= max(_LISTING_SECONDS, _LISTING_SECONDS_EACH * len(tallies))
            listed_at = began if relist else listed_at
            outcomes = [it.outcome for it in tallies]
            whole = [it.outcome for it in tallies if relist or not it.is_counted]
            counts = await self._count(outcomes, whole, relist=relist)
            for tally, outcome in zip(tallies, outcomes, strict=True):
                if tally.outcome is outcome:
                    tally.counts, tally.is_counted = counts.get(outcome.uid, Counts()), outcome.uid in counts
            await self._publish_all(tallies)
            share = _DEAD_LETTER_SECONDS_EACH * len(tallies)
            interval = max(_DEAD_LETTER_SECONDS, min(share, _PROMPT_DEAD_LETTER_SECONDS), share / 3)
            await asyncio.sleep(max(0.1, began + interval - time.monotonic()))

    async def _count(
        self, outcomes: Sequence[Outcome], whole: Sequence[Outcome], *, relist: bool
    ) -> dict[str, Counts]:
        """Read everything for `whole`, and dead letters for all. What cannot be counted is left out."""
        backend, held = self._topology.backend, _holding(outcomes)
        self._counting &= backend is not None
        if not (backend and held):
            return {}
        try:
            rest = await backend.count(_holding(whole), afresh=relist or not self._counting)
            dead = await backend.count_dead_letters(held, self._actions)
        except NotReadyError as error:
            if backend is not self._topology.backend:
                # The login changed under us, and the old one's connections were closed.
                return await self._count(outcomes, whole, relist=relist)
            log.warning("Cannot count for MessageBroker %s: %s", "/".join(self._topology.key), error)
            self._topology.wake()
            self._counting = False
            return {}
        self._counting = True
        return {it.uid: replace(rest.get(it.uid, self.counts(it)), dead_letters=dead[it.uid]) for it in held}

    async def _publish_all(self, tallies: Sequence[_Tally]) -> None:
        async def publish(tally: _Tally) -> None:
            async with tally.writing:
                await self._publish(tally)

        async with self._writing_broker:
            await self._publish_broker()
        await for_each(tallies, publish, at_once=_WRITES_AT_ONCE)

    async def _publish_broker(self) -> None:
        brokers, outcome = self._resources.brokers, self._topology.broker_outcome
        backend = self._topology.backend
        broker = brokers.get(self._topology.key)
        if broker and outcome and broker.uid == outcome.uid:
            status = broker_status(outcome, backend.version if backend else None, broker.status, timestamp())
            if status != broker.status:
                try:
                    await brokers.patch_status(broker, status)
                except KubernetesError as error:
                    log.warning("%s", error)

    async def _publish(self, tally: _Tally) -> None:
        item, outcome = self._resources.policies.get(tally.key), tally.outcome
        if item is None or item.uid != outcome.uid or tally.agreed == (item, outcome, tally.counts):
            return
        old, new = item.status, policy_status(outcome, tally.counts, item.status, timestamp())
        if "deadLetters" in old:
            tally.had_dead_letters = bool(old["deadLetters"])
        tally.agreed = (item, outcome, tally.counts) if old == new else None
        if old == new or not tally.pace.allows(old, new, time.monotonic()):
            return
        try:
            await self._resources.policies.patch_status(item, new)
        except KubernetesError as error:
            log.warning("%s", error)
            return
        tally.pace.record(old, new, time.monotonic())
        if new.get("deadLetters") and not tally.had_dead_letters:
            kind = "topic" if "group" in new else "queue"
            message = f"Messages have been dead-lettered to {kind} {new['deadLetterQueue']}."
            await warn(self._resources.kube, item, Reason.DEAD_LETTERS_PRESENT, message)


def _holding(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [it for it in outcomes if it.policy and it.holds_queues]
