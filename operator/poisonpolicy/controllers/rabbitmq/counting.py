"""Counts for one broker's policies: two listings, and a passive declare where a count must be current."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from poisonpolicy.api.pauses import RELEASE
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.brokers.rabbitmq.admin import Admin, Beacon
from poisonpolicy.brokers.rabbitmq.gauge import Reading
from poisonpolicy.controllers.conditions import Counts
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.objects import Queue
from poisonpolicy.topology.observed import by_owner


@dataclass(frozen=True, slots=True)
class Listing:
    queues: Mapping[str, Queue]
    private_queues: Mapping[str | None, Sequence[Queue]]
    # By broker user and queue. None if the broker does not show them.
    beacons: Mapping[tuple[str, str], Sequence[Beacon]] | None


async def take_listing(admin: Admin) -> Listing:
    queues, beacons = await admin.counted_queues(), await admin.beacons()
    grouped = defaultdict(list)
    for beacon in beacons or ():
        grouped[beacon.user, beacon.queue].append(beacon)
    return Listing(queues, by_owner(queues.values()), None if beacons is None else grouped)


def count_dead_letters(queue: str, reading: Reading | None, listing: Listing) -> int | None:
    if reading is None:
        return None
    # A zero needs the listing's word too: a slow queue answers zero, as does one that is being read.
    return reading.ready or _total(listing.queues.get(queue))


def count_the_rest(
    policy: PoisonPolicy, username: str | None, work: Reading | None, listing: Listing
) -> Counts:
    names, private = Names(policy.queue), listing.private_queues[policy.queue]
    counts = Counts(
        backlog=max(work.ready, _total(listing.queues.get(policy.queue)) or 0) if work else None,
        retrying=_sum(
            [it for it in private if it.name == names.due or it.name.startswith(names.wait_prefix)]
        ),
        suspects=_sum([it for it in private if it.name == names.suspects]),
        consumers=work.consumers if work else None,
        due=_sum([it for it in private if it.name == names.due]),
    )
    if listing.beacons is None or username is None:
        return counts
    beacons = listing.beacons.get((username, policy.queue), ())
    releases = [it.release for it in beacons if it.release]
    return replace(
        counts,
        # Not the first listed, or the cause would flicker when replicas disagree.
        pause=max((it.pause for it in beacons if it.pause), default=None),
        sidecars=len(releases),
        stale_sidecars=sum(release != RELEASE for release in releases),
    )


def _total(queue: Queue | None) -> int | None:
    """A queue that answers but is not listed was made after the listing."""
    return 0 if queue is None else queue.messages


def _sum(queues: list[Queue]) -> int | None:
    totals = [queue.messages for queue in queues if queue.messages is not None]
    return sum(totals) if len(totals) == len(queues) else None
