"""Moving a group back in its topic. Its sidecars do that, or the operator when there are none."""

import time

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import Rewind
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, NewerCheckpointError, decode, encode
from poisonpolicy.brokers.kafka.triage.cluster import Cluster, Locate, connect
from poisonpolicy.topology.kafka.objects import Topic
from poisonpolicy.triage.desk import BlockedError


async def measure(locate: Locate, to_ms: int) -> tuple[int, Rewind]:
    """Return how many records would be processed again, and a request that no partition has obeyed yet."""
    endpoint, policy = locate()
    async with connect(endpoint) as cluster:
        topic = await cluster.topic(policy.queue)
        checkpoints = await _checkpoints(cluster, policy, topic)
        targets = await cluster.first_since(topic, to_ms)
    records = sum(_done(it) - _done(it.back_to(targets[number])) for number, it in checkpoints.items())
    # By the clock too, since a sidecar may still hold the request of an action that was deleted.
    serial = max([int(time.time()), *(it.rewind_serial + 1 for it in checkpoints.values())])
    return records, Rewind(serial, to_ms)


async def complete(locate: Locate, rewind: Rewind) -> None:
    """Return if every partition has gone back. Otherwise raise NotReadyError, saying what is awaited."""
    endpoint, policy = locate()
    async with connect(endpoint) as cluster:
        topic = await cluster.topic(policy.queue)
        # First, so that the commits of a member that is leaving are seen.
        members = await cluster.members(policy.group)
        checkpoints = await _checkpoints(cluster, policy, topic)
        behind = {number: it for number, it in checkpoints.items() if it.rewind_serial < rewind.serial}
        if not behind:
            return
        share = f"{len(behind):,} of {len(checkpoints):,} partitions have yet to go back"
        if members:
            raise NotReadyError(
                Reason.ACTION_UNDER_WAY,
                f"{share}. Their sidecars do that once the policy's Secret reaches the pods, "
                "which can take a minute or two",
            )
        # A paused sidecar may leave the group and go on committing, over what we would write.
        if any(it.current_pause(int(time.time() * 1000)) for it in behind.values()):
            raise NotReadyError(Reason.ACTION_UNDER_WAY, f"{share}. Their sidecars are paused")
        targets = await cluster.first_since(topic, rewind.to_ms)
        rewound = {number: it.rewound(targets[number], rewind.serial) for number, it in behind.items()}
        await cluster.commit(
            policy.group, topic, {number: (it.offset, encode(it)) for number, it in rewound.items()}
        )


async def _checkpoints(cluster: Cluster, policy: PoisonPolicy, topic: Topic) -> dict[int, Checkpoint]:
    """A partition with no commit has nothing to process again."""
    try:
        return {number: decode(*it) for number, it in (await cluster.commits(policy.group, topic)).items()}
    except NewerCheckpointError as error:
        raise BlockedError(f"The sidecars are newer than the operator: {error}.") from None


def _done(checkpoint: Checkpoint) -> int:
    return checkpoint.offset + checkpoint.finished
