"""Offsets and groups, many at a time. What cannot be read now is left out."""

from collections.abc import Collection, Mapping
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from poisonpolicy.api.settings import EARLIEST, LATEST
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.kafka.admin import Admin
from poisonpolicy.brokers.kafka.admin_client import TIMEOUT, Client, refused

# A topic's name, and a number.
Partition = tuple[str, int]


class Offsets:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def spans(self, topics: Collection[str]) -> dict[str, list[range]]:
        """The offsets in each partition that a consumer can read, for topics that answer in full."""
        sizes = {
            name: len(it.partitions)
            for name, it in (await Admin(self._client).describe(topics)).items()
            # One partition with no leader would fail the whole request.
            if not isinstance(it, KafkaError)
            and all(part.leader and part.leader.id >= 0 for part in it.partitions)
        }
        partitions = [(name, index) for name, size in sizes.items() for index in range(size)]
        # Starts first, so that records deleted in between cannot make a span negative.
        starts = await self.at(dict.fromkeys(partitions, EARLIEST))
        ends = await self.at(dict.fromkeys(partitions, LATEST))
        unknown = {
            name for name, index in partitions if (name, index) not in starts or (name, index) not in ends
        }
        return {
            name: [range(starts[name, index], ends[name, index]) for index in range(size)]
            for name, size in sizes.items()
            if name not in unknown
        }

    async def at(self, times: Mapping[Partition, int]) -> dict[Partition, int]:
        """The first offset at or after each time, or -1 if there is none yet."""
        answers = await self._client.ask(
            lambda admin, batch: admin.list_offsets(
                {TopicPartition(*it): OffsetSpec.for_timestamp(times[it]) for it in batch},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=TIMEOUT,
            ),
            [*times],
        )
        return {(key.topic, key.partition): it.offset for key, it in _known(answers).items()}

    async def commits(self, groups: Collection[str]) -> dict[str, dict[Partition, tuple[int, str | None]]]:
        """Each group's committed offsets, with their metadata."""
        answers = await self._client.ask(
            lambda admin, batch: {
                group: admin.list_consumer_group_offsets(
                    [ConsumerGroupTopicPartitions(group)], request_timeout=TIMEOUT
                )[group]
                for group in batch
            },
            [*groups],
        )
        return {
            group: {
                (it.topic, it.partition): (it.offset, it.metadata)
                for it in answer.topic_partitions
                if it.offset >= 0
            }
            for group, answer in _known(answers).items()
            if not any(it.error for it in answer.topic_partitions)
        }

    async def members(self, groups: Collection[str]) -> dict[str, list[str]]:
        """The client id of each member."""
        answers = await self._describe(groups)
        unborn = (name for name, it in answers.items() if _is(it, KafkaError.GROUP_ID_NOT_FOUND))
        return {name: [] for name in unborn} | {
            name: [member.client_id for member in it.members] for name, it in _known(answers).items()
        }

    async def forbidden(self, groups: Collection[str]) -> dict[str, NotReadyError]:
        return {
            name: refused(it, f"describe group {name}", "Describe")
            for name, it in (await self._describe(groups)).items()
            if _is(it, KafkaError.GROUP_AUTHORIZATION_FAILED)
        }

    async def erase(self, below: Mapping[Partition, int]) -> None:
        await self._client.ask(
            lambda admin, batch: admin.delete_records(batch, request_timeout=TIMEOUT),
            [TopicPartition(*partition, offset) for partition, offset in below.items()],
        )

    async def _describe(self, groups: Collection[str]) -> dict[str, Any]:
        return await self._client.ask(
            lambda admin, batch: admin.describe_consumer_groups(batch, request_timeout=TIMEOUT),
            [*set(groups)],
        )


def _is(answer: Any, code: int) -> bool:
    return isinstance(answer, KafkaError) and answer.code() == code


def _known(answers: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: it for key, it in answers.items() if not isinstance(it, KafkaError)}
