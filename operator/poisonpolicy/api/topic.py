"""A policy's `topic`: what it consumes from Kafka, and the names that follow from that."""

import hashlib
import re
from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, StrictStr

from poisonpolicy.api.model import (
    PRINTABLE,
    RFC3339,
    Duration,
    Model,
    Rule,
    at_most_bytes,
    lasting,
    without_nulls,
)
from poisonpolicy.api.settings import EARLIEST, LATEST

LONGEST_TOPIC = 249
MIN_IN_SYNC = "min.insync.replicas"

# Kafka takes . and _ for the same character. With neither in the group, `<topic>.<group>` splits one way.
PLAIN_GROUP = "^[A-Za-z0-9-]+$"
LONGEST_STEM = LONGEST_TOPIC - len(".replay")

_ENDS = {"Earliest": EARLIEST, "Latest": LATEST}


def _milliseconds(time: str) -> int:
    return int(datetime.fromisoformat(time).timestamp() * 1000)


TopicName = Annotated[
    str,
    Field(min_length=1, max_length=LONGEST_TOPIC),
    Rule(
        "must have only ASCII letters, digits and . _ -",
        "self.matches('^[A-Za-z0-9._-]*$')",
        lambda text: re.fullmatch("[A-Za-z0-9._-]*", text),
    ),
    Rule(
        "is reserved: it must not be . or start with two of . and _, as internal topics do",
        "!self.matches('^[._][._]|^[.]$')",
        lambda text: not re.search("^[._][._]|^[.]$", text),
    ),
]
StartFrom = Annotated[
    str,
    Field(max_length=35),
    Rule(
        "must be Earliest, Latest or a time since 1970, such as 2026-05-04T03:02:01Z",
        f"self in {[*_ENDS]} || (self.matches('{RFC3339}') && int(timestamp(self.replace(' ', 'T'))) >= 0)",
        lambda text: text in _ENDS or (re.fullmatch(RFC3339, text) and _milliseconds(text) >= 0),
    ),
]
TopicConfig = Annotated[
    dict[str, StrictInt | StrictStr],
    Field(max_length=128),
    BeforeValidator(without_nulls),
    Rule(
        "must have keys such as retention.ms: lower-case letters, digits and . _ -",
        "self.all(key, key.matches('^[a-z0-9._-]+$'))",
        lambda config: all(re.fullmatch("[a-z0-9._-]+", key) for key in config),
    ),
]


def _is_satisfiable(topic: "Topic") -> bool:
    wanted = str(topic.config.get(MIN_IN_SYNC, 1))
    most = topic.replication_factor or 32_767
    return bool(re.fullmatch("[+]?[0-9]{1,18}", wanted)) and 1 <= int(wanted) <= most


class Topic(Model):
    name: TopicName | None = None
    """The topic's name; by default the policy's. It is created if it is missing, and otherwise only read."""
    group: (
        Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=255), at_most_bytes(255)] | None
    ) = None
    """The consumer group; by default the policy's name. No two policies can share one."""
    partitions: Annotated[StrictInt, Field(ge=1, le=10_000)] | None = None
    """The topic's partitions. By default an existing topic may have any, and a new one gets the broker's."""
    replication_factor: Annotated[StrictInt, Field(ge=1, le=1000)] | None = None
    """The topic's replicas, if it is created; by default 3, or every broker of a smaller cluster."""
    config: TopicConfig = Field(default={})
    """Settings that the topic is created with. Where an existing topic differs, status says so."""
    start_from: StartFrom = "Earliest"
    """Where a group with no committed offsets begins: Earliest, Latest or an RFC 3339 time."""
    allow_partition_growth: StrictBool = False
    """Add partitions to a topic that has too few. That moves keys, so their order is broken once."""
    session_timeout: Annotated[Duration, lasting("1s", "30m")] = "10s"
    """How long a killed pod keeps its partitions. Brokers refuse less than 6s by default."""

    @property
    def start_from_ms(self) -> int:
        return _ENDS.get(self.start_from) or _milliseconds(self.start_from)

    rules = (
        Rule(
            "is required with allowPartitionGrowth",
            "!self.allowPartitionGrowth || has(self.partitions)",
            lambda self: not self.allow_partition_growth or self.partitions,
            field="partitions",
        ),
        Rule(
            f"{MIN_IN_SYNC} in config must be from 1 to replicationFactor, or no record could be written",
            f"!('{MIN_IN_SYNC}' in self.config) || ("
            f"int(self.config['{MIN_IN_SYNC}']) >= 1 && int(self.config['{MIN_IN_SYNC}'])"
            " <= (has(self.replicationFactor) ? self.replicationFactor : 32767))",
            _is_satisfiable,
            field="config",
        ),
    )


def stem(topic: str, group: str) -> str:
    """What the names of a group's dead-letter and replay topics start with. No two pairs share one."""
    plain = f"{topic}.{group}"
    if re.fullmatch(PLAIN_GROUP, group) and len(plain) <= LONGEST_STEM:
        return plain
    mark = hashlib.sha256(f"{topic}/{group}".encode()).hexdigest()[:12]
    readable = f"{topic}.{re.sub('[^A-Za-z0-9._-]', '-', group)}"
    return f"{readable[: LONGEST_STEM - len(mark) - 1]}-{mark}"


def folded(topic: str) -> str:
    """Kafka refuses a topic whose name differs from another's only in . and _."""
    return topic.replace("_", ".")
