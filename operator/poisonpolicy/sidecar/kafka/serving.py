"""Where a Kafka policy starts. It is in the group only while its app is up, to hold no partition idle."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from confluent_kafka import KafkaException

from poisonpolicy.brokers.kafka.checkpoint import PAUSE_REFRESH_MS, encode
from poisonpolicy.sidecar.kafka.context import Context
from poisonpolicy.sidecar.kafka.member import Member
from poisonpolicy.sidecar.kafka.opening import open_partitions
from poisonpolicy.sidecar.kafka.session import Session
from poisonpolicy.sidecar.waiting import first, until


async def serve(context: Context) -> None:
    """Returns once halted."""

    async def session() -> None:
        await first(
            context.client.health.until_up(), context.halted.wait(), _show_pause_from_outside(context)
        )
        if not context.halted.is_set():
            await Session(context).run()

    async def follow_pauses() -> None:
        while True:
            await context.next_pause_change()

    context.log("settings-loaded", topic=context.broker.topic, group=context.broker.group)
    await first(context.stay_connected(session, KafkaException), follow_pauses())


async def _show_pause_from_outside(context: Context) -> None:
    """The broker takes an outsider's commit only while the group is empty, when the pause is news."""
    while True:
        await until(lambda: context.tally.paused is not None, float("inf"))
        with suppress(KafkaException):
            await _commit_pause(context)
        await asyncio.sleep(PAUSE_REFRESH_MS / 1000)


async def _commit_pause(context: Context) -> None:
    member = Member(context)
    try:
        opened = await open_partitions(context, member, await member.places_of(context.broker.topic))
        paused = {place: replace(it, pause=context.tally.paused) for place, it in opened.items()}
        await member.commit({place: (it.offset, encode(it)) for place, it in paused.items()})
    finally:
        await member.close()
