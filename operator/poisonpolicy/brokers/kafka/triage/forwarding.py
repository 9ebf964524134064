"""Copying dead letters to one topic, without repeating a copy that an interrupted action has made."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.kafka.admin_client import refused
from poisonpolicy.brokers.kafka.letters import Copy
from poisonpolicy.brokers.kafka.triage.cluster import PATIENCE_SECONDS, Cluster
from poisonpolicy.brokers.kafka.triage.reading import Reader
from poisonpolicy.topology.kafka.objects import Topic

_LARGEST_BATCH = 2**18
# More than our marks and a batch's own header take.
_MARGIN = 2048
_POLL_SECONDS = 0.001
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


class Forwarder:
    def __init__(self, cluster: Cluster, topic: Topic, producer: Any, batch_bytes: int) -> None:
        self.topic = topic
        self._cluster = cluster
        self._producer = producer
        self._batch_bytes = batch_bytes
        self._made: Counter[Hashable] = Counter()
        self._in_flight = 0
        self._errors: list[Any] = []

    @classmethod
    async def to(cls, cluster: Cluster, topic: Topic) -> "Forwarder":
        # Kafka's limit is on a batch, and the client does not split one that is refused.
        batch_bytes = min(
            int((topic.config or {}).get("max.message.bytes", _LARGEST_BATCH)) // 2, _LARGEST_BATCH
        )
        settings = {
            "enable.idempotence": True,
            "acks": "all",
            # The limit is on compressed bytes, so a record may have fitted only that way.
            "compression.type": "zstd",
            "message.max.bytes": 10**9,
            "batch.size": max(batch_bytes, 1),
            "linger.ms": 2,
            "message.timeout.ms": PATIENCE_SECONDS * 1000,
        }
        return cls(cluster, topic, await cluster.open(Producer, settings), batch_bytes)

    async def recall(self, since: Sequence[int], expected: Iterable[Copy]) -> int:
        """Look from `since` on for copies that need not be made again, and return how many there are."""
        wanted = set(map(_content, expected))
        tails = {
            # A partition that has been added since has no copy.
            partition: range(max(offset, span.start), span.stop)
            for partition, (offset, span) in enumerate(
                zip(since, await self._cluster.spans(self.topic), strict=False)
            )
        }
        async for found in await Reader.of(self._cluster, self.topic, tails if wanted else {}):
            if (content := _content(found.letter.same_copy())) in wanted:
                self._made[content] += 1
        return self._made.total()

    async def send(self, copies: Iterable[Copy], size: int, partition: int, timestamp: int = 0) -> bool:
        """Send the first of `copies` that fits, if one does. Only `settle` tells that it has arrived."""
        place = {"partition": partition % self.topic.partitions, "timestamp": max(timestamp, 0)}
        for copy in copies:
            if self._made and self._made[content := _content(copy)] > 0:
                self._made[content] -= 1
                return True
            if size + _MARGIN <= self._batch_bytes:
                self._produce(copy, place)
                return True
            # It goes alone, so that a refusal is its own, and comes before any later record is sent.
            await self.settle()
            self._produce(copy, place)
            await self._land()
            if not self._errors or self._errors[0].code() not in _TOO_LARGE:
                return True
            self._errors.clear()
        return False

    async def settle(self) -> None:
        """Return once every copy is acknowledged by all replicas in sync, or raise."""
        await self._land()
        if self._errors:
            raise self._refusal(self._errors[0])

    def forget(self) -> None:
        self._made.clear()

    def _produce(self, copy: Copy, place: dict[str, int]) -> None:
        key, value, headers = copy
        try:
            self._producer.produce(
                self.topic.name, value, key, headers=headers, on_delivery=self._on_delivery, **place
            )
        except KafkaException as error:
            raise self._refusal(error.args[0]) from None
        self._in_flight += 1

    async def _land(self) -> None:
        """The client reports on each copy within its own timeout."""
        while self._in_flight:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                self._producer.poll(0)
            except KafkaException as error:
                raise self._refusal(error.args[0]) from None

    def _refusal(self, error: KafkaError) -> NotReadyError:
        return refused(error, f"write to topic {self.topic.name}", "Write")

    def _on_delivery(self, error: Any, _: Any) -> None:
        self._in_flight -= 1
        if error:
            self._errors.append(error)


def _content(copy: Copy) -> Hashable:
    return copy.key, copy.value, *copy.headers
