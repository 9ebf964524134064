"""Offsets and groups, many at a time. What cannot be read now is left out."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from poisonpolicy.api.settings import EARLIEST, LATEST
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.kafka.admin import Admin
from poisonpolicy.brokers.kafka.admin_client import TIMEOUT, Client, Request, refused

# A topic's name, and a number.
Partition = tuple[str, int]

_T = TypeVar("_T")


class Offsets:
    def __init__(self, client: Client, timeout: float = TIMEOUT) -> None:
        self._client = client
        self._timeout = timeout

    async def spans(self, topics: Collection[str]) -> dict[str, list[range]]:
        """The offsets in each partition that a consumer can read, for topics that answer in full."""
        sizes = await self._sizes(topics)
        partitions = [(name, index) for name, size in sizes.items() for index in range(size)]
        ends = await self.at(dict.fromkeys(partitions, LATEST))
        # Most dead-letter and replay topics have never had a record.
        starts = await self.at({it: EARLIEST for it, end in ends.items() if end})
        # Records may have been written and deleted in between.
        known = {
            it: range(min(starts.get(it, 0), end), end) for it, end in ends.items() if it in starts or not end
        }
        unknown = {name for name, index in partitions if (name, index) not in known}
        return {
            name: [known[name, index] for index in range(size)]
            for name, size in sizes.items()
            if name not in unknown
        }

    async def at(
        self, times: Mapping[Partition, int], isolation: IsolationLevel = IsolationLevel.READ_COMMITTED
    ) -> dict[Partition, int]:
        """The first offset at or after each time, or -1 if there is none yet."""
        specs = {time: OffsetSpec.for_timestamp(time) for time in set(times.values())}
        answers = await self._ask(
            lambda admin, batch: admin.list_offsets(
                {TopicPartition(*it): specs[times[it]] for it in batch},
                isolation_level=isolation,
                request_timeout=self._timeout,
            ),
            [*times],
        )
        return {
            (key.topic, key.partition): it.offset
            for key, it in answers.items()
            # For a leader that did not answer, the client gives this offset and no error.
            if not isinstance(it, KafkaError) and it.offset != OFFSET_INVALID
        }

    async def commits(self, groups: Collection[str]) -> dict[str, dict[Partition, tuple[int, str | None]]]:
        """Each group's committed offsets, with their metadata."""
        return {
            group: {
                (it.topic, it.partition): (it.offset, it.metadata)
                for it in answer.topic_partitions
                if it.offset >= 0
            }
            for group, answer in _known(await self._fetch_commits(groups)).items()
            if not any(it.error for it in answer.topic_partitions)
        }

    async def members(self, groups: Collection[str]) -> dict[str, list[str]]:
        """The client id of each member."""
        # The client sends a request for each group anyway, and would hold all answers back for one.
        answers = await self._ask(
            lambda admin, batch: {
                group: admin.describe_consumer_groups([group], request_timeout=self._timeout)[group]
                for group in batch
            },
            [*groups],
        )
        unborn = (name for name, it in answers.items() if _is(it, KafkaError.GROUP_ID_NOT_FOUND))
        return {name: [] for name in unborn} | {
            name: [member.client_id for member in it.members] for name, it in _known(answers).items()
        }

    async def refusals(self, groups: Collection[str]) -> dict[str, NotReadyError | None]:
        """None for a group that may be described."""
        answers = await self._fetch_commits(groups)
        return dict.fromkeys(_known(answers)) | {
            name: refused(it, f"describe group {name}", "Describe")
            for name, it in answers.items()
            if _is(it, KafkaError.GROUP_AUTHORIZATION_FAILED)
        }

    async def erase(self, below: Mapping[Partition, int]) -> None:
        await self._ask(
            lambda admin, batch: admin.delete_records(batch, request_timeout=self._timeout),
            [TopicPartition(*partition, offset) for partition, offset in below.items()],
        )

    async def _sizes(self, topics: Collection[str]) -> dict[str, int]:
        """Describing them also tells the client of new leaders, so that it waits for no dead one."""
        admin = Admin(self._client)
        try:
            described = await admin.describe(topics)
        except NotReadyError:
            # It may have been only the broker that was asked.
            await self._client.brokers()
            described = await admin.describe(topics)
        return {
            name: len(it.partitions)
            for name, it in _known(described).items()
            # One partition with no leader would fail the whole request.
            if all(part.leader and part.leader.id >= 0 for part in it.partitions)
        }

    async def _fetch_commits(self, groups: Collection[str]) -> dict[str, Any]:
        return await self._ask(
            lambda admin, batch: {
                group: admin.list_consumer_group_offsets(
                    [ConsumerGroupTopicPartitions(group)], request_timeout=self._timeout
                )[group]
                for group in batch
            },
            [*groups],
        )

    async def _ask(self, request: Request[_T], items: Sequence[_T]) -> dict[Any, Any]:
        return await self._client.ask_around(request, items, self._timeout)


def _is(answer: Any, code: int) -> bool:
    return isinstance(answer, KafkaError) and answer.code() == code


def _known(answers: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: it for key, it in answers.items() if not isinstance(it, KafkaError)}
