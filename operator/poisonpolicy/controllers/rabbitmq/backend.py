"""RabbitMQ, as the topology loop and the status loop see it."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import Rewind
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.rabbitmq.admin import Admin
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.controllers.backend import Actions, Item
from poisonpolicy.controllers.conditions import Counts
from poisonpolicy.controllers.outcome import Outcome, Placed
from poisonpolicy.controllers.rabbitmq.counting import (
    Listing,
    count_dead_letters,
    count_the_rest,
    take_listing,
)
from poisonpolicy.controllers.rabbitmq.policy import Look, Memory, reconcile, tear_down
from poisonpolicy.controllers.rabbitmq.tenants import evictions, orphaned_users, unused_users
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Key
from poisonpolicy.topology import narrow
from poisonpolicy.topology.objects import Remove, User
from poisonpolicy.topology.users import Users

_COUNTED_AT_ONCE = 50

log = logging.getLogger(__name__)


class RabbitMQBackend:
    def __init__(self, resources: Resources, login: Login, installation: str) -> None:
        self.login = login
        self._resources = resources
        self._admin = Admin(login)
        self._users = Users(installation, login.spec.vhost)
        # By policy uid.
        self._memories: defaultdict[str, Memory] = defaultdict(Memory)
        self._listing: Listing | None = None

    @property
    def version(self) -> str | None:
        return self._admin.version

    async def survey(self, broker: MessageBroker) -> "_Survey":
        try:
            return _Survey(broker, await self._look(), self._memories)
        except NotReadyError:
            self._memories.clear()
            raise

    async def survey_for_new(
        self, broker: MessageBroker, new: Sequence[PoisonPolicy], everyone: Sequence[PoisonPolicy]
    ) -> "_Survey | None":
        if not narrow.stand_alone(new, everyone):
            return None
        seen = [self._memories[it.metadata.uid].private_queues for it in new]
        names = narrow.names_of(new, self._users, chain.from_iterable(filter(None, seen)))
        now, observed = time.monotonic(), await self._admin.observe_named(names)
        if not all(
            narrow.shows_all(it, observed, self._users, before) for it, before in zip(new, seen, strict=True)
        ):
            return None
        return _Survey(broker, Look(self._resources, self._admin, self._users, observed, now), self._memories)

    async def count(self, outcomes: Sequence[Outcome], *, afresh: bool) -> Mapping[str, Counts]:
        listing = await self._listed(afresh=afresh)
        readings = await self._admin.gauge.read_all([it.policy.queue for it in outcomes if it.policy])
        return {
            it.uid: count_the_rest(it.policy, it.placed.username, readings[it.policy.queue], listing)
            for it in outcomes
            if it.policy
        }

    async def count_dead_letters(
        self, outcomes: Sequence[Outcome], actions: Actions
    ) -> dict[str, int | None]:
        listing, counts = await self._listed(afresh=False), {}
        # A few at a time, or an action could begin and end unseen between the two looks at its floor.
        for start in range(0, len(outcomes), _COUNTED_AT_ONCE):
            some = outcomes[start : start + _COUNTED_AT_ONCE]
            queues = {it.uid: it.policy.dead_letter_queue for it in some if it.policy}
            floors = {uid: actions.dead_letters_at_least(uid) for uid in queues}
            readings = await self._admin.gauge.read_all(list(queues.values()))
            for uid, queue in queues.items():
                counted = count_dead_letters(queue, readings[queue], listing)
                floor = max(floors[uid], actions.dead_letters_at_least(uid))
                counts[uid] = max(counted or 0, floor) if floor else counted
        return counts

    async def forget_departed(self) -> None:
        look = await self._look()
        await _remove(look, orphaned_users(look))

    async def close(self) -> None:
        await self._admin.close()

    async def _look(self) -> Look:
        now = time.monotonic()
        return Look(self._resources, self._admin, self._users, await self._admin.observe(), now)

    async def _listed(self, *, afresh: bool) -> Listing:
        if afresh or self._listing is None:
            self._listing = await take_listing(self._admin)
        return self._listing


@dataclass(slots=True)
class _Survey:
    broker: MessageBroker
    look: Look
    memories: defaultdict[str, Memory]
    # Kept for `tidy` to raise, since a user that cannot be removed must not stop the policies.
    failure: NotReadyError | None = None

    async def evictions(self, oldest_first: Sequence[PoisonPolicy]) -> Mapping[Key, NotReadyError]:
        return evictions(oldest_first, self.look)

    async def prepare(self, due: Sequence[Item]) -> None:
        try:
            await _remove(self.look, orphaned_users(self.look))
        except NotReadyError as error:
            self.failure = error

    async def reconcile(self, item: Item, rewind: Rewind | None) -> Placed:
        return Placed(await reconcile(item, self.broker, self.look, self.memories[item.uid]), rewind=rewind)

    async def tear_down(self, item: Item) -> None:
        await tear_down(item, self.look)

    def is_claimed(self, item: Item) -> bool:
        claim = self.look.observed.claims.get(item.model.queue)
        return claim is not None and (claim.namespace, claim.policy) == item.key

    async def tidy(self, outcomes: Mapping[Key, Outcome]) -> None:
        for uid in self.memories.keys() - {it.uid for it in self.look.resources.policies}:
            del self.memories[uid]
        await _remove(self.look, unused_users(self.look, outcomes))
        if self.failure:
            raise self.failure


async def _remove(look: Look, users: Iterable[User]) -> None:
    for user in users:
        log.info("Removing %s", user)
        await look.admin.apply([Remove(user)])
