"""DeadLetterAction: one look at a policy's dead letters, or one replay or drop of them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import Field, StrictBool, StrictInt

from poisonpolicy.api.model import Metadata, Model, ObjectName, Rule
from poisonpolicy.api.status import Status

MOST_PEEKED = 1000
DEFAULT_PEEKED = 10

_DATE = "[12][0-9]{3}-[0-9]{2}-[0-9]{2}"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_RFC3339 = rf"^{_DATE}T{_CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_CLOCK})$"

Time = Annotated[
    str,
    Field(pattern=_RFC3339, max_length=35),
    Rule(
        "must be a time such as 2026-05-04T03:02:01Z",
        "timestamp(self) >= timestamp('0001-01-01T00:00:00Z')",
        datetime.fromisoformat,
    ),
]
_Text = Annotated[str, Field(min_length=1, max_length=1024)]


class Verb(StrEnum):
    PEEK = "Peek"
    REPLAY = "Replay"
    DROP = "Drop"


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


FINISHED = (Phase.SUCCEEDED, Phase.FAILED)


class HeaderMatch(Model):
    name: _Text
    """The header's name, in its exact case."""
    value: Annotated[str, Field(max_length=4096)] | None = None
    """Its value as text. By default any value will do."""


_CRITERIA = ("ids", "reasons", "causes", "error", "since", "until", "routingKey", "headers")


class Filter(Model):
    ids: Annotated[list[_Text], Field(min_length=1, max_length=10_000)] | None = None
    """Any of these ids, as a peek shows them."""
    reasons: Annotated[list[_Text], Field(min_length=1, max_length=16)] | None = None
    """Any of these: rejected, retries-exhausted, crashed, or the broker's delivery_limit, expired, maxlen."""
    causes: (
        Annotated[list[Annotated[str, Field(pattern="^[0-9a-f]{10}$")]], Field(min_length=1, max_length=256)]
        | None
    ) = None
    """Any of these groups, by the codes that `kubectl poison why` shows."""
    error: _Text | None = None
    """Text that the error contains, in any case. It is not a pattern."""
    since: Time | None = None
    """Dead-lettered at this time or later."""
    until: Time | None = None
    """Dead-lettered before this time."""
    routing_key: Annotated[str, Field(max_length=255)] | None = None
    """The original routing key. As in a topic binding, * stands for one word and # for any number."""
    headers: Annotated[list[HeaderMatch], Field(min_length=1, max_length=32)] | None = None
    """Headers that the message has, all of them."""

    rules = (
        Rule(
            f"must have one of {', '.join(_CRITERIA)}. To select everything, leave it out",
            " || ".join(f"has(self.{name})" for name in _CRITERIA),
            lambda self: self.model_fields_set,
        ),
        Rule(
            "must be later than since",
            "!has(self.since) || !has(self.until) || timestamp(self.since) < timestamp(self.until)",
            lambda self: (
                not (self.since and self.until)
                or datetime.fromisoformat(self.since) < datetime.fromisoformat(self.until)
            ),
            field="until",
        ),
    )


