"""Counts for one broker's policies: two listings, and a passive declare where a count must be current."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.brokers.rabbitmq.admin import Admin
from poisonpolicy.controllers.conditions import Counts
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.objects import Queue
from poisonpolicy.topology.observed import by_owner


@dataclass(frozen=True, slots=True)
class Listing:
    queues: Mapping[str, Queue]
    private_queues: Mapping[str | None, Sequence[Queue]]
    # By broker user and queue.
    pauses: Mapping[tuple[str | None, str], PauseCause]


async def take_listing(admin: Admin) -> Listing:
    queues = await admin.queues()
    # Sorted, so that the cause shown does not flicker when replicas disagree.
    pauses = sorted(await admin.pauses(), key=lambda pause: pause.cause)
    return Listing(queues, by_owner(queues.values()), {(it.user, it.queue): it.cause for it in pauses})


async def count_dead_letters(admin: Admin, policy: PoisonPolicy, listing: Listing) -> int | None:
    reading = await admin.gauge.read(policy.dead_letter_queue)
    if reading is None:
        return None
    # A zero needs the listing's word too: a slow queue answers zero, as does one that is being read.
    return reading.ready or _total(listing.queues.get(policy.dead_letter_queue))


async def count_the_rest(
    admin: Admin, policy: PoisonPolicy, username: str | None, listing: Listing
) -> Counts:
    names, private = Names(policy.queue), listing.private_queues[policy.queue]
    work = await admin.gauge.read(policy.queue)
    return Counts(
        backlog=max(work.ready, _total(listing.queues.get(policy.queue)) or 0) if work else None,
        retrying=_sum(
            [it for it in private if it.name == names.due or it.name.startswith(names.wait_prefix)]
        ),
        suspects=_sum([it for it in private if it.name == names.suspects]),
        consumers=work.consumers if work else None,
        pause=listing.pauses.get((username, policy.queue)),
    )


def _total(queue: Queue | None) -> int | None:
    """A queue that answers but is not listed was made after the listing."""
    return 0 if queue is None else queue.messages


def _sum(queues: list[Queue]) -> int | None:
    totals = [queue.messages for queue in queues if queue.messages is not None]
    return sum(totals) if len(totals) == len(queues) else None
