"""PoisonPolicy: one queue, and what becomes of its messages that cannot be handled."""

import re
from enum import StrEnum
from typing import Annotated

from pydantic import Field, StrictBool, StrictInt

from poisonpolicy.api.consumer import Consumer
from poisonpolicy.api.model import PRINTABLE, Metadata, Model, NamespaceName, ObjectName, Rule, at_most_bytes
from poisonpolicy.api.settings import Ordering
from poisonpolicy.api.status import PolicyStatus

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


_IS_STRICT = "has(self.consumer) && self.consumer.ordering == 'Strict'"


class PolicySpec(Model):
    broker: BrokerReference
    """The MessageBroker that holds the queue. It cannot change."""
    queue: WorkQueue = WorkQueue()
    """The work queue."""
    max_retries: Annotated[StrictInt, Field(ge=0, le=100_000)] = 3
    """Retries after the first attempt, before a message is dead-lettered. 3 means four attempts in all."""
    dead_letter: DeadLetter = DeadLetter()
    """Where messages go that cannot be handled."""
    consumer: Consumer | None = None
    """How the sidecar feeds the app. Without it the app consumes, and the broker enforces maxRetries."""
    deletion_policy: DeletionPolicy = DeletionPolicy.RETAIN
    """Retain keeps every queue when the policy is deleted. Delete removes those it created, messages too."""

    @property
    def strict(self) -> bool:
        return self.consumer is not None and self.consumer.ordering is Ordering.STRICT

    rules = (
        Rule(
            "classic needs a consumer, since only a quorum queue can count deliveries by itself",
            "self.queue.type == 'quorum' || has(self.consumer)",
            lambda self: self.queue.type is QueueType.QUORUM or self.consumer,
            field="queue.type",
        ),
        Rule(
            "Strict needs a quorum queue",
            f"self.queue.type == 'quorum' || !({_IS_STRICT})",
            lambda self: self.queue.type is QueueType.QUORUM or not self.strict,
            field="consumer.ordering",
        ),
        _fixed("broker", "self.broker"),
        _fixed("consumer.ordering", _IS_STRICT, "Strict is fixed at creation"),
    )


_QUEUE = "has(self.spec.queue.name) ? self.spec.queue.name : self.metadata.name"


class PoisonPolicy(Model):
    """A queue, its retries and its dead letters."""

    metadata: Metadata
    spec: PolicySpec
    """The queue, and what becomes of its messages that cannot be handled."""
    status: PolicyStatus = PolicyStatus()
    """Whether the topology is in place, and how many messages are where."""

    @property
    def queue(self) -> str:
        return self.spec.queue.name or self.metadata.name

    @property
    def default_dead_letter_queue(self) -> str:
        return f"{self.queue}.dlq"

    @property
    def dead_letter_queue(self) -> str:
        return self.spec.dead_letter.queue or self.default_dead_letter_queue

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
            f"has(self.spec.queue.name) || !self.metadata.name.matches('{_NOT_A_QUEUE}')",
            lambda self: not re.search(_NOT_A_QUEUE, self.queue),
            field="spec.queue.name",
        ),
        Rule(
            "must not be the work queue",
            f"!has(self.spec.deadLetter.queue) || self.spec.deadLetter.queue != ({_QUEUE})",
            lambda self: self.dead_letter_queue != self.queue,
            field="spec.deadLetter.queue",
        ),
        _fixed("spec.queue.name", _QUEUE),
        _fixed(
            "spec.deadLetter.queue",
            f"has(self.spec.deadLetter.queue) ? self.spec.deadLetter.queue : ({_QUEUE}) + '.dlq'",
        ),
    )
