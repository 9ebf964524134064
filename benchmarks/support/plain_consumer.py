"""What a team would write by hand: aio-pika and aiohttp, posting each message to the app and then acking.

It gives the app what the sidecar does (the body, an id, the attempt and the message's headers), shares one
pool of keep-alive connections, and keeps no metrics. `--design` says what it does about failures:

    recipe           publish a copy with a raised counter to the tail, or past the limit to the dead-letter
                     queue, and ack once that is confirmed. A redelivery is copied too, and never handled.
    delivery-limit   reject with requeue, and leave the counting to a quorum queue.
"""

import argparse
import asyncio
import base64
import json

import aio_pika
import aiohttp

RETRIES = "x-retries"
MAX_RETRIES = 3


class Consumer:
    def __init__(self, options, session, exchange):
        self._options = options
        self._session = session
        self._exchange = exchange
        self._url = f"http://127.0.0.1:{options.app_port}{options.path}"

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
            queue = self._options.queue
            await self._exchange.publish(copy, queue if retries < MAX_RETRIES else f"{queue}.dlq")
        await message.ack()

    async def delivery_limit(self, message):
        if await self._post(message, message.headers.get("x-delivery-count", 0) + 1):
            await message.ack()
        else:
            await message.reject(requeue=True)

    async def _post(self, message, attempt):
        headers = {f"X-Message-{name}": str(value) for name, value in message.headers.items()}
        headers["X-Poison-Attempt"] = str(attempt)
        event = {"specversion": "1.0", "id": message.message_id or "", "source": "shop", "type": "message"}
        if self._options.envelope:
            headers["Content-Type"] = "application/cloudevents+json"
            body = json.dumps(event | {"data_base64": base64.b64encode(message.body).decode()}).encode()
        else:
            headers["Content-Type"] = message.content_type or "application/octet-stream"
            headers |= {f"ce-{name}": value for name, value in event.items()}
            body = message.body
        try:
            async with self._session.post(self._url, data=body, headers=headers) as response:
                await response.read()
                return response.ok
        except (aiohttp.ClientError, TimeoutError):
            return False


async def app_listens(port):
    while True:
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            await asyncio.sleep(0.02)
        else:
            return writer.close()


async def consume(options):
    await app_listens(options.app_port)
    connection = await aio_pika.connect_robust(options.url)
    channel = await connection.channel(on_return_raises=True)
    await channel.set_qos(prefetch_count=options.in_flight)
    queue = await channel.get_queue(options.queue)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=options.in_flight)) as session:
        consumer = Consumer(options, session, channel.default_exchange)
        await queue.consume(consumer.recipe if options.design == "recipe" else consumer.delivery_limit)
        await asyncio.Event().wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--app-port", type=int, required=True)
    parser.add_argument("--queue", default="orders")
    parser.add_argument("--path", default="/")
    parser.add_argument("--in-flight", type=int, default=32)
    parser.add_argument("--design", choices=["recipe", "delivery-limit"], default="recipe")
    parser.add_argument("--envelope", action="store_true", help="post a structured CloudEvent, as Dapr does")
    parser.add_argument("--uvloop", action="store_true")
    options = parser.parse_args()
    if options.uvloop:
        import uvloop

        uvloop.run(consume(options))
    else:
        asyncio.run(consume(options))


if __name__ == "__main__":
    main()
