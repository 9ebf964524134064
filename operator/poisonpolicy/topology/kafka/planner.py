"""From a policy and what Kafka has, to the next steps. Take them, look again, and plan until none are left.

The source topic is created if it is missing, and otherwise only compared. The dead-letter and replay topics
are ours, and are set right.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.api.topic import MIN_IN_SYNC
from poisonpolicy.topology.kafka.claims import Claim, Claims, Role, wanted
from poisonpolicy.topology.kafka.objects import Configure, Create, Delete, Grow, Step, Topic

SAFE_REPLICAS = 3
# For the headers of a dead letter.
HEADROOM_BYTES = 64 * 1024

_MAX_BYTES = "max.message.bytes"
_KAFKAS_MAX_BYTES = 1_048_588
_LARGEST_INT = 2**31 - 1
_LONGEST_STRING_BYTES = 2**15 - 1
_KEEP_EVERYTHING = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Kafka's own defaults. Some hosted clusters refuse to be told them, so they are set only where they differ.
_AS_BY_DEFAULT = {"unclean.leader.election.enable": "false", "compression.type": "producer"}


@dataclass(frozen=True, slots=True)
class Observed:
    topics: Mapping[str, Topic] = field(default_factory=dict)
    claims: Claims = field(default_factory=Claims)
    # Three, or every broker of a smaller cluster.
    replicas: int = SAFE_REPLICAS


def topic_names(policy: PoisonPolicy) -> tuple[str, str, str]:
    return policy.queue, policy.dead_letter_queue, policy.replay_topic


def least_in_sync(replicas: int) -> int:
    """No record is acknowledged while only one broker has it, if there can be a second."""
    return min(replicas, 2)


def check_adoption(policy: PoisonPolicy, observed: Observed, *, is_guest: bool) -> None:
    """A drop erases records, so a topic that may be somebody else's must not become ours."""
    for claim in observed.claims.missing(policy):
        topic = observed.topics.get(claim.name)
        # By the exact name: a claim on `a_b` is a rival for `a.b`, but says nothing of whose that topic is.
        inherited = any(own == claim and it.name == own.name for own, it in observed.claims.rivals(policy))
        if claim.role not in (Role.DEAD_LETTER, Role.REPLAY) or topic is None or inherited:
            continue
        if "compact" in (topic.config or {}).get("cleanup.policy", ""):
            fault = "is compacted, so it serves another purpose"
        elif is_guest and claim.role is Role.DEAD_LETTER and claim.name != policy.default_dead_letter_queue:
            fault = "only a policy in the MessageBroker's namespace may adopt it"
        else:
            continue
        field = "spec.deadLetter.topic" if claim.role is Role.DEAD_LETTER else "spec.topic.group"
        raise NotReadyError(
            Reason.TOPIC_CONFLICT,
            f"Topic {claim.name} exists already, and {fault}. Delete this policy and apply it again with "
            f"another {field}.",
        )


def plan(policy: PoisonPolicy, observed: Observed, *, is_guest: bool = False) -> list[Step]:
    """`is_guest` says that the policy is not in its MessageBroker's namespace."""
    spec, source = policy.spec.topic, observed.topics.get(policy.queue)
    assert spec
    if source is None:
        # The other two follow from what the broker makes of this one.
        replicas = spec.replication_factor or observed.replicas
        config = {MIN_IN_SYNC: str(least_in_sync(replicas))} | _sendable(spec.config)
        return [Create(policy.queue, spec.partitions, replicas, config)]
    steps: list[Step] = []
    if (spec.partitions or 0) > source.partitions and _growth_refusal(policy, observed, is_guest) is None:
        steps.append(Grow(source.name, spec.partitions or 0))
    least_bytes = min(_max_bytes(source) + HEADROOM_BYTES, _LARGEST_INT)
    for name in (policy.dead_letter_queue, policy.replay_topic):
        topic = observed.topics.get(name)
        if topic is None:
            replicas = max(source.replicas, observed.replicas)
            sizes = {MIN_IN_SYNC: str(least_in_sync(replicas)), _MAX_BYTES: str(least_bytes)}
            steps.append(Create(name, 1, replicas, _KEEP_EVERYTHING | sizes))
        elif changes := _repairs(topic, least_bytes):
            steps.append(Configure(name, changes))
        # Whatever the dead-letter topic holds must fit the replay topic.
        least_bytes = max(least_bytes, _max_bytes(topic) if topic else 0)
    return steps


def _sendable(config: Mapping[str, int | str]) -> dict[str, str]:
    """A string too long for Kafka's protocol would spoil a request that other policies share."""
    for key, value in config.items():
        if max(len(key), len(str(value).encode())) > _LONGEST_STRING_BYTES:
            raise NotReadyError(
                Reason.INVALID_SPEC,
                f"{key[:100]} in spec.topic.config is longer than the {_LONGEST_STRING_BYTES} bytes that "
                "Kafka takes. Shorten it.",
            )
    return {key: str(value) for key, value in config.items()}


