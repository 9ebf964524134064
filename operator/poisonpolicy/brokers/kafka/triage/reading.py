"""Reading spans of a topic, oldest dead letter first. It joins no group and commits nothing."""

import asyncio
import heapq
import time
from collections import deque
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.kafka.admin_client import refused
from poisonpolicy.brokers.kafka.triage.cluster import PATIENCE_SECONDS, Cluster
from poisonpolicy.brokers.kafka.triage.dead_letters import DeadLetter
from poisonpolicy.brokers.pacing import Turns
from poisonpolicy.topology.kafka.objects import Topic
from poisonpolicy.triage.record import EPOCH

# All partitions share it. Each may pass its share by one fetch, and a fetch by one batch of the producer's.
_BUFFER_BYTES = 8 * 2**20
# A fetch is in compressed bytes, and is unpacked at once.
_SMALLEST_FETCH, _LARGEST_FETCH = 2**14, 2**18
_RECORDS_A_CALL = 250
_POLL_SECONDS = 0.002


class Reader:
    """The client is given one partition at a time, so none is buffered without bound while it waits."""

    def __init__(self, cluster: Cluster, consumer: Any, topic: Topic, spans: Mapping[int, range]) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._topic = topic.name
        self._unfetched = dict(spans)
        self._share = _share(spans)
        self._fetched: dict[int, deque[DeadLetter]] = {partition: deque() for partition in spans}
        # Each partition that has more is in one of these two.
        self._heads: list[tuple[datetime, int]] = []
        self._headless = list(spans)
        self._assigned: int | None = None
        self._turns = Turns()

    @classmethod
    async def of(cls, cluster: Cluster, topic: Topic, spans: Mapping[int, range]) -> "Reader":
        spans = {partition: span for partition, span in spans.items() if span}
        fetch = min(max(_share(spans) // 8, _SMALLEST_FETCH), _LARGEST_FETCH)
        settings = {
            # The client needs a name, and looks up its coordinator, though it never joins.
            "group.id": "__poisonpolicy_triage",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "max.partition.fetch.bytes": fetch,
            "queued.max.messages.kbytes": 8 * fetch // 1024,
            "queued.min.messages": 4000,
            "fetch.queue.backoff.ms": 2,
            "fetch.wait.max.ms": 20,
        }
        return cls(cluster, await cluster.open(Consumer, settings) if spans else None, topic, spans)

    def __aiter__(self) -> "Reader":
        return self

    async def __anext__(self) -> DeadLetter:
        await self._turns.give_way()
        while self._headless:
            partition = self._headless.pop()
            if (fetched := self._fetched[partition]) or await self._fetch(partition):
                age = (fetched[0].dead_at if len(self._fetched) > 1 else None) or EPOCH
                heapq.heappush(self._heads, (age, partition))
        if not self._heads:
            raise StopAsyncIteration
        _, partition = heapq.heappop(self._heads)
        self._headless.append(partition)
        return self._fetched[partition].popleft()

    async def _fetch(self, partition: int) -> bool:
        """Return whether the partition had more."""
        fetched, span = self._fetched[partition], self._unfetched[partition]
        start, size, heard_at = span.start, 0, time.monotonic()
        if span and self._assigned != partition:
            await self._cluster.call(self._consumer.assign, [TopicPartition(self._topic, partition, start)])
            self._assigned = partition
        # With nothing to merge, little need be in hand: a small peek then ends early.
        wanted = self._share if len(self._fetched) > 1 else 1
        while start < span.stop and size < wanted:
            if records := self._consumer.consume(_RECORDS_A_CALL, 0):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > PATIENCE_SECONDS:
                raise NotReadyError(Reason.BROKER_UNREACHABLE, f"Kafka sends nothing of topic {self._topic}")
            for record in records:
                if (error := record.error()) is None:
                    if record.offset() < span.stop:
                        fetched.append(DeadLetter(record))
                        size += fetched[-1].letter.size
                    start = record.offset() + 1
                elif error.code() == KafkaError._PARTITION_EOF:
                    # That passes transaction markers. A new leader's end may lag, so it is not the span's.
                    start = max(start, record.offset())
                elif error.code() not in (KafkaError._TRANSPORT, KafkaError.GROUP_AUTHORIZATION_FAILED):
                    raise refused(error, f"read topic {self._topic}", "Read")
            await (self._turns.give_way() if records else asyncio.sleep(_POLL_SECONDS))
        self._unfetched[partition] = range(start, span.stop)
        return bool(fetched)


def _share(spans: Mapping[int, range]) -> int:
    return _BUFFER_BYTES // max(len(spans), 1)
