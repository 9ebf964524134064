"""Reading and changing topics, many at a time. One topic's failure is returned, and the cluster's raised."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, TopicCollection, Uuid
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.kafka.admin_client import TIMEOUT, Client, refused
from poisonpolicy.topology.kafka.objects import Configure, Create, Delete, Grow, Step, Topic
from poisonpolicy.topology.kafka.planner import SAFE_REPLICAS

# Never created: see `safe_replicas`.
_PROBE = "__poisonpolicy_probe"
_DESCRIBED_AT_ONCE = 50
# The controller writes a record for each topic, partition and setting, and refuses all of a request that
# needs more than 10,000. How many partitions it gives a topic by default is not known here.
_RECORDS_AT_ONCE, _PARTITIONS_IF_UNSAID = 5000, 100
_WRITE = {"request_timeout": 2 * TIMEOUT}
_ACLS = {Create: "Create", Grow: "Alter", Configure: "AlterConfigs", Delete: "Delete"}
_OVERTAKEN = {Create: KafkaError.TOPIC_ALREADY_EXISTS, Delete: KafkaError.UNKNOWN_TOPIC_OR_PART}


_topic_id = cache(Uuid)


def _one_object_for_each_id(most_significant_bits: int, least_significant_bits: int) -> Uuid:
    return _topic_id(most_significant_bits, least_significant_bits)


# The client, as of 2.16, never frees the id in a topic's description, and counting asks for hundreds a
# second. It makes each by calling this name, so if that returns the same object again, nothing piles up.
confluent_kafka.Uuid = _one_object_for_each_id  # type: ignore[misc, assignment]


class OvertakenError(NotReadyError):
    """Someone else has taken the step, or one that makes it needless."""


class Admin:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def safe_replicas(self) -> int:
        """Only the controller knows of brokers that are down, and they must not make a topic less safe."""
        up = await self._client.brokers()
        for replicas in range(SAFE_REPLICAS, up, -1):
            answers = await self._client.ask(
                lambda admin, topics: admin.create_topics(topics, validate_only=True, **_WRITE),
                [NewTopic(_PROBE, 1, replicas)],
            )
            if answers[_PROBE] is None:
                return replicas
        return min(up, SAFE_REPLICAS)

    async def describe(self, names: Collection[str]) -> dict[str, Any]:
        """The client's description of each topic, or its KafkaError."""
        return await self._client.ask(
            lambda admin, batch: admin.describe_topics(TopicCollection(batch), request_timeout=TIMEOUT),
            [*set(names)],
        )

    async def topics(self, names: Collection[str]) -> tuple[dict[str, Topic], dict[str, NotReadyError]]:
        """Those that exist, and those that cannot be looked at."""
        topics: dict[str, Topic] = {}
        failures: dict[str, NotReadyError] = {}
        # A few at a time: the client's objects for settings are large, and other requests wait behind these.
        unique = [*set(names)]
        for start in range(0, len(unique), _DESCRIBED_AT_ONCE):
            await self._look(unique[start : start + _DESCRIBED_AT_ONCE], topics, failures)
        return topics, failures

    async def _look(
        self, names: list[str], topics: dict[str, Topic], failures: dict[str, NotReadyError]
    ) -> None:
        described = await self.describe(names)
        configs = await self._client.ask(
            lambda admin, batch: {
                resource.name: future
                for resource, future in admin.describe_configs(batch, request_timeout=TIMEOUT).items()
            },
            [
                ConfigResource(ResourceType.TOPIC, name)
                for name, it in described.items()
                if not isinstance(it, KafkaError)
            ],
        )
        for name, found in described.items():
            entries = configs.get(name, found)
            if not isinstance(entries, KafkaError):
                config = _shared(tuple([(key, it.value) for key, it in entries.items()]))
            elif name in configs and entries.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                config = None
            else:
                if entries.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    failures[name] = refused(entries, f"describe topic {name}", "Describe")
                continue
            replicas = min(len(it.replicas) for it in found.partitions)
            topics[name] = Topic(name, len(found.partitions), replicas, config, str(found.topic_id))

    async def apply(self, steps: Iterable[Step]) -> Mapping[str, NotReadyError]:
        """Take at most one step for each topic. Return the failures, by topic."""
        kinds: defaultdict[type, dict[str, Step]] = defaultdict(dict)
        for step in steps:
            kinds[type(step)][step.name] = step
        failures = {}
        for kind, by_name in kinds.items():
            answers: dict[str, Any] = {}
            for batch in _batches(by_name.values()):
                answers |= await self._client.ask(_send, batch)
            for name, error in answers.items():
                if isinstance(error, KafkaError):
                    failure = refused(error, str(by_name[name]), _ACLS[kind])
                    overtaken = error.code() == _OVERTAKEN.get(kind)
                    failures[name] = OvertakenError(failure.reason, failure.message) if overtaken else failure
        return failures


@lru_cache(maxsize=64)
def _shared(settings: tuple[tuple[str, str | None], ...]) -> Mapping[str, str]:
    """Thousands of topics have a few sets of settings between them."""
    return {key: value for key, value in settings if value is not None}


def _batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    """A step that is too large goes alone, so that it alone is refused."""
    batch: list[Step] = []
    total = 0
    for step in steps:
        records = 1 + (len(step.config) if isinstance(step, Create | Configure) else 0)
        records += (step.partitions or _PARTITIONS_IF_UNSAID) if isinstance(step, Create | Grow) else 0
        if batch and total + records > _RECORDS_AT_ONCE:
            yield batch
            batch, total = [], 0
        batch.append(step)
        total += records
    yield batch


def _send(admin: Any, steps: list[Any]) -> Any:
    """The steps are all of one kind."""
    match steps[0]:
        case Create():
            new = [
                NewTopic(it.name, it.partitions or -1, it.replicas, config=dict(it.config)) for it in steps
            ]
            return admin.create_topics(new, **_WRITE)
        case Grow():
            return admin.create_partitions([NewPartitions(it.name, it.partitions) for it in steps], **_WRITE)
        case Delete():
            return admin.delete_topics([it.name for it in steps], **_WRITE)
    futures = admin.incremental_alter_configs([*map(_resource, steps)], **_WRITE)
    return {resource.name: future for resource, future in futures.items()}


def _resource(step: Configure) -> ConfigResource:
    entries = [ConfigEntry(*it, incremental_operation=AlterConfigOpType.SET) for it in step.config.items()]
    return ConfigResource(ResourceType.TOPIC, step.name, incremental_configs=entries)
