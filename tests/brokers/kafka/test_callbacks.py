"""The client aborts the process at a second callback in one poll, if the first has listed a topic."""

import asyncio
from contextlib import closing

from poisonpolicy.sidecar.config import read_config
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.member import Member
from poisonpolicy.sidecar.metrics import Tally
from poisonpolicy.sidecar.pod import Pod


async def test_a_poll_ends_with_a_release_though_another_callback_is_waiting(rig):
    rig.policy(topic={"partitions": 4, "sessionTimeout": "10s"})
    context = Context(read_config(rig.replica().folder / "orders", None), Pod(1), Tally("orders"))
    # Statistics stand in for an error or an assignment, since they are always waiting.
    settings = context.client_settings() | {"statistics.interval.ms": 1, "stats_cb": lambda _: None}
    context.client_settings = lambda: settings
    member, names, assigned, released = Member(context), rig.names(), [], []

    async def on_assign(places):
        assigned.extend(places)
        return dict.fromkeys(places, 0)

    async def on_revoke(places):
        for _ in range(20):
            await member.places_of(names.topic)
        released.extend(places)

    await member.join(on_assign, on_revoke, on_revoke)
    cooperative = {"partition.assignment.strategy": "cooperative-sticky"}
    with closing(context.client), closing(rig.consumer(names.group, **cooperative)) as rival:
        async with asyncio.timeout(120):
            while not assigned:
                await member.fetch(1, 0.1)
            rival.subscribe([names.topic])
            while not rival.assignment():
                rival.poll(0)
                await member.fetch(1, 0.1)
        await member.close()

    assert released
