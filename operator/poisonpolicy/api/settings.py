"""What the operator tells a sidecar: the keys of the Secret `<policy>-poisonpolicy`.

Operator and sidecars are upgraded at different times, so a reader ignores fields that it does not know,
a new field needs a default, and `FORMAT` rises only when an older sidecar must refuse the settings.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from functools import partial
from typing import Any, Generic, TypeVar

FORMAT = 1

# As times to start from. They are Kafka's own values for the two ends of a partition.
EARLIEST, LATEST = -2, -1

SETTINGS_KEY = "settings.json"
USERNAME_KEY = "username"
PASSWORD_KEY = "password"
CA_KEY = "ca.crt"
CERTIFICATE_KEY = "tls.crt"
PRIVATE_KEY_KEY = "tls.key"


def secret_name(policy: str) -> str:
    return f"{policy}-poisonpolicy"


class Ordering(StrEnum):
    NONE = "None"
    STRICT = "Strict"
    KEY = "Key"


class SaslMechanism(StrEnum):
    SCRAM_SHA_512 = "SCRAM-SHA-512"
    SCRAM_SHA_256 = "SCRAM-SHA-256"
    PLAIN = "PLAIN"


class AppProtocol(StrEnum):
    CLOUD_EVENTS = "CloudEvents"
    DAPR = "Dapr"


class Meaning(StrEnum):
    """What an app means by a reply."""

    DONE = "done"
    REJECT = "reject"
    RETRY = "retry"
    BUSY = "busy"


class InvalidSettingsError(ValueError):
    """The settings cannot be read. The text never quotes them."""


@dataclass(frozen=True, slots=True)
class Rules:
    """Everything that a verdict depends on."""

    max_retries: int = 3
    max_crashes: int = 2
    backoff_ms: tuple[int, ...] = (1000, 10_000, 60_000)
    breaker_failures: int = 10
    breaker_grace_ms: int = 600_000


@dataclass(frozen=True, slots=True)
class App:
    """How to call the app."""

    port: int
    path: str = "/"
    concurrency: int = 10
    timeout_ms: int = 30_000
    protocol: AppProtocol = AppProtocol.CLOUD_EVENTS
    statuses: Mapping[int, Meaning] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class RabbitMQ:
    """Where the messages are. Every other name follows from `queue`."""

    addresses: tuple[tuple[str, int], ...]
    queue: str
    vhost: str = "/"
    tls: bool = False
    ordering: Ordering = Ordering.NONE
    # Set when the policy names a dead-letter exchange: the key of the copy that goes there.
    copy_routing_key: str | None = None
    # The queue has one, though no ordering is asked for.
    single_active_consumer: bool = False


@dataclass(frozen=True, slots=True)
class Rewind:
    """A request to go back to a time. A partition obeys once, and then keeps `serial` in its commits."""

    serial: int
    to_ms: int


@dataclass(frozen=True, slots=True)
class Kafka:
    addresses: tuple[tuple[str, int], ...]
    topic: str
    group: str
    dead_letter_topic: str
    replay_topic: str
    tls: bool = False
    # With none, the Secret has no username and no password.
    sasl: SaslMechanism | None = None
    ordering: Ordering = Ordering.STRICT
    # Under Key, at most one of these stands in for the record's whole key.
    key_header: str | None = None
    key_field: str | None = None
    # For a partition with no committed offset.
    start_from_ms: int = EARLIEST
    rewind: Rewind | None = None
    # How long the partitions of a pod that was killed wait for another owner.
    session_timeout_ms: int = 10_000


B = TypeVar("B", RabbitMQ, Kafka)


@dataclass(frozen=True, slots=True)
class Settings(Generic[B]):
    namespace: str
    policy: str
    rules: Rules
    app: App
    broker: B

    def to_json(self) -> str:
        stored = {"format": FORMAT, **asdict(self)}
        stored["kafka" if isinstance(self.broker, Kafka) else "rabbitmq"] = stored.pop("broker")
        return json.dumps(stored, indent=1, sort_keys=True)

    @staticmethod
    def from_json(text: str | bytes) -> "Settings[Any]":
        try:
            stored = json.loads(text)
            if stored["format"] == FORMAT:
                return Settings(
                    stored["namespace"],
                    stored["policy"],
                    _load(Rules, stored["rules"], backoff_ms=tuple),
                    _load(App, stored["app"], protocol=AppProtocol, statuses=_statuses),
                    _broker(stored),
                )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InvalidSettingsError(f"{SETTINGS_KEY} is damaged: {error!r}") from error
        raise InvalidSettingsError(
            f"{SETTINGS_KEY} has format {stored['format']} and this sidecar reads format {FORMAT}: "
            "restart the pod to get the current sidecar"
        )


def _broker(stored: Mapping[str, Any]) -> Any:
    common = {"addresses": _addresses, "ordering": Ordering}
    if "kafka" in stored:
        return _load(Kafka, stored["kafka"], sasl=SaslMechanism, rewind=partial(_load, Rewind), **common)
    return _load(RabbitMQ, stored["rabbitmq"], **common)


def _load(kind: Any, stored: Mapping[str, Any], **converters: Any) -> Any:
    known = {each.name: stored[each.name] for each in fields(kind) if stored.get(each.name) is not None}
    return kind(
        **known | {name: convert(known[name]) for name, convert in converters.items() if name in known}
    )


def _statuses(stored: Mapping[str, str]) -> dict[int, Meaning]:
    return {int(status): Meaning(meaning) for status, meaning in stored.items()}


def _addresses(stored: list[tuple[str, int]]) -> tuple[tuple[str, int], ...]:
    return tuple((host, port) for host, port in stored)
