"""MessageBroker: how to reach a broker, and who may use it."""

from typing import Annotated

from pydantic import Field, StrictBool
from pydantic.alias_generators import to_snake

from poisonpolicy.api.model import PRINTABLE, Metadata, Model, Rule, SecretReference, at_most_bytes
from poisonpolicy.api.settings import SaslMechanism
from poisonpolicy.api.status import BrokerStatus

_HOST = r"([A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\])"
_PORT = "([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"

Address = Annotated[str, Field(pattern=f"^{_HOST}:{_PORT}$", max_length=261)]
Patterns = Annotated[
    list[Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=255)]], Field(max_length=256)
]


Addresses = Annotated[list[Address], Field(min_length=1, max_length=16)]


def _endpoints(addresses: list[str]) -> tuple[tuple[str, int], ...]:
    parts = (address.rpartition(":") for address in addresses)
    return tuple((host.strip("[]"), int(port)) for host, _, port in parts)


class RabbitMQSpec(Model):
    addresses: Addresses
    """AMQP addresses as host:port, tried in turn. Sidecars use them too, so a Service needs its namespace."""
    management_url: Annotated[
        str, Field(pattern=f"^https?://{_HOST}(:{_PORT})?(/[A-Za-z0-9._~/-]*)?$", max_length=1024)
    ]
    """The management API, such as http://rabbitmq.messaging:15672, with no credentials and no /api."""
    vhost: Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=255), at_most_bytes(255)] = "/"
    """The virtual host. It must exist."""
    credentials_secret: SecretReference
    """A Secret with the keys username and password, of a user with the administrator tag."""
    tls: StrictBool = False
    """Whether the addresses speak TLS. The management API does when its URL is https."""
    ca_secret: SecretReference | None = None
    """A Secret whose key ca.crt is trusted instead of the system's authorities. Sidecars get that key."""
    client_certificate_secret: SecretReference | None = None
    """A Secret with the keys tls.crt and tls.key, which the operator presents. Sidecars never get them."""

    @property
    def endpoints(self) -> tuple[tuple[str, int], ...]:
        return _endpoints(self.addresses)

    rules = (
        Rule(
            "has no effect unless tls is true or managementUrl is https",
            "!has(self.caSecret) || self.tls || self.managementUrl.startsWith('https')",
            lambda self: not self.ca_secret or self.tls or self.management_url.startswith("https"),
            field="caSecret",
        ),
    )


def _needs_tls(field: str) -> Rule:
    return Rule(
        "has no effect unless tls is true",
        f"!has(self.{field}) || self.tls",
        lambda self: self.tls or not getattr(self, to_snake(field)),
        field=field,
    )


class KafkaSpec(Model):
    addresses: Addresses
    """Bootstrap addresses as host:port. Sidecars use them too, so a Service needs its namespace."""
    tls: StrictBool = False
    """Whether the addresses speak TLS."""
    ca_secret: SecretReference | None = None
    """A Secret whose key ca.crt is trusted instead of the system's authorities. Sidecars get that key."""
    client_certificate_secret: SecretReference | None = None
    """A Secret with the keys tls.crt and tls.key, which the operator presents. Sidecars never get them."""
    sasl_mechanism: SaslMechanism | None = None
    """How the operator and the sidecars sign in. By default they do not."""
    credentials_secret: SecretReference | None = None
    """A Secret with the keys username and password, for the operator. Sidecars never get them."""

    @property
    def endpoints(self) -> tuple[tuple[str, int], ...]:
        return _endpoints(self.addresses)

    rules = (
        _needs_tls("caSecret"),
        _needs_tls("clientCertificateSecret"),
        Rule(
            "is required with saslMechanism",
            "!has(self.saslMechanism) || has(self.credentialsSecret)",
            lambda self: self.credentials_secret or not self.sasl_mechanism,
            field="credentialsSecret",
        ),
        Rule(
            "is required with credentialsSecret",
            "has(self.saslMechanism) || !has(self.credentialsSecret)",
            lambda self: self.sasl_mechanism or not self.credentials_secret,
            field="saslMechanism",
        ),
    )


class Grant(Model):
    namespaces: Annotated[
        list[Annotated[str, Field(pattern="^[a-z0-9*-]+$", max_length=63)]],
        Field(min_length=1, max_length=256),
    ]
    """The namespaces that this entry is for. Here and below, * stands for any run of characters."""
    queues: Patterns = Field(default_factory=list)
    """The queues that their policies may claim. A queue's default dead-letter queue comes with it."""
    exchanges: Patterns = Field(default=[])
    """The exchanges that their queues may be bound to."""
    dead_letter_exchanges: Patterns = Field(default=[])
    """The exchanges that they may send copies of dead letters to."""
    topics: Patterns = Field(default_factory=list)
    """The topics that they may consume, create or dead-letter to. A group's default topics come with it."""
    groups: Patterns = Field(default_factory=list)
    """The consumer groups that their policies may claim."""


def _grants(kind: str, needed: tuple[str, ...], foreign: tuple[str, ...]) -> tuple[Rule, Rule]:
    def rule(message: str, fields: tuple[str, ...], present: bool) -> Rule:
        each = " && ".join(
            f"(has(it.{name}) && size(it.{name}) > 0) == {str(present).lower()}" for name in fields
        )
        return Rule(
            message,
            f"!has(self.{kind}) || self.access.all(it, {each})",
            lambda self: (
                getattr(self, kind) is None
                or all(bool(getattr(it, to_snake(name))) == present for it in self.access for name in fields)
            ),
            field="access",
        )

    return (
        rule(f"must have {' and '.join(needed)} in every entry, on a {kind} broker", needed, True),
        rule(f"must not have {' or '.join(foreign)} on a {kind} broker", foreign, False),
    )


class BrokerSpec(Model):
    rabbitmq: RabbitMQSpec | None = None
    """A RabbitMQ cluster, 3.13 or later, and one virtual host in it."""
    kafka: KafkaSpec | None = None
    """A Kafka cluster."""
    access: Annotated[list[Grant], Field(max_length=1024)] = Field(default=[])
    """What policies in other namespaces may do. With no entry, only this namespace may use the broker."""

    rules = (
        Rule(
            "must have exactly one of rabbitmq and kafka",
            "has(self.rabbitmq) != has(self.kafka)",
            lambda self: (self.rabbitmq is None) != (self.kafka is None),
        ),
        *_grants("rabbitmq", ("queues",), ("topics", "groups")),
        *_grants("kafka", ("topics", "groups"), ("queues", "exchanges", "deadLetterExchanges")),
    )


class MessageBroker(Model):
    """A message broker that PoisonPolicies can use."""

    metadata: Metadata
    spec: BrokerSpec
    """How to reach the broker, and who may use it."""
    status: BrokerStatus = BrokerStatus()
    """Whether the operator can use the broker."""
