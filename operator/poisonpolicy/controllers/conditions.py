"""From an outcome and counts to a status that kstatus, and so Flux, reads right. Pure.

Ready is about the topology alone. Dead letters must not block the release that fixes their cause, and
waiting for consumers would deadlock a rollout that applies the policy first.
"""

from dataclasses import dataclass
from typing import Any

from poisonpolicy.api.action import Phase
from poisonpolicy.api.pauses import EXPLANATIONS, RELEASE, PauseCause
from poisonpolicy.api.policy import PoisonPolicy, QueueType
from poisonpolicy.api.status import STALLING, ConditionType, Reason
from poisonpolicy.controllers.outcome import Outcome, Problem

Status = dict[str, Any]
# Type, status, reason and message. No message holds a count or a time, since each change is a write.
_Condition = tuple[ConditionType, bool | None, str, str]

_UNKNOWN = "The queues cannot be counted now. The Ready condition says why, if it is false."


@dataclass(frozen=True, slots=True)
class Counts:
    """None stands for unknown."""

    dead_letters: int | None = None
    backlog: int | None = None
    retrying: int | None = None
    suspects: int | None = None
    consumers: int | None = None
    pause: PauseCause | None = None
    # The part of `retrying` that a sidecar could take now.
    due: int | None = None
    sidecars: int | None = None
    stale_sidecars: int | None = None


def broker_status(outcome: Outcome, version: str | None, previous: Status, now: str) -> Status:
    conditions = _readiness(outcome, "The operator is signed in to the broker.")
    return _status(outcome, conditions, {"version": version or previous.get("version")}, previous, now)


def policy_status(outcome: Outcome, counts: Counts, previous: Status, now: str) -> Status:
    policy = outcome.policy
    on_kafka = policy if policy and policy.spec.topic else None
    source, store = ("topic", "topic") if on_kafka else ("work queue", "queue")
    conditions = [
        *_readiness(outcome, _guarantee(policy)),
        _dead_letters(counts, store),
        _consuming(counts, source),
    ]
    if policy and policy.spec.consumer:
        conditions.append(_sidecars(counts))
    if on_kafka:
        conditions.append(_topic_matches(None if outcome.problem else outcome.placed.differences))
    fields = {
        "queue": policy and policy.queue,
        "deadLetterQueue": policy and policy.dead_letter_queue,
        "group": on_kafka and on_kafka.group,
        "replayTopic": on_kafka and on_kafka.replay_topic,
        "deadLetters": counts.dead_letters,
        "backlog": counts.backlog,
        "retrying": counts.retrying,
        "suspects": counts.suspects,
        "consumers": counts.consumers,
        "sidecars": counts.sidecars,
    }
    return _status(outcome, conditions, fields, previous, now)


def action_health(uid: str, generation: int, status: Status, now: str) -> Status:
    """An action's phase as conditions. Without them, kstatus takes even a failed one for healthy."""
    match status.get("phase"):
        case Phase.SUCCEEDED:
            problem = None
        case Phase.FAILED:
            problem = Problem(Reason.ACTION_FAILED, status.get("message", "The action has failed."), False)
        case _:
            problem = Problem(Reason.ACTION_UNDER_WAY, "The action has not finished.", False)
    outcome = Outcome(uid, generation, problem)
    conditions = _readiness(outcome, "The action has succeeded.", Reason.ACTION_SUCCEEDED)
    return _status(outcome, conditions, {}, status, now)


def _guarantee(policy: PoisonPolicy | None) -> str:
    text = "The topology is in place."
    if policy and policy.spec.consumer is None:
        return f"{text} With no consumer, the broker enforces maxRetries, without backoff or crash isolation."
    if policy and policy.spec.queue.type is QueueType.CLASSIC:
        return f"{text} A classic queue is not replicated, so its messages depend on one broker node."
    return text


def _readiness(outcome: Outcome, when_ready: str, reason: Reason = Reason.RECONCILED) -> list[_Condition]:
    if (problem := outcome.problem) is None:
        return [(ConditionType.READY, True, reason, when_ready)]
    kind = ConditionType.STALLED if problem.reason in STALLING else ConditionType.RECONCILING
    return [
        (ConditionType.READY, False, problem.reason, problem.message),
        (kind, True, problem.reason, problem.message),
    ]


def _dead_letters(counts: Counts, store: str) -> _Condition:
    kind = ConditionType.DEAD_LETTERS
    if counts.dead_letters is None:
        return kind, None, Reason.COUNTS_UNKNOWN, _UNKNOWN
    if counts.dead_letters:
        return kind, True, Reason.DEAD_LETTERS_PRESENT, f"The dead-letter {store} holds messages."
    return kind, False, Reason.NO_DEAD_LETTERS, f"The dead-letter {store} is empty."


def _consuming(counts: Counts, source: str) -> _Condition:
    kind = ConditionType.CONSUMING
    if counts.pause:
        return kind, False, counts.pause, f"A sidecar has paused. {EXPLANATIONS[counts.pause]}"
    if counts.consumers is None:
        return kind, None, Reason.COUNTS_UNKNOWN, _UNKNOWN
    if counts.consumers:
        return kind, True, Reason.CONSUMERS_CONNECTED, f"The {source} has consumers."
    return kind, False, Reason.NO_CONSUMERS, f"Nothing consumes the {source}."


def _sidecars(counts: Counts) -> _Condition:
    kind = ConditionType.SIDECARS
    if counts.sidecars is None:
        return kind, None, Reason.COUNTS_UNKNOWN, "The broker's connections cannot be listed now."
    if not counts.sidecars:
        advice = "If the app has pods, check their injection label and annotation, and the sidecar's log."
        return kind, False, Reason.SIDECARS_MISSING, f"No sidecar is connected. {advice}"
    if counts.stale_sidecars:
        text = f"A sidecar is not of the operator's release, {RELEASE}. Restart the app's pods."
        return kind, False, Reason.SIDECARS_STALE, text
    return kind, True, Reason.SIDECARS_CURRENT, "Every sidecar is of the operator's release."


def _topic_matches(differences: tuple[str, ...] | None) -> _Condition:
    kind = ConditionType.TOPIC_MATCHES
    if differences is None:
        return kind, None, Reason.TOPIC_NOT_CHECKED, "The Ready condition says why the topic is not checked."
    if differences:
        return kind, False, Reason.TOPIC_DIFFERS, " ".join(differences)
    return kind, True, Reason.TOPIC_AS_SPECIFIED, "The topic is as the spec says."


def _status(
    outcome: Outcome, conditions: list[_Condition], fields: Status, previous: Status, now: str
) -> Status:
    since = {(it["type"], it["status"]): it["lastTransitionTime"] for it in previous.get("conditions", [])}
    written = []
    for kind, holds, reason, message in conditions:
        status = "Unknown" if holds is None else str(holds)
        written.append(
            {
                "type": str(kind),
                "status": status,
                "reason": str(reason),
                "message": message,
                "observedGeneration": outcome.generation,
                "lastTransitionTime": since.get((kind, status), now),
            }
        )
    known = {name: value for name, value in fields.items() if value is not None}
    return {"observedGeneration": outcome.generation, **known, "conditions": written}
