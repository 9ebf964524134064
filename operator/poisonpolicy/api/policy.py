"""PoisonPolicy: one queue or topic, and what becomes of its messages that cannot be handled."""

import re
from enum import StrEnum
from typing import Annotated

from pydantic import Field, StrictBool, StrictInt

from poisonpolicy.api.consumer import Consumer
from poisonpolicy.api.model import PRINTABLE, Metadata, Model, NamespaceName, ObjectName, Rule, at_most_bytes
from poisonpolicy.api.settings import Ordering
from poisonpolicy.api.status import PolicyStatus
from poisonpolicy.api.topic import LONGEST_STEM, PLAIN_GROUP, Topic, TopicName, folded, stem

# The broker allows 255 bytes, and derived names add to the queue's.
_LONGEST_QUEUE = 200
_PRIVATE = "[.]poison([.]|$)"
# The last two cannot be put in a URL of the management API.
_NOT_A_QUEUE = f"{_PRIVATE}|^amq[.]|^[.][.]?$"


def _unlike(pattern: str, message: str) -> Rule:
    return Rule(message, f"!self.matches('{pattern}')", lambda text: not re.search(pattern, text))


def _fixed(field: str, cel: str, what: str = "cannot change") -> Rule:
    return Rule(
        f"{what}: delete the policy and apply it again, which under Retain keeps every message",
        f"({cel}) == ({cel.replace('self', 'oldSelf')})",
        field=field,
    )


_NOT_PRIVATE = _unlike(_PRIVATE, "must not have the part .poison, which marks a policy's private names")
_USABLE_QUEUE = _unlike(_NOT_A_QUEUE, "is reserved: it must not start with amq. or have the part .poison")
_NOT_FOR_REPLAYS = _unlike("[._]replay$", "must not end in .replay, which marks a group's replay topic")

ShortString = Annotated[str, Field(pattern=PRINTABLE, max_length=255), at_most_bytes(255)]
_Name = Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=255)]
ExchangeName = Annotated[_Name, at_most_bytes(255), _NOT_PRIVATE]
QueueName = Annotated[_Name, at_most_bytes(_LONGEST_QUEUE), _USABLE_QUEUE]


class QueueType(StrEnum):
    QUORUM = "quorum"
    CLASSIC = "classic"


class ExchangeType(StrEnum):
    TOPIC = "topic"
    DIRECT = "direct"
    FANOUT = "fanout"


class DeletionPolicy(StrEnum):
    RETAIN = "Retain"
    DELETE = "Delete"


class BrokerReference(Model):
    name: ObjectName
    """The MessageBroker's name."""
    namespace: NamespaceName | None = None
    """Its namespace; by default the policy's. Another namespace's broker must grant access in spec.access."""


class QueueBinding(Model):
    exchange: ExchangeName
    """The exchange to take messages from. It is created if it is missing."""
    exchange_type: ExchangeType = ExchangeType.TOPIC
    """The exchange's type. An existing exchange must have it."""
    routing_key: ShortString | None = None
    """The key or pattern to bind with. Only a fanout needs none."""

    rules = (
        Rule(
            "is required unless exchangeType is fanout. Quote it: an unquoted # starts a YAML comment",
            "has(self.routingKey) || self.exchangeType == 'fanout'",
            lambda self: self.routing_key is not None or self.exchange_type is ExchangeType.FANOUT,
            field="routingKey",
        ),
    )


class WorkQueue(Model):
    name: QueueName | None = None
    """The queue's name; by default the policy's. An existing queue is adopted with its messages."""
    type: QueueType = QueueType.QUORUM
    """The queue's type. An existing queue must have it. A classic queue needs a consumer."""
    bindings: Annotated[list[QueueBinding], Field(max_length=128)] = Field(default=[])
    """Where messages come from. A binding removed from this list is removed from the broker."""
    external: StrictBool = False
    """Leave creating and binding the queue to someone else, and wait for it to exist."""

    rules = (
        Rule(
            "must give one exchange one exchangeType",
            "self.bindings.all(a, self.bindings.all(b,"
            " a.exchangeType == b.exchangeType || a.exchange != b.exchange))",
            lambda self: (
                len({each.exchange for each in self.bindings})
                == len({(each.exchange, each.exchange_type) for each in self.bindings})
            ),
            field="bindings",
        ),
        Rule(
            "must be empty when the queue is external",
            "!self.external || size(self.bindings) == 0",
            lambda self: not (self.external and self.bindings),
            field="bindings",
        ),
    )


