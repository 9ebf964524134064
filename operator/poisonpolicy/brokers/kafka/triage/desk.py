"""Triage of a dead-letter topic, as the action controller sees it."""

from poisonpolicy.api.action import Cursor
from poisonpolicy.brokers.kafka.triage.cluster import Locate, connect
from poisonpolicy.brokers.kafka.triage.moving import Move
from poisonpolicy.brokers.kafka.triage.reading import Reader
from poisonpolicy.triage.desk import Extent, Order
from poisonpolicy.triage.filters import Test
from poisonpolicy.triage.findings import Count

# Memory sets no bound here, but somebody is waiting for the answer.
MOST_READ, _MOST_READ_BYTES = 500_000, 2 * 2**30


class TopicDesk:
    """`locate` is asked before each step, since the policy and the broker's credentials can change."""

    def __init__(self, locate: Locate, most_read: int = MOST_READ) -> None:
        self._locate = locate
        self._most_read = most_read
        self.at_least = 0
        self.exactly: int | None = None

    async def count(self) -> int:
        endpoint, policy = self._locate()
        async with connect(endpoint) as cluster:
            return sum(map(len, await cluster.spans(await cluster.topic(policy.dead_letter_queue))))

    async def browse(self, selects: Test, findings: Count) -> Extent:
        endpoint, policy = self._locate()
        async with connect(endpoint) as cluster:
            topic = await cluster.topic(policy.dead_letter_queue)
            spans, examined, size = await cluster.spans(topic), 0, 0
            async for dead in await Reader.of(cluster, topic, dict(enumerate(spans))):
                if findings.full or examined == self._most_read or size > _MOST_READ_BYTES:
                    return Extent(sum(map(len, spans)), examined, capped=not findings.full)
                examined, size = examined + 1, size + dead.letter.size
                if selects(dead):
                    findings.add(dead)
            # Transaction markers have offsets too, so only a full reading gives the true count.
            return Extent(examined, examined)

    async def first_cursor(self, policy_uid: str) -> Cursor:
        endpoint, policy = self._locate()
        async with connect(endpoint) as cluster:
            topic = await cluster.topic(policy.dead_letter_queue)
            spans = await cluster.spans(topic)
            cursor = {
                "topicId": topic.id,
                "stretches": [
                    {"partition": partition, "next": span.start, "cut": span.stop, "end": span.stop}
                    for partition, span in enumerate(spans)
                    if span
                ],
                "deadLetterEnds": await cluster.ends(topic),
                "replayEnds": await cluster.ends(await cluster.topic(policy.replay_topic)),
            }
        return Cursor.model_validate(
            {"policyUid": policy_uid, "ahead": sum(map(len, spans)), "kafka": cursor}
        )

    def mover(self, order: Order) -> Move:
        return Move(self._locate, order, self._counted)

    async def close(self) -> None:
        self.exactly = None

    def _counted(self, dead_letters: int | None) -> None:
        self.exactly = dead_letters
