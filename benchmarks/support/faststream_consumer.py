"""FastStream and aiohttp, posting each message to the app.

At-least-once by NACK_ON_ERROR, since its default drops a message whose handler fails. It runs on uvloop, as
FastStream's own command does. Its log line for each message, its decoding and its validation are off.
"""

import argparse
import asyncio

import uvloop
from faststream import AckPolicy
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

from benchmarks.support import posting


async def undecoded(message):
    return message


async def consume(options):
    channel = Channel(prefetch_count=options.in_flight)
    broker = RabbitBroker(
        options.url, default_channel=channel, logger=None, decoder=undecoded, apply_types=False
    )
    async with posting.open_poster(options) as poster:

        @broker.subscriber(
            RabbitQueue("orders", declare=False), ack_policy=AckPolicy.NACK_ON_ERROR, no_reply=True
        )
        async def forward(message):
            if not await poster.post(message, message.headers.get("x-delivery-count", 0) + 1):
                raise RuntimeError("the app did not take the message")

        await broker.start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    posting.add_arguments(parser)
    parser.add_argument("--url", required=True)
    uvloop.run(consume(parser.parse_args()))