class DeadLetter(Model):
    queue: QueueName | None = None
    """The dead-letter queue; by default <queue>.dlq. No two policies can share one."""
    topic: Annotated[TopicName, _NOT_FOR_REPLAYS] | None = None
    """On Kafka, the dead-letter topic; by default <topic>.<group>.dlq. No two policies can share one."""
    exchange: ExchangeName | None = None
    """An exchange that gets a copy of each dead letter, for other queues to see."""
    exchange_type: ExchangeType | None = None
    """That exchange's type. By default any will do, and a missing exchange is created as a topic."""
    routing_key: Annotated[ShortString, _NOT_PRIVATE] | None = None
    """The routing key of the copy; by default the work queue's name."""

    rules = (
        Rule(
            "is required with routingKey or exchangeType",
            "has(self.exchange) || !(has(self.routingKey) || has(self.exchangeType))",
            lambda self: self.exchange or (self.routing_key is None and self.exchange_type is None),
            field="exchange",
        ),
    )


def _is_ordered(ordering: Ordering) -> str:
    return f"has(self.consumer) && has(self.consumer.ordering) && self.consumer.ordering == '{ordering}'"


def _only_on_rabbitmq(field: str) -> Rule:
    return Rule(
        "is for RabbitMQ, and this policy has a topic",
        f"!has(self.topic) || !has(self.deadLetter.{field})",
        lambda self: self.topic is None or getattr(self.dead_letter, field) is None,
        field=f"deadLetter.{field}",
    )


_IS_STRICT = f"!has(self.topic) && {_is_ordered(Ordering.STRICT)}"
_IS_QUORUM = "!has(self.queue) || self.queue.type == 'quorum'"


class PolicySpec(Model):
    broker: BrokerReference
    """The MessageBroker that holds the queue or topic. It cannot change."""
    # A factory leaves the default out of the CRD, where it would be stored on Kafka's policies too.
    queue: WorkQueue = Field(default_factory=WorkQueue)
    """On RabbitMQ, the work queue. By default a quorum queue of the policy's name."""
    topic: Topic | None = None
    """On Kafka, the topic and the consumer group. It is required there, if only as {}."""
    max_retries: Annotated[StrictInt, Field(ge=0, le=100_000)] = 3
    """Retries after the first attempt, before a message is dead-lettered. 3 means four attempts in all."""
    dead_letter: DeadLetter = DeadLetter()
    """Where messages go that cannot be handled."""
    consumer: Consumer | None = None
    """How the sidecar feeds the app. Without it the app consumes, and the broker enforces maxRetries."""
    deletion_policy: DeletionPolicy = DeletionPolicy.RETAIN
    """Retain keeps every queue or topic when the policy goes. Delete removes those that it created."""

    @property
    def ordering(self) -> Ordering:
        default = Ordering.STRICT if self.topic else Ordering.NONE
        return (self.consumer.ordering if self.consumer else None) or default

    @property
    def strict(self) -> bool:
        return self.ordering is Ordering.STRICT

    rules = (
        Rule(
            "is for RabbitMQ and topic is for Kafka: give one of them",
            "!(has(self.queue) && has(self.topic))",
            lambda self: self.topic is None or "queue" not in self.model_fields_set,
            field="queue",
        ),
        Rule(
            "is required with a topic, since Kafka cannot count deliveries to a consumer group",
            "!has(self.topic) || has(self.consumer)",
            lambda self: self.topic is None or self.consumer,
            field="consumer",
        ),
        Rule(
            "Key is for Kafka, and this policy has no topic",
            f"has(self.topic) || !({_is_ordered(Ordering.KEY)})",
            lambda self: self.topic or self.ordering is not Ordering.KEY,
            field="consumer.ordering",
        ),
        Rule(
            "is for Kafka, and this policy has no topic",
            "has(self.topic) || !has(self.deadLetter.topic)",
            lambda self: self.topic or self.dead_letter.topic is None,
            field="deadLetter.topic",
        ),
        _only_on_rabbitmq("queue"),
        _only_on_rabbitmq("exchange"),
        Rule(
            "classic needs a consumer, since only a quorum queue can count deliveries by itself",
            f"{_IS_QUORUM} || has(self.consumer)",
            lambda self: self.queue.type is QueueType.QUORUM or self.consumer,
            field="queue.type",
        ),
        Rule(
            "Strict needs a quorum queue",
            f"{_IS_QUORUM} || !({_IS_STRICT})",
            lambda self: self.queue.type is QueueType.QUORUM or not self.strict,
            field="consumer.ordering",
        ),
        _fixed("broker", "self.broker"),
        _fixed("topic", "has(self.topic)", "cannot be added or removed"),
        _fixed("consumer.ordering", _IS_STRICT, "Strict is fixed at creation"),
    )


