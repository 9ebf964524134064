"""Kafka, as the topology loop and the status loop see it."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from poisonpolicy.api.action import FINISHED
from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.brokers.kafka.admin_claims import ClaimLog
from poisonpolicy.brokers.kafka.admin_client import Client
from poisonpolicy.brokers.kafka.admin_offsets import Offsets, Partition
from poisonpolicy.brokers.kafka.endpoint import Endpoint
from poisonpolicy.controllers.backend import Actions
from poisonpolicy.controllers.conditions import Counts
from poisonpolicy.controllers.kafka.counting import Listing, consumed_replays, count, start_time
from poisonpolicy.controllers.kafka.survey import KafkaSurvey, Memory
from poisonpolicy.controllers.outcome import Outcome
from poisonpolicy.kube.resources import Resources


class KafkaBackend:
    version = None

    def __init__(self, resources: Resources, login: Endpoint) -> None:
        self.login = login
        self._resources = resources
        self._client = Client(login)
        # A connection answers in order, and a new policy must not queue behind the requests for every group.
        self._counting_client = Client(login)
        self._offsets = Offsets(self._counting_client)
        self._claim_log = ClaimLog(self._client)
        # By policy uid.
        self._memories: defaultdict[str, Memory] = defaultdict(Memory)

    async def survey(self, broker: MessageBroker) -> KafkaSurvey:
        survey = KafkaSurvey(self._resources, broker, self._client, self._claim_log, self._memories)
        await survey.begin()
        return survey

    async def survey_for_new(
        self, broker: MessageBroker, new: Sequence[PoisonPolicy], everyone: Sequence[PoisonPolicy]
    ) -> KafkaSurvey | None:
        """Beside a pass, it is like another MessageBroker for the cluster: claims settle who gets a name."""
        survey = await self.survey(broker)
        return survey if await survey.prepare_newcomers(new, everyone) else None

    async def count(self, outcomes: Sequence[Outcome], *, afresh: bool) -> Mapping[str, Counts]:
        policies = {it.uid: it.policy for it in outcomes if it.policy}
        groups = [it.group for it in policies.values()]
        # Commits before spans, so that none lies beyond the end of its partition.
        commits = await self._offsets.commits(groups)
        spans = await self._offsets.spans(
            [name for it in policies.values() for name in (it.queue, it.replay_topic)]
        )
        # A coordinator that was silent is not waited for twice.
        listing = Listing(spans, commits, await self._offsets.members(commits))
        for uid, policy in policies.items():
            self._memories[uid].sees_group = policy.group in commits
        counts = {
            uid: count(policy, listing, await self._at_start_time(policy, listing), int(time.time() * 1000))
            for uid, policy in policies.items()
        }
        await self._erase_consumed_replays([*policies.values()], listing)
        return counts

    async def count_dead_letters(
        self, outcomes: Sequence[Outcome], actions: Actions
    ) -> dict[str, int | None]:
        topics = {it.uid: it.policy.dead_letter_queue for it in outcomes if it.policy}
        # While an action runs, the topic holds both the dead letters that stay and their copies.
        before = {uid: actions.dead_letters_exactly(uid) for uid in topics}
        spans = await self._offsets.spans(topics.values())
        counts = {}
        for uid, topic in topics.items():
            stored = sum(map(len, spans[topic])) if topic in spans else None
            known = (actions.dead_letters_exactly(uid), before[uid], stored)
            counts[uid] = next((it for it in known if it is not None), None)
        return counts

    async def forget_departed(self) -> None:
        """There is nothing to do: the operator makes no users here."""

    async def close(self) -> None:
        await self._claim_log.close()
        await self._client.close()
        await self._counting_client.close()

    async def _at_start_time(self, policy: PoisonPolicy, listing: Listing) -> Mapping[Partition, int]:
        start, spans = start_time(policy, listing), listing.spans.get(policy.queue, ())
        return await self._offsets.at({(policy.queue, it): start for it in range(len(spans)) if start >= 0})

    async def _erase_consumed_replays(self, policies: Sequence[PoisonPolicy], listing: Listing) -> None:
        """Nothing expires there, and a group whose offsets have expired would be given them all again."""
        # An interrupted replay looks there for the copies that it has made.
        busy = {
            (it.key[0], it.spec.get("policy"))
            for it in self._resources.actions
            if it.status.get("phase") not in FINISHED
        }
        idle = (it for it in policies if (it.metadata.namespace, it.metadata.name) not in busy)
        await self._offsets.erase(dict(pair for it in idle for pair in consumed_replays(it, listing).items()))
