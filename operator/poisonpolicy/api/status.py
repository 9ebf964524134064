"""What the operator reports: conditions that follow kstatus, their reasons, and counts."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from poisonpolicy.api.model import Model


class ConditionType(StrEnum):
    READY = "Ready"
    RECONCILING = "Reconciling"
    STALLED = "Stalled"
    DEAD_LETTERS = "DeadLetters"
    CONSUMING = "Consuming"
    SIDECARS = "Sidecars"
    TOPIC_MATCHES = "TopicMatches"


class Reason(StrEnum):
    """Reasons of conditions and Events. `Consuming` also takes those of `PauseCause`."""

    RECONCILED = "Reconciled"

    BROKER_NOT_FOUND = "BrokerNotFound"
    BROKER_UNREACHABLE = "BrokerUnreachable"
    BROKER_REFUSED = "BrokerRefused"
    SECRET_NOT_FOUND = "SecretNotFound"
    VHOST_NOT_FOUND = "VhostNotFound"
    QUEUE_NOT_FOUND = "QueueNotFound"
    KUBERNETES_ERROR = "KubernetesError"
    INTERNAL_ERROR = "InternalError"

    INVALID_SPEC = "InvalidSpec"
    INVALID_SECRET = "InvalidSecret"
    AUTHENTICATION_FAILED = "AuthenticationFailed"
    PERMISSION_DENIED = "PermissionDenied"
    ACCESS_DENIED = "AccessDenied"
    BROKER_MISMATCH = "BrokerMismatch"
    TOPIC_CLAIMED = "TopicClaimed"
    GROUP_CLAIMED = "GroupClaimed"
    TOPIC_CONFLICT = "TopicConflict"
    QUEUE_CLAIMED = "QueueClaimed"
    QUEUE_CONFLICT = "QueueConflict"
    EXCHANGE_CONFLICT = "ExchangeConflict"
    SECRET_CONFLICT = "SecretConflict"
    UNSAFE_SETTINGS = "UnsafeSettings"

    DEAD_LETTERS_PRESENT = "DeadLettersPresent"
    NO_DEAD_LETTERS = "NoDeadLetters"
    CONSUMERS_CONNECTED = "ConsumersConnected"
    NO_CONSUMERS = "NoConsumers"
    SIDECARS_CURRENT = "SidecarsCurrent"
    SIDECARS_MISSING = "SidecarsMissing"
    SIDECARS_STALE = "SidecarsStale"
    TOPIC_AS_SPECIFIED = "TopicAsSpecified"
    TOPIC_NOT_CHECKED = "TopicNotChecked"
    TOPIC_DIFFERS = "TopicDiffers"
    COUNTS_UNKNOWN = "CountsUnknown"

    ACTION_UNDER_WAY = "ActionUnderWay"
    ACTION_SUCCEEDED = "ActionSucceeded"
    ACTION_FAILED = "ActionFailed"

    DRIFT_REPAIRED = "DriftRepaired"


# These need a person. The rest may pass by themselves, as when resources are applied in any order.
STALLING = frozenset(
    {
        Reason.INVALID_SPEC,
        Reason.INVALID_SECRET,
        Reason.AUTHENTICATION_FAILED,
        Reason.PERMISSION_DENIED,
        Reason.ACCESS_DENIED,
        Reason.BROKER_MISMATCH,
        Reason.TOPIC_CLAIMED,
        Reason.GROUP_CLAIMED,
        Reason.TOPIC_CONFLICT,
        Reason.QUEUE_CLAIMED,
        Reason.QUEUE_CONFLICT,
        Reason.EXCHANGE_CONFLICT,
        Reason.SECRET_CONFLICT,
        Reason.UNSAFE_SETTINGS,
        Reason.ACTION_FAILED,
    }
)


class NotReadyError(Exception):
    """Why a resource is not ready, in a sentence that is fit for its status and says what to do."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


class Condition(Model):
    type: str
    """Ready, Reconciling, Stalled, DeadLetters, Consuming, Sidecars or TopicMatches."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause, as one word."""
    message: str
    """The cause, and what to do about it."""
    observed_generation: int
    """The generation of the spec that the condition is about."""
    last_transition_time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """When `status` last changed."""


class Status(Model):
    observed_generation: int = -1
    """The generation of the spec that the conditions are about; -1 until the operator has looked."""
    conditions: (
        Annotated[
            list[Condition],
            Field(
                json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
            ),
        ]
        | None
    ) = None
    """The current state. Reconciling and Stalled are listed only while they are true."""


class BrokerStatus(Status):
    version: str | None = None
    """The broker's version. Kafka does not tell it."""


class PolicyStatus(Status):
    queue: str | None = None
    """The name of the work queue, or of the topic."""
    dead_letter_queue: str | None = None
    """The name of the dead-letter queue or topic."""
    group: str | None = None
    """On Kafka, the consumer group."""
    replay_topic: str | None = None
    """On Kafka, the topic through which dead letters go back to the group."""
    dead_letters: int | None = None
    """Messages in the dead-letter queue. Like every count, it is absent while it is unknown."""
    backlog: int | None = None
    """Messages in the work queue, including those being handled. On Kafka, the lag."""
    retrying: int | None = None
    """Messages that are waiting out a backoff, or due for another attempt."""
    suspects: int | None = None
    """Messages that were in flight during a crash, and wait to run alone."""
    consumers: int | None = None
    """Consumers of the work queue, or members of the group."""
    sidecars: int | None = None
    """Sidecars that are connected to the broker."""
