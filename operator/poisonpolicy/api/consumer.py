"""A policy's `consumer`: how the sidecar calls the app, and what it makes of the replies."""

from itertools import combinations
from typing import Annotated

from pydantic import Field, StrictInt

from poisonpolicy.api.model import PRINTABLE, Duration, Model, Rule, SecretReference, lasting
from poisonpolicy.api.settings import AppProtocol, Meaning, Ordering

# RFC 3986's path and query: nothing that could end or split a request line.
_REQUEST_TARGET = r"^/([A-Za-z0-9._~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*$"

StatusCodes = Annotated[list[Annotated[StrictInt, Field(ge=200, le=599)]], Field(max_length=400)]


def _disjoint(one: Meaning, other: Meaning) -> Rule:
    return Rule(
        f"must not repeat a status that is under {one}",
        f"!self.{other}.exists(code, code in self.{one})",
        lambda self: not set(getattr(self, one)) & set(getattr(self, other)),
        field=other.value,
    )


class Statuses(Model):
    done: StatusCodes = Field(default=[])
    """The message was handled."""
    reject: StatusCodes = Field(default=[])
    """The message can never be handled: dead-letter it now."""
    retry: StatusCodes = Field(default=[])
    """The attempt failed: charge it, and retry after the backoff."""
    busy: StatusCodes = Field(default=[])
    """The app is overloaded: slow down, and charge nothing."""

    rules = tuple(_disjoint(*pair) for pair in combinations(Meaning, 2))

    @property
    def meanings(self) -> dict[int, Meaning]:
        return {code: meaning for meaning in Meaning for code in getattr(self, meaning)}


class Breaker(Model):
    failures: Annotated[StrictInt, Field(ge=0, le=100_000)] = 10
    """Intake pauses when this many different messages fail in a row. 0 turns the breaker off."""
    grace: Annotated[Duration, lasting("0s", "168h")] = "10m"
    """For how long failed probes and busy replies cost a message nothing."""


_KeyPart = Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=255)]


class OrderingKey(Model):
    header: _KeyPart | None = None
    """The record header whose value is the key to keep in order."""
    key_field: _KeyPart | None = None
    """The field of the record's JSON key whose value is the key to keep in order."""

    rules = (
        Rule(
            "must have exactly one of header and keyField",
            "has(self.header) != has(self.keyField)",
            lambda self: (self.header is None) != (self.key_field is None),
        ),
    )


class Consumer(Model):
    port: Annotated[StrictInt, Field(ge=1, le=65535)]
    """The port on which the app listens, on 127.0.0.1."""
    path: Annotated[str, Field(pattern=_REQUEST_TARGET, max_length=1024)] = "/"
    """The path, and any query, that messages are posted to. Percent-encode spaces and non-ASCII text."""
    concurrency: Annotated[StrictInt, Field(ge=1, le=1000)] = 10
    """The most messages in flight in one pod."""
    timeout: Annotated[Duration, lasting("1ms", "25m")] = "30s"
    """How long the app may take to answer. At most 25m, as RabbitMQ takes a message back after 30m."""
    backoff: Annotated[list[Annotated[Duration, lasting("0s", "168h")]], Field(max_length=20)] = Field(
        default=["1s", "10s", "1m"]
    )
    """The wait before each retry. The last one repeats, and an empty list retries at once."""
    max_crashes: Annotated[StrictInt, Field(ge=1, le=1000)] = 2
    """A message is dead-lettered once it has crashed the app this many times while running alone."""
    ordering: Ordering | None = None
    """Strict retries in place, in the queue's or partition's order; Key does so for each key, on Kafka.
    By default None on RabbitMQ, where Strict is fixed at creation, and Strict on Kafka."""
    ordering_key: OrderingKey | None = None
    """Under Key, what stands in for the record's whole key."""
    protocol: AppProtocol = AppProtocol.CLOUD_EVENTS
    """CloudEvents posts the body as it is, in binary mode. Dapr speaks to a Dapr subscriber."""
    breaker: Breaker = Breaker()
    """Tells an outage from poison, so that an outage does not empty the queue into the dead letters."""
    statuses: Statuses = Statuses()
    """HTTP statuses that mean something else for this app than they do in the protocol."""
    credentials_secret: SecretReference | None = None
    """A Secret with the keys username and password for the sidecar. On RabbitMQ, the operator makes a user
    by default. On Kafka it is required if the broker has a saslMechanism."""
    client_certificate_secret: SecretReference | None = None
    """A Secret with the keys tls.crt and tls.key, for a broker that asks sidecars for a certificate."""

    rules = (
        Rule(
            "has no effect unless ordering is Key",
            "!has(self.orderingKey) || (has(self.ordering) && self.ordering == 'Key')",
            lambda self: self.ordering_key is None or self.ordering is Ordering.KEY,
            field="orderingKey",
        ),
    )
