"""What a team would write by hand: aio-pika and aiohttp, posting each message to the app and then acking.

It keeps no metrics. `--design` says what it does about failures:

    recipe           publish a copy with a raised counter to the tail, or past the limit to the dead-letter
                     queue, and ack once that is confirmed. A redelivery is copied too, and never handled.
    delivery-limit   reject with requeue, and leave the counting to a quorum queue.
"""

import argparse
import asyncio

import aio_pika

from benchmarks.support import posting

QUEUE = "orders"
RETRIES = "x-retries"
MAX_RETRIES = 3


class Consumer:
    def __init__(self, poster, exchange):
        self._post = poster.post
        self._exchange = exchange

    async def recipe(self, message):
        retries = message.headers.get(RETRIES, 0)
        if message.redelivered or not await self._post(message, retries + 1):
            copy = aio_pika.Message(
                message.body,
                headers=message.headers | {RETRIES: retries + 1},
                message_id=message.message_id,
                content_type=message.content_type,
                delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
            )
            await self._exchange.publish(copy, QUEUE if retries < MAX_RETRIES else f"{QUEUE}.dlq")
        await message.ack()

    async def delivery_limit(self, message):
        if await self._post(message, message.headers.get("x-delivery-count", 0) + 1):
            await message.ack()
        else:
            await message.reject(requeue=True)


async def consume(options):
    async with posting.open_poster(options) as poster:
        connection = await aio_pika.connect_robust(options.url)
        channel = await connection.channel(on_return_raises=True)
        await channel.set_qos(prefetch_count=options.in_flight)
        queue = await channel.get_queue(QUEUE)
        consumer = Consumer(poster, channel.default_exchange)
        await queue.consume(consumer.recipe if options.design == "recipe" else consumer.delivery_limit)
        await asyncio.Event().wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    posting.add_arguments(parser)
    parser.add_argument("--url", required=True)
    parser.add_argument("--design", choices=["recipe", "delivery-limit"], default="recipe")
    parser.add_argument("--uvloop", action="store_true")
    options = parser.parse_args()
    if options.uvloop:
        import uvloop

        uvloop.run(consume(options))
    else:
        asyncio.run(consume(options))


if __name__ == "__main__":
    main()