def keeps_dead_letters(policy: PoisonPolicy, observed: Observed) -> bool:
    """Whether nothing can expire from the dead-letter and replay topics, which must exist."""
    configs = (observed.topics[name].config for name in (policy.dead_letter_queue, policy.replay_topic))
    return all(it is not None and _KEEP_EVERYTHING.items() <= it.items() for it in configs)


def _max_bytes(topic: Topic) -> int:
    return int((topic.config or {}).get(_MAX_BYTES, _KAFKAS_MAX_BYTES))


def _repairs(topic: Topic, least_bytes: int) -> dict[str, str]:
    if (config := topic.config) is None:
        raise NotReadyError(
            Reason.PERMISSION_DENIED,
            f"The MessageBroker's user may not read the settings of topic {topic.name}. "
            "Allow it DescribeConfigs there.",
        )
    fixed = _KEEP_EVERYTHING | _AS_BY_DEFAULT
    changes = {key: value for key, value in fixed.items() if config.get(key, value) != value}
    if _max_bytes(topic) < least_bytes:
        changes[_MAX_BYTES] = str(least_bytes)
    if not least_in_sync(topic.replicas) <= int(config.get(MIN_IN_SYNC, 1)) <= topic.replicas:
        changes[MIN_IN_SYNC] = str(least_in_sync(topic.replicas))
    return changes


def _growth_refusal(policy: PoisonPolicy, observed: Observed, is_guest: bool) -> str | None:
    if not (policy.spec.topic and policy.spec.topic.allow_partition_growth):
        return "Adding partitions moves keys: set spec.topic.allowPartitionGrowth to consent."
    readers = observed.claims.other_readers(policy)
    if is_guest and any(it.namespace != policy.metadata.namespace for it in readers):
        return "Another namespace reads it too, so only the broker's owner may add partitions."
    return None


def differences(policy: PoisonPolicy, observed: Observed, *, is_guest: bool = False) -> Iterator[str]:
    """What no step will change, as sentences for the policy's status. All its topics must exist."""
    spec, (source, *ours) = policy.spec.topic, (observed.topics[name] for name in topic_names(policy))
    assert spec
    if spec.partitions and spec.partitions != source.partitions:
        fewer = source.partitions < spec.partitions
        why = _growth_refusal(policy, observed, is_guest) if fewer else "Partitions cannot be removed."
        yield f"Topic {source.name} has {source.partitions} partitions, not {spec.partitions}. {why}"
    if spec.replication_factor and spec.replication_factor != source.replicas:
        yield f"Its replication factor is {source.replicas}, not {spec.replication_factor}."
    if source.config is None:
        yield (
            f"The MessageBroker's user may not read the settings of topic {source.name}, so its records are "
            "taken to be at most 1 MiB. Allow it DescribeConfigs there."
        )
    for key, value in sorted(spec.config.items()) if source.config is not None else ():
        actual = (source.config or {}).get(key)
        if actual is None or _meaning(actual) != _meaning(str(value)):
            yield f"Its {key} is {'not set' if actual is None else actual[:100]}, not {str(value)[:100]}."
    for topic in ours:
        if topic.replicas < min(source.replicas, SAFE_REPLICAS):
            yield (
                f"Topic {topic.name} has a replication factor of {topic.replicas}, and its source has "
                f"{source.replicas}. Reassign its partitions."
            )


def _meaning(value: str) -> object:
    """Kafka answers 0.5 for .50, and keeps the order of a list, which means nothing."""
    with suppress(ValueError):
        return int(value) if value.isdigit() else float(value)
    return {part.strip().lower() for part in value.split(",")}


def teardown(policy: PoisonPolicy, observed: Observed) -> tuple[list[Step], list[Claim]]:
    """Delete the topics that this policy created and no other reads. Then release the claims returned."""
    own = [claim for claim in map(observed.claims.get, wanted(policy)) if claim]
    shared = any(observed.claims.other_readers(policy))
    doomed = [
        claim.name
        for claim in own
        if (topic := observed.topics.get(claim.name))
        and claim.created == topic.id
        and not (claim.role is Role.SOURCE and shared)
    ]
    left = observed.topics.keys() - doomed
    released = [it for it in own if it.role is Role.SOURCE or it.keepsake not in left]
    return [*map(Delete, doomed)], released


def preview(policy: PoisonPolicy) -> list[Create]:
    """The topics that would be created on an empty cluster of three or more brokers, with its defaults."""
    (source,) = (step for step in plan(policy, Observed()) if isinstance(step, Create))
    made = Topic(source.name, source.partitions or 1, source.replicas, source.config)
    return [source, *(it for it in plan(policy, Observed({made.name: made})) if isinstance(it, Create))]
