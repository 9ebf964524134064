"""MessageBroker: how to reach a broker, and who may use it."""

from typing import Annotated

from pydantic import Field, StrictBool

from poisonpolicy.api.model import PRINTABLE, Metadata, Model, Rule, SecretReference, at_most_bytes
from poisonpolicy.api.status import BrokerStatus

_HOST = r"([A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\])"
_PORT = "([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"

Address = Annotated[str, Field(pattern=f"^{_HOST}:{_PORT}$", max_length=261)]
Patterns = Annotated[
    list[Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=255)]], Field(max_length=256)
]


class RabbitMQSpec(Model):
    addresses: Annotated[list[Address], Field(min_length=1, max_length=16)]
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
        parts = (address.rpartition(":") for address in self.addresses)
        return tuple((host.strip("[]"), int(port)) for host, _, port in parts)

    rules = (
        Rule(
            "has no effect unless tls is true or managementUrl is https",
            "!has(self.caSecret) || self.tls || self.managementUrl.startsWith('https')",
            lambda self: not self.ca_secret or self.tls or self.management_url.startswith("https"),
            field="caSecret",
        ),
    )


class Grant(Model):
    namespaces: Annotated[
        list[Annotated[str, Field(pattern="^[a-z0-9*-]+$", max_length=63)]],
        Field(min_length=1, max_length=256),
    ]
    """The namespaces that this entry is for. Here and below, * stands for any run of characters."""
    queues: Annotated[Patterns, Field(min_length=1)]
    """The queues that their policies may claim. A queue's default dead-letter queue comes with it."""
    exchanges: Patterns = Field(default=[])
    """The exchanges that their queues may be bound to."""
    dead_letter_exchanges: Patterns = Field(default=[])
    """The exchanges that they may send copies of dead letters to."""


class BrokerSpec(Model):
    rabbitmq: RabbitMQSpec
    """A RabbitMQ cluster, 3.13 or later, and one virtual host in it."""
    access: Annotated[list[Grant], Field(max_length=1024)] = Field(default=[])
    """What policies in other namespaces may do. With no entry, only this namespace may use the broker."""


class MessageBroker(Model):
    """A message broker that PoisonPolicies can use."""

    metadata: Metadata
    spec: BrokerSpec
    """How to reach the broker, and who may use it."""
    status: BrokerStatus = BrokerStatus()
    """Whether the operator can use the broker."""
