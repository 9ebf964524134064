"""DeadLetterAction: one look at a policy's dead letters, or one replay or drop of them, or one rewind."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, TypeVar

from pydantic import Field, StrictBool, StrictInt, ValidationError, model_validator

from poisonpolicy.api.model import RFC3339, Metadata, Model, ObjectName, Rule
from poisonpolicy.api.status import Status

_T = TypeVar("_T")

MOST_PEEKED = 1000
DEFAULT_PEEKED = 10

Time = Annotated[
    str,
    Field(pattern=RFC3339, max_length=35),
    Rule(
        "must be a time such as 2026-05-04T03:02:01Z",
        "timestamp(self.replace(' ', 'T')) >= timestamp('0001-01-01T00:00:00Z')",
        datetime.fromisoformat,
    ),
]
_Text = Annotated[str, Field(min_length=1, max_length=1024)]

# The API server would drop such a key if it had no value, and the action would then take more than was meant.
_Narrowing = Annotated[_T | None, Field(json_schema_extra={"nullable": True})]
_BLANK = "Left out, it would select more. Give it a value or remove it, and quote a value that has a #"


def _no_blanks(*fields: str) -> Rule:
    """CEL takes a null for absent, except in the size of the object. `fields` are all that the object has."""
    present = " + ".join(f"(has(self.{name}) ? 1 : 0)" for name in fields)
    return Rule(f"has a key with no value. {_BLANK}", f"size(dyn(self)) == {present}")


def _refuse_blanks(given: Any, among: tuple[str, ...] | None = None) -> Any:
    for name, value in given.items() if isinstance(given, dict) else ():
        if value is None and (among is None or name in among):
            raise ValueError(f"{name}: is blank. {_BLANK}")
    return given


class Verb(StrEnum):
    PEEK = "Peek"
    REPLAY = "Replay"
    DROP = "Drop"
    REWIND = "Rewind"


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


FINISHED = (Phase.SUCCEEDED, Phase.FAILED)


class HeaderMatch(Model):
    name: _Text
    """The header's name, in its exact case."""
    value: _Narrowing[Annotated[str, Field(max_length=4096)]] = None
    """Its value as text. By default any value will do."""

    rules = (_no_blanks("name", "value"),)

    @model_validator(mode="before")
    @classmethod
    def _is_filled_in(cls, given: Any) -> Any:
        return _refuse_blanks(given)


_CRITERIA = ("ids", "reasons", "causes", "error", "since", "until", "routingKey", "headers")


class Filter(Model):
    ids: _Narrowing[Annotated[list[_Text], Field(min_length=1, max_length=10_000)]] = None
    """Any of these ids, as a peek shows them."""
    reasons: _Narrowing[Annotated[list[_Text], Field(min_length=1, max_length=16)]] = None
    """Any of these: rejected, retries-exhausted, crashed, or the broker's delivery_limit, expired, maxlen."""
    causes: _Narrowing[
        Annotated[list[Annotated[str, Field(pattern="^[0-9a-f]{10}$")]], Field(min_length=1, max_length=256)]
    ] = None
    """Any of these groups, by the codes that `kubectl poison why` shows."""
    error: _Narrowing[_Text] = None
    """Text that the error contains, in any case. It is not a pattern."""
    since: _Narrowing[Time] = None
    """Dead-lettered at this time or later."""
    until: _Narrowing[Time] = None
    """Dead-lettered before this time."""
    routing_key: _Narrowing[Annotated[str, Field(max_length=255)]] = None
    """The original routing key, or a Kafka record's key. * stands for one word and # for any number."""
    headers: _Narrowing[Annotated[list[HeaderMatch], Field(min_length=1, max_length=32)]] = None
    """Headers that the message has, all of them."""

    rules = (
        _no_blanks(*_CRITERIA),
        Rule(
            f"must have one of {', '.join(_CRITERIA)}. To select everything, leave it out",
            " || ".join(f"has(self.{name})" for name in _CRITERIA),
            lambda self: self.model_fields_set,
        ),
        Rule(
            "must be later than since",
            "!has(self.since) || !has(self.until)"
            " || timestamp(self.since.replace(' ', 'T')) < timestamp(self.until.replace(' ', 'T'))",
            lambda self: (
                not (self.since and self.until)
                or datetime.fromisoformat(self.since) < datetime.fromisoformat(self.until)
            ),
            field="until",
        ),
    )

    @model_validator(mode="before")
    @classmethod
    def _is_filled_in(cls, given: Any) -> Any:
        return _refuse_blanks(given)


