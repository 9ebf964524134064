"""A policy's counts, from its topics' offsets and its group's commits and members. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from poisonpolicy.api.pauses import CLIENT_ID_PREFIX, RELEASE
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import EARLIEST, LATEST
from poisonpolicy.brokers.kafka.admin_offsets import Partition
from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, NewerCheckpointError, decode
from poisonpolicy.controllers.conditions import Counts


@dataclass(frozen=True, slots=True)
class Listing:
    """What could not be read is left out."""

    # By topic.
    spans: Mapping[str, Sequence[range]]
    # By group.
    commits: Mapping[str, Mapping[Partition, tuple[int, str | None]]]
    members: Mapping[str, Sequence[str]]


def start_time(policy: PoisonPolicy, listing: Listing) -> int:
    """Where the source's partitions with no commit will be read from. One added later is read in full."""
    begun = any(topic == policy.queue for topic, _ in listing.commits.get(policy.group, ()))
    return policy.spec.topic.start_from_ms if policy.spec.topic and not begun else EARLIEST


def count(
    policy: PoisonPolicy, listing: Listing, at_start_time: Mapping[Partition, int], now_ms: int
) -> Counts:
    """`at_start_time` has the source's offsets at `start_time`, where that is a time."""
    topics, commits = (policy.queue, policy.replay_topic), listing.commits.get(policy.group)
    checkpoints, legible = {}, commits is not None
    for partition, (offset, metadata) in (commits or {}).items():
        if partition[0] in topics:
            try:
                checkpoints[partition] = decode(offset, metadata)
            except NewerCheckpointError:
                checkpoints[partition], legible = Checkpoint(offset), False
    start = start_time(policy, listing)

    def lag(partition: Partition, span: range) -> int | None:
        if checkpoint := checkpoints.get(partition):
            # What retention has removed is no backlog.
            unfinished = sum(offset in span for offset in checkpoint.unfinished)
            return unfinished + len(range(max(checkpoint.offset, checkpoint.reach, span.start), span.stop))
        if partition[0] != policy.queue or start == EARLIEST:
            return len(span)
        first = -1 if start == LATEST else at_start_time.get(partition)
        return first if first is None else len(range(first, span.stop)) if first >= 0 else 0

    lags = [lag((it, index), span) for it in topics for index, span in enumerate(listing.spans.get(it, ()))]
    complete = commits is not None and None not in lags and all(it in listing.spans for it in topics)
    members = listing.members.get(policy.group)
    releases = [it.removeprefix(CLIENT_ID_PREFIX) for it in members or () if it.startswith(CLIENT_ID_PREFIX)]
    return Counts(
        backlog=sum(filter(None, lags)) if complete else None,
        retrying=sum(it.retrying for it in checkpoints.values()) if legible else None,
        suspects=sum(it.suspects for it in checkpoints.values()) if legible else None,
        consumers=None if members is None else len(members),
        pause=max(filter(None, (it.current_pause(now_ms) for it in checkpoints.values())), default=None),
        # Retries and replays are part of the lag.
        due=0 if complete else None,
        sidecars=None if members is None else len(releases),
        stale_sidecars=None if members is None else sum(it != RELEASE for it in releases),
    )


def consumed_replays(policy: PoisonPolicy, listing: Listing) -> dict[Partition, int]:
    """For each partition of the replay topic that holds finished records, the offset that they lie below."""
    commits = listing.commits.get(policy.group, {})
    return {
        partition: commits[partition][0]
        for index, span in enumerate(listing.spans.get(policy.replay_topic, ()))
        if (partition := (policy.replay_topic, index)) in commits
        and span.start < commits[partition][0] <= span.stop
    }
