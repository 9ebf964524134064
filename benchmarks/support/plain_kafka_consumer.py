"""What a team would write by hand for Kafka: aiokafka and aiohttp, committing a batch once all of it is done.

It runs on uvloop, as the sidecar does. It keeps no order and no metrics, and retries a failure for ever.
"""

import argparse
import asyncio
from types import SimpleNamespace

import uvloop
from aiokafka import AIOKafkaConsumer

from benchmarks.support import posting

BATCH = 2000


async def post_all(poster, records):
    """Several of these share the iterator `records`."""
    for record in records:
        message = SimpleNamespace(
            body=record.value,
            headers={name: value.decode() for name, value in record.headers},
            message_id=f"{record.topic}:{record.partition}:{record.offset}",
            content_type=None,
        )
        attempt = 1
        while not await poster.post(message, attempt):
            attempt += 1
            await asyncio.sleep(0.1)


async def consume(options):
    consumer = AIOKafkaConsumer(
        options.topic,
        bootstrap_servers=options.bootstrap,
        group_id=options.group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    )
    async with posting.open_poster(options) as poster, consumer:
        while True:
            if batches := await consumer.getmany(timeout_ms=1000, max_records=BATCH):
                records = iter([record for batch in batches.values() for record in batch])
                await asyncio.gather(*(post_all(poster, records) for _ in range(options.in_flight)))
                await consumer.commit()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    posting.add_arguments(parser)
    for name in ("--bootstrap", "--topic", "--group"):
        parser.add_argument(name, required=True)
    uvloop.run(consume(parser.parse_args()))


if __name__ == "__main__":
    main()