def _or_own_name(part: str, field: str) -> str:
    path = f"self.spec.{part}"
    return f"has({path}) && has({path}.{field}) ? {path}.{field} : self.metadata.name"


_QUEUE = _or_own_name("queue", "name")
_TOPIC, _GROUP = _or_own_name("topic", "name"), _or_own_name("topic", "group")
# CEL cannot hash, so a default with a hash in it stands as ''.
_DEAD_LETTER_TOPIC = (
    "has(self.spec.deadLetter.topic) ? self.spec.deadLetter.topic : "
    f"({_GROUP}).matches('{PLAIN_GROUP}') && size({_TOPIC}) + size({_GROUP}) < {LONGEST_STEM}"
    f" ? ({_TOPIC}) + '.' + ({_GROUP}) + '.dlq' : ''"
)


class PoisonPolicy(Model):
    """A queue or a topic, its retries and its dead letters."""

    metadata: Metadata
    spec: PolicySpec
    """The queue or topic, and what becomes of its messages that cannot be handled."""
    status: PolicyStatus = PolicyStatus()
    """Whether the topology is in place, and how many messages are where."""

    @property
    def queue(self) -> str:
        """The name of the work queue or, on Kafka, of the topic."""
        return (self.spec.topic or self.spec.queue).name or self.metadata.name

    @property
    def group(self) -> str:
        return (self.spec.topic.group if self.spec.topic else None) or self.metadata.name

    @property
    def replay_topic(self) -> str:
        return f"{stem(self.queue, self.group)}.replay"

    @property
    def default_dead_letter_queue(self) -> str:
        return f"{stem(self.queue, self.group) if self.spec.topic else self.queue}.dlq"

    @property
    def dead_letter_queue(self) -> str:
        """On Kafka, the dead-letter topic."""
        return self.spec.dead_letter.queue or self.spec.dead_letter.topic or self.default_dead_letter_queue

    @property
    def copy_routing_key(self) -> str | None:
        """The key of a dead letter's copy, if the policy names an exchange for copies."""
        dead_letter = self.spec.dead_letter
        if dead_letter.exchange is None:
            return None
        return self.queue if dead_letter.routing_key is None else dead_letter.routing_key

    rules = (
        Rule(
            f"metadata.name must be at most {_LONGEST_QUEUE} characters, since other names are made from it",
            f"size(self.metadata.name) <= {_LONGEST_QUEUE}",
            lambda self: len(self.metadata.name) <= _LONGEST_QUEUE,
        ),
        Rule(
            f"is required, since the policy's name as a queue's {_USABLE_QUEUE.message}",
            f"has(self.spec.topic) || !({_QUEUE}).matches('{_NOT_A_QUEUE}')",
            lambda self: self.spec.topic or not re.search(_NOT_A_QUEUE, self.queue),
            field="spec.queue.name",
        ),
        Rule(
            "must not be the work queue",
            f"!has(self.spec.deadLetter.queue) || self.spec.deadLetter.queue != ({_QUEUE})",
            lambda self: self.spec.dead_letter.queue != self.queue,
            field="spec.deadLetter.queue",
        ),
        Rule(
            "must not be the topic itself, nor differ from it only in . and _",
            "!has(self.spec.deadLetter.topic)"
            f" || self.spec.deadLetter.topic.replace('_', '.') != ({_TOPIC}).replace('_', '.')",
            lambda self: folded(self.spec.dead_letter.topic or "") != folded(self.queue),
            field="spec.deadLetter.topic",
        ),
        _fixed("spec.topic.name", _TOPIC),
        _fixed("spec.topic.group", _GROUP),
        _fixed("spec.deadLetter.topic", _DEAD_LETTER_TOPIC),
        _fixed("spec.queue.name", _QUEUE),
        _fixed(
            "spec.deadLetter.queue",
            f"has(self.spec.deadLetter.queue) ? self.spec.deadLetter.queue : ({_QUEUE}) + '.dlq'",
        ),
    )