class ActionSpec(Model):
    policy: ObjectName
    """The PoisonPolicy, in this namespace, whose dead letters to act on."""
    action: Verb
    """Peek reads them, Replay gives them to the policy's consumer again, and Drop deletes them for good.

    Rewind, on Kafka, leaves them alone and moves the policy's group back in its topic.
    """
    to: Time | None = None
    """For a Rewind: process again every record from this time on."""
    filter: _Narrowing[Filter] = None
    """Which dead letters. They must meet every criterion that is given."""
    all: StrictBool = False
    """Says that having no filter is meant. A Drop needs one or the other."""
    dead_by: _Narrowing[Time] = None
    """Leave messages that died after this time. Unlike filter.until, it allows those of unknown age."""
    limit: _Narrowing[Annotated[StrictInt, Field(ge=1, le=2**31 - 1)]] = None
    """The most messages to act on, oldest first. A Peek returns 10 by default, and 1000 at most."""
    rate_per_second: Annotated[StrictInt, Field(ge=1, le=1_000_000)] | None = None
    """The most messages to replay or drop in a second. By default, as many as the broker takes."""
    dry_run: StrictBool = False
    """Only count what a Replay, Drop or Rewind would take."""
    public_key: Annotated[str, Field(pattern="^[A-Za-z0-9+/]{43}=$")] | None = None
    """For a Peek: an X25519 key in base64, to seal the result to. kubectl poison makes one each time."""
    summarize: StrictBool = False
    """For a Peek: return the messages' causes, as groups, instead of the messages."""

    rules = (
        Rule("cannot change: an action runs once, so create another", "self == oldSelf"),
        _no_blanks(
            *("policy", "action", "to", "filter", "all", "deadBy", "limit", "ratePerSecond", "dryRun"),
            *("publicKey", "summarize"),
        ),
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
        Rule(
            "is required for a Rewind, and only for a Rewind",
            "(self.action == 'Rewind') == has(self.to)",
            lambda self: (self.action is Verb.REWIND) == (self.to is not None),
            field="to",
        ),
        Rule(
            "cannot be Rewind with filter, all, deadBy, limit or ratePerSecond: it takes every record",
            "self.action != 'Rewind' || !(has(self.filter) || self.all || has(self.deadBy)"
            " || has(self.limit) || has(self.ratePerSecond))",
            lambda self: (
                self.action is not Verb.REWIND
                or not (self.filter or self.all or self.dead_by or self.limit or self.rate_per_second)
            ),
            field="action",
        ),
    )

    @model_validator(mode="before")
    @classmethod
    def _is_filled_in(cls, given: Any) -> Any:
        return _refuse_blanks(given, ("filter", "deadBy", "limit"))


def blank_in(spec: Any) -> str | None:
    """Why a spec as it was written is refused, if that is for a key with no value."""
    try:
        ActionSpec.model_validate(spec)
    except ValidationError as error:
        for fault in error.errors():
            if _BLANK in fault["msg"]:
                return ".".join(["spec", *map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")])
    return None


class Stretch(Model):
    partition: int
    """A partition of the dead-letter topic."""
    next: int
    """The records before this offset are dealt with, and may be deleted."""
    cut: int
    """No record from this offset on is taken."""
    end: int
    """The records from this offset on are left in place."""


class TopicCursor(Model):
    topic_id: str
    """The dead-letter topic that the action began on."""
    stretches: list[Stretch]
    """What is left to do."""
    surveyed: bool = False
    """Whether the stretches are narrowed to what the filter and the limit select."""
    dead_letter_ends: list[int]
    """By partition: any copy of a record that is not yet dealt with lies at this offset or after it."""
    replay_ends: list[int]
    """The same for the replay topic."""
    stuck: int = 0
    """Records that were selected, and are too large for the replay topic."""
    barrier: str | None = None
    """A record that cannot be moved, and so keeps selected ones behind it in place."""


class Cursor(Model):
    policy_uid: str
    """The policy that the action began on."""
    window: int = 0
    """The most messages to hold unacknowledged."""
    ahead: int = 0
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
    kafka: TopicCursor | None = None
    """On Kafka, offsets take the place of counts and fingerprints."""
    rewind_serial: int | None = None
    """For a Rewind: a partition has gone back once its commits carry this number."""


class ActionStatus(Status):
    phase: Phase = Phase.PENDING
    """Pending, Running, and then Succeeded or Failed. A finished action never runs again."""
    message: str | None = None
    """What the action has done, or what it is waiting for."""
    total: int | None = None
    """Messages that were dead when the action began. It touches no others. A Rewind counts records."""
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
    """Where a Replay, Drop or Rewind carries on after an interruption."""

    rules = (
        Rule(
            "cannot change once the action has finished",
            "!(oldSelf.phase in ['Succeeded', 'Failed']) || self.phase == oldSelf.phase",
            field="phase",
        ),
    )


class DeadLetterAction(Model):
    """A peek, replay or drop of one policy's dead letters, or a rewind. The operator carries it out once."""

    metadata: Metadata
    spec: ActionSpec
    """What to do, and to which dead letters. It cannot change."""
    status: ActionStatus = ActionStatus()
    """How far the action has got."""