class ActionSpec(Model):
    policy: ObjectName
    """The PoisonPolicy, in this namespace, whose dead letters to act on."""
    action: Verb
    """Peek reads them, Replay gives them to the policy's consumer again, and Drop deletes them for good."""
    filter: Filter | None = None
    """Which dead letters. They must meet every criterion that is given."""
    all: StrictBool = False
    """Says that having no filter is meant. A Drop needs one or the other."""
    dead_by: Time | None = None
    """Leave messages that died after this time. Unlike filter.until, it allows those of unknown age."""
    limit: Annotated[StrictInt, Field(ge=1, le=2**31 - 1)] | None = None
    """The most messages to act on, oldest first. A Peek returns 10 by default, and 1000 at most."""
    rate_per_second: Annotated[StrictInt, Field(ge=1, le=1_000_000)] | None = None
    """The most messages to replay or drop in a second. By default, as many as the broker takes."""
    dry_run: StrictBool = False
    """Only count what a Replay or Drop would take."""
    public_key: Annotated[str, Field(pattern="^[A-Za-z0-9+/]{43}=$")] | None = None
    """For a Peek: an X25519 key in base64, to seal the result to. kubectl poison makes one each time."""
    summarize: StrictBool = False
    """For a Peek: return the messages' causes, as groups, instead of the messages."""

    rules = (
        Rule("cannot change: an action runs once, so create another", "self == oldSelf"),
        Rule(
            "must be true for a Drop with no filter, which deletes every dead letter",
            "self.action != 'Drop' || has(self.filter) || self.all",
            lambda self: self.action is not Verb.DROP or self.filter or self.all,
            field="all",
        ),
        Rule(
            "must not be true together with a filter",
            "!(self.all && has(self.filter))",
            lambda self: not (self.all and self.filter),
            field="all",
        ),
        Rule(
            "is required for a Peek, and only for a Peek. Use kubectl poison peek, which makes the key",
            "(self.action == 'Peek') == has(self.publicKey)",
            lambda self: (self.action is Verb.PEEK) == (self.public_key is not None),
            field="publicKey",
        ),
        Rule(
            "is only for a Peek",
            "self.action == 'Peek' || !self.summarize",
            lambda self: self.action is Verb.PEEK or not self.summarize,
            field="summarize",
        ),
        Rule(
            "cannot be Peek with dryRun or ratePerSecond",
            "self.action != 'Peek' || !(self.dryRun || has(self.ratePerSecond))",
            lambda self: self.action is not Verb.PEEK or not (self.dry_run or self.rate_per_second),
            field="action",
        ),
        Rule(
            f"must be at most {MOST_PEEKED} for a Peek",
            f"self.action != 'Peek' || self.summarize || !has(self.limit) || self.limit <= {MOST_PEEKED}",
            lambda self: self.action is not Verb.PEEK or self.summarize or (self.limit or 0) <= MOST_PEEKED,
            field="limit",
        ),
    )


class Cursor(Model):
    policy_uid: str
    """The policy that the action began on."""
    window: int
    """The most messages to hold unacknowledged."""
    ahead: int
    """Messages that were dead at the start and are still in their place."""
    taken: int = 0
    """Messages replayed or dropped, those in doubt included."""
    rotated: int = 0
    """Messages moved to the end of the queue, those in doubt included."""
    rotating: bool = False
    """Whether messages that stay are moved to the end, since they are too many to hold."""
    taken_in_doubt: str = ""
    """Keyed fingerprints of the messages that were about to be taken."""
    rotated_in_doubt: str = ""
    """Keyed fingerprints of the messages that were about to be moved."""
    held: int = 0
    """At most this many other messages come before those in doubt."""


class ActionStatus(Status):
    phase: Phase = Phase.PENDING
    """Pending, Running, and then Succeeded or Failed. A finished action never runs again."""
    message: str | None = None
    """What the action has done, or what it is waiting for."""
    total: int | None = None
    """Messages that were dead when the action began. It touches no others."""
    examined: int | None = None
    """How many of those it has looked at."""
    matched: int | None = None
    """How many of those the filter has selected, within the limit."""
    processed: int | None = None
    """How many of those it has returned, replayed or dropped."""
    started_at: str | None = None
    """When the action began."""
    finished_at: str | None = None
    """When it ended."""
    result: str | None = None
    """A Peek's result, sealed to spec.publicKey, in base64. It is removed after five minutes."""
    cursor: Cursor | None = None
    """Where a Replay or Drop carries on after an interruption."""

    rules = (
        Rule(
            "cannot change once the action has finished",
            "!(oldSelf.phase in ['Succeeded', 'Failed']) || self.phase == oldSelf.phase",
            field="phase",
        ),
    )


class DeadLetterAction(Model):
    """A peek, replay or drop of one policy's dead letters, which the operator carries out once."""

    metadata: Metadata
    spec: ActionSpec
    """What to do, and to which dead letters. It cannot change."""
    status: ActionStatus = ActionStatus()
    """How far the action has got."""
