"""The status controller of one broker. It is the only writer of its status, and of its policies'."""

import asyncio
import logging
import time
from contextlib import suppress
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
    counts: Counts = field(default_factory=Counts)
    # The outcome that the counts were last read for in full.
    outcome: Outcome | None = None
    pace: Pace = field(default_factory=Pace)
    had_dead_letters: bool = False
    # What status was last found to be right for, to spare composing it again.
    agreed: object = None


class StatusController:
    def __init__(self, resources: Resources, topology: TopologyController, actions: Actions) -> None:
        self._actions = actions
        self._resources = resources
        self._topology = topology
        self._tallies: dict[str, _Tally] = {}
        self._counting = False
        self._listed_at = self._swept_at = -inf

    def counts(self, outcome: Outcome) -> Counts:
        return self._tallies.get(outcome.uid, _Tally()).counts

    async def run(self) -> None:
        news = self._topology.news
        while True:
            news.clear()
            outcomes = dict(self._topology.outcomes)
            self._tallies = {it.uid: self._tallies.get(it.uid) or _Tally() for it in outcomes.values()}
            share = _DEAD_LETTER_SECONDS_EACH * len(outcomes)
            interval = max(_DEAD_LETTER_SECONDS, min(share, _PROMPT_DEAD_LETTER_SECONDS), share / 3)
            await self._count(list(outcomes.values()), interval)
            await self._publish_broker()
            await for_each(outcomes.items(), lambda it: self._publish(*it), at_once=_WRITES_AT_ONCE)
            await rest_after(len(outcomes))
            with suppress(TimeoutError):
                async with asyncio.timeout(max(0.1, self._swept_at + interval - time.monotonic())):
                    await news.wait()

    async def _count(self, outcomes: list[Outcome], interval: float) -> None:
        """Read what is due: everything for a new outcome, and for the others what the clock says."""
        backend, now = self._topology.backend, time.monotonic()
        sweep = now - self._swept_at >= interval
        relist = sweep and now - self._listed_at >= max(
            _LISTING_SECONDS, _LISTING_SECONDS_EACH * len(outcomes)
        )
        self._swept_at = now if sweep else self._swept_at
        self._listed_at = now if relist else self._listed_at
        held = [it for it in outcomes if it.policy and it.holds_queues] if backend else []
        whole = [it for it in held if relist or self._tallies[it.uid].outcome != it]
        try:
            if backend and held:
                rest = await backend.count(whole, afresh=relist or not self._counting)
                dead = await backend.count_dead_letters(held if sweep else whole, self._actions)
                for outcome in held if sweep else whole:
                    tally = self._tallies[outcome.uid]
                    tally.counts = replace(
                        rest.get(outcome.uid, tally.counts), dead_letters=dead[outcome.uid]
                    )
                    tally.outcome = outcome
        except NotReadyError as error:
            if backend is not self._topology.backend:
                # The login changed under us, and the old one's connections were closed.
                await self._count(outcomes, interval)
                return
            log.warning("Cannot count for MessageBroker %s: %s", "/".join(self._topology.key), error)
            self._topology.wake()
            held = []
        self._counting = bool(held)
        for uid in self._tallies.keys() - {it.uid for it in held}:
            self._tallies[uid].counts, self._tallies[uid].outcome = Counts(), None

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

    async def _publish(self, key: Key, outcome: Outcome) -> None:
        item, tally = self._resources.policies.get(key), self._tallies[outcome.uid]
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
