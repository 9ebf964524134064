"""Where a partition's new owner begins: at its checkpoint, at `startFrom`, or back at a rewind's time."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from poisonpolicy.api.settings import EARLIEST, LATEST
from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, NewerCheckpointError, decode
from poisonpolicy.sidecar.kafka.claim import Place
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.member import Member
from poisonpolicy.sidecar.log import now_ms


async def open_partitions(
    context: Context, member: Member, places: Collection[Place]
) -> dict[Place, Checkpoint]:
    """Those whose checkpoint is of a later release are left out."""
    broker = context.broker
    source = {place for place in places if place[0] == broker.topic}
    everywhere = {*source, *await member.places_of(broker.topic)} if source else source
    commits = await member.committed({*places, *everywhere})
    stored = _readable(commits)
    first_partitions = max((it.first_partitions for it in stored.values()), default=0) or len(everywhere)

    def start_time(place: Place) -> int:
        # All that is in a partition that was added later was produced while the group ran.
        return broker.start_from_ms if place in source and place[1] < first_partitions else EARLIEST

    starts = await _offsets_at(member, {place: start_time(place) for place in places if place not in commits})
    opened = {place: stored[place] for place in places if place in stored}
    opened |= {place: Checkpoint(offset) for place, offset in starts.items()}
    for place in source & opened.keys():
        opened[place] = replace(opened[place], first_partitions=first_partitions)

    if rewind := broker.rewind:
        behind = [place for place in source & opened.keys() if opened[place].rewind_serial < rewind.serial]
        for place, offset in (await _offsets_at(member, dict.fromkeys(behind, rewind.to_ms))).items():
            opened[place] = opened[place].rewound(offset, rewind.serial)
            context.log("rewound", topic=place[0], partition=place[1], offset=opened[place].offset)
    return {place: it.taken_over(*context.writer, now_ms()) for place, it in opened.items()}


async def count_retrying(member: Member, topics: Iterable[str]) -> int:
    """In all replicas."""
    places = [place for topic in topics for place in await member.places_of(topic)]
    return sum(each.retrying for each in _readable(await member.committed(places)).values())


def _readable(commits: Mapping[Place, tuple[int, str | None]]) -> dict[Place, Checkpoint]:
    checkpoints = {}
    for place, commit in commits.items():
        with suppress(NewerCheckpointError):
            checkpoints[place] = decode(*commit)
    return checkpoints


async def _offsets_at(member: Member, times: dict[Place, int]) -> dict[Place, int]:
    # The ends come first: a record that arrives between the two questions must not be passed.
    ends = await member.offsets_at(dict.fromkeys(times, LATEST))
    return ends | await member.offsets_at({place: time for place, time in times.items() if time != LATEST})
