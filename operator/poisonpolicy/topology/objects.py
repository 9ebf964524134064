"""The things in a RabbitMQ virtual host, and the steps that change them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Exchange:
    name: str
    type: str
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"exchange {self.name}"


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    type: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # Durable, and neither exclusive nor auto-delete.
    permanent: bool = True
    # Ready, unacknowledged and still being dead-lettered, as of some seconds ago. None when unknown.
    messages: int | None = None
    # The broker policy that the broker says is in effect: empty for none, None when unknown.
    policy: str | None = None

    def __str__(self) -> str:
        return f"queue {self.name}"


@dataclass(frozen=True, slots=True)
class Binding:
    source: str
    key: str
    destination: str
    to_exchange: bool = False
    # What the management API calls an existing binding.
    handle: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"binding of {self.destination} to {self.source} with key {self.key!r}"


@dataclass(frozen=True, slots=True)
class BrokerPolicy:
    name: str
    pattern: str
    definition: Mapping[str, Any]
    priority: int
    apply_to: str = "queues"

    def __str__(self) -> str:
        return f"broker policy {self.name}"


@dataclass(frozen=True, slots=True)
class User:
    name: str
    tags: tuple[str, ...]
    # A user to be made has a password. An existing one has a salted hash, if the broker shows it.
    password: str = field(default="", repr=False)
    password_hash: str | None = field(default=None, repr=False)
    hash_algorithm: str = ""

    def __str__(self) -> str:
        return f"user {self.name}"


@dataclass(frozen=True, slots=True)
class Permissions:
    user: str
    configure: str
    write: str
    read: str

    def __str__(self) -> str:
        return f"permissions of user {self.user}"


@dataclass(frozen=True, slots=True)
class Claim:
    """Kept on the broker: whose a queue is, and what was done to it. It outlives the policy."""

    queue: str
    dead_letter_queue: str
    namespace: str
    policy: str
    # The (exchange, key) pairs that came from the spec. Other bindings of the queue are someone else's.
    bindings: frozenset[tuple[str, str]] = frozenset()
    # Which of the two queues we created rather than adopted.
    created: frozenset[str] = frozenset()
    # The part of the spec that shaped the topology, as JSON. It is kept up while a later spec is refused.
    shape: str = ""

    def __str__(self) -> str:
        return f"claim on queue {self.queue}"


BrokerObject = Exchange | Queue | Binding | BrokerPolicy | User | Permissions | Claim


@dataclass(frozen=True, slots=True)
class Put:
    target: BrokerObject

    def __str__(self) -> str:
        return f"set {self.target}"


@dataclass(frozen=True, slots=True)
class Remove:
    target: Exchange | Queue | Binding | BrokerPolicy | User | Claim

    def __str__(self) -> str:
        return f"remove {self.target}"


@dataclass(frozen=True, slots=True)
class RemoveIfIdle:
    """Remove a queue, unless a last look finds a message or a consumer."""

    target: Queue

    def __str__(self) -> str:
        return f"remove drained {self.target}"


@dataclass(frozen=True, slots=True)
class HandBack:
    """Have the broker move a queue's messages along its dead-letter route."""

    target: Queue

    def __str__(self) -> str:
        return f"hand back the messages in {self.target}"


Step = Put | Remove | RemoveIfIdle | HandBack
