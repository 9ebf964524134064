"""One action's clients of a Kafka cluster. Unlike a count for status, it cannot do without any answer."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, KafkaError, TopicPartition

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import LATEST
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.kafka.admin import Admin
from poisonpolicy.brokers.kafka.admin_client import Client, operator_settings, refused
from poisonpolicy.brokers.kafka.admin_offsets import Offsets
from poisonpolicy.brokers.kafka.endpoint import Endpoint
from poisonpolicy.topology.kafka.objects import Topic

PATIENCE_SECONDS = 20

# Where a ready policy is now. It raises NotReadyError while there is none.
Locate = Callable[[], tuple[Endpoint, PoisonPolicy]]

_T = TypeVar("_T")


class Cluster:
    def __init__(self, endpoint: Endpoint) -> None:
        self._client = Client(endpoint)
        self._offsets = Offsets(self._client)
        self._opened: list[Any] = []
        # One, so that no client is closed during a call whose caller was cancelled.
        self._thread = ThreadPoolExecutor(1, "triage")

    async def call(self, blocking: Callable[..., object], *arguments: object) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, blocking, *arguments)

    async def open(self, kind: Any, settings: Mapping[str, Any]) -> Any:
        """A producer or a consumer, which is closed with the cluster."""
        await self.call(
            lambda: self._opened.append(kind(operator_settings(self._client.endpoint) | {**settings}))
        )
        return self._opened[-1]

    async def topic(self, name: str) -> Topic:
        topics, failures = await Admin(self._client).topics([name])
        if name not in topics:
            raise failures.get(name) or NotReadyError(Reason.QUEUE_NOT_FOUND, f"topic {name} is missing")
        return topics[name]

    async def spans(self, topic: Topic) -> list[range]:
        """By partition, the offsets that can be read. They stop short of a transaction that is open."""
        return _known((await self._offsets.spans([topic.name])).get(topic.name), f"topic {topic.name}")

    async def ends(self, topic: Topic) -> list[int]:
        """By partition, the offset that the next record will get."""
        return await self._at(topic, LATEST, IsolationLevel.READ_UNCOMMITTED)

    async def first_since(self, topic: Topic, milliseconds: int) -> list[int]:
        """By partition, the offset of the first record so recent, or else the end."""
        offsets = await self._at(topic, milliseconds, IsolationLevel.READ_COMMITTED)
        ends = await self.ends(topic)
        return [end if offset < 0 else offset for offset, end in zip(offsets, ends, strict=True)]

    async def _at(self, topic: Topic, time: int, isolation: IsolationLevel) -> list[int]:
        partitions = [(topic.name, number) for number in range(topic.partitions)]
        found = await self._offsets.at(dict.fromkeys(partitions, time), isolation)
        return [_known(found.get(it), f"topic {topic.name}") for it in partitions]

    async def delete_before(self, topic: Topic, offsets: Mapping[int, int]) -> None:
        answers = await self._client.ask(
            lambda admin, places: admin.delete_records(
                places, request_timeout=PATIENCE_SECONDS + 1, operation_timeout=PATIENCE_SECONDS
            ),
            [TopicPartition(topic.name, *place) for place in offsets.items()],
        )
        for answer in answers.values():
            if isinstance(answer, KafkaError):
                raise refused(answer, f"delete records of topic {topic.name}", "Delete")

    async def members(self, group: str) -> int:
        return len(_known((await self._offsets.members([group])).get(group), f"group {group}"))

    async def commits(self, group: str, topic: Topic) -> dict[int, tuple[int, str | None]]:
        """The offset and metadata of each partition that has any."""
        commits = _known((await self._offsets.commits([group])).get(group), f"group {group}")
        return {number: commit for (name, number), commit in commits.items() if name == topic.name}

    async def commit(self, group: str, topic: Topic, commits: Mapping[int, tuple[int, str]]) -> None:
        """Kafka refuses this while the group has members."""
        places = [TopicPartition(topic.name, partition, *commit) for partition, commit in commits.items()]
        answers = await self._client.ask(
            lambda admin, groups: admin.alter_consumer_group_offsets(
                groups, request_timeout=PATIENCE_SECONDS
            ),
            [ConsumerGroupTopicPartitions(group, places)],
        )
        answer = answers[group]
        errors = [answer] if isinstance(answer, KafkaError) else [it.error for it in answer.topic_partitions]
        for error in filter(None, errors):
            raise refused(error, f"commit for group {group} on topic {topic.name}", "Read")

    async def close(self) -> None:
        closing = [asyncio.wrap_future(self._thread.submit(self._close_opened)), self._client.close()]
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.gather(*closing))

    def _close_opened(self) -> None:
        while self._opened:
            self._opened.pop().close()


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[Cluster]:
    cluster = Cluster(endpoint)
    try:
        yield cluster
    finally:
        await cluster.close()


def _known(answer: _T | None, subject: str) -> _T:
    if answer is None:
        raise NotReadyError(Reason.BROKER_UNREACHABLE, f"Kafka does not tell the offsets of {subject} now")
    return answer
