"""The most that the broker delivers: a consumer that only acks, on the sidecar's own AMQP link.

No app is called, so it writes nginx's log itself, which lets its runs be checked like any other.
"""

import argparse
import asyncio
import time
from pathlib import Path
from urllib.parse import urlsplit

import uvloop

from poisonpolicy.brokers.rabbitmq.link import Endpoint, dial


async def consume(options, log):
    url = urlsplit(options.url)
    link = await dial(Endpoint(((url.hostname, url.port),), url.path[1:], url.username, url.password), "acks")

    def receive(delivery):
        # The last property is the message's id, which is its number.
        log.write(b"%.3f %b\n" % (time.time(), delivery.properties[-options.digits :]))
        delivery.ack()

    await link.consume("orders", options.in_flight, receive)
    while link.is_open:
        await asyncio.sleep(0.005)
        log.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--in-flight", type=int, required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--digits", type=int, required=True)
    arguments = parser.parse_args()
    with arguments.log.open("ab") as file:
        uvloop.run(consume(arguments, file))
