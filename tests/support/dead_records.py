"""Dead letters to order, on Kafka."""

import os
import subprocess
import sys

from poisonpolicy.brokers.kafka.letters import Copy
from tests.support.kafka_rig import patiently

_UNREADABLE_HEADER = """
import asyncio, sys, aiokafka

class Name(str):
    def encode(self, *_):
        return bytes([255])

async def main(bootstrap, topic, body):
    async with aiokafka.AIOKafkaProducer(bootstrap_servers=bootstrap) as producer:
        await producer.send_and_wait(topic, body.encode(), headers=[(Name(), b"x")])

asyncio.run(main(*sys.argv[1:]))
"""


def produce_with_unreadable_header(bootstrap, topic, body):
    """Only aiokafka's pure Python lets a header's name be other than UTF-8, and it is chosen on import."""
    command = [sys.executable, "-c", _UNREADABLE_HEADER, bootstrap, topic, body]
    subprocess.run(command, env=os.environ | {"AIOKAFKA_NO_EXTENSIONS": "1"}, check=True)


def dead_record(number, reason="retries-exhausted", error=None, at="2026-05-04T03:02:01.000Z", **record):
    """As a sidecar files it. It has the id, key, error and body that `dead` has on RabbitMQ."""
    marks = {
        "id": f"order-{number}",
        "topic": "orders",
        "partition": "0",
        "offset": str(number),
        "timestamp": "1777863720000",
        "reason": reason,
        "attempts": "4",
        "error": error or f"HTTP 500: no rate for order {number}",
        "dead-at": at,
    }
    headers = [*record.pop("headers", ()), *((f"x-poison-{name}", it.encode()) for name, it in marks.items())]
    return Copy(b"orders.created", b"ok %d" % number, headers)._replace(**record)


def mixed_records(numbers, every=3):
    """Those whose number divides by `every` were rejected, and the others ran out of retries."""
    return [dead_record(it, "retries-exhausted" if it % every else "rejected") for it in numbers]


def fill_topic(rig, topic, records, partition=0, **settings):
    producer, errors = rig.producer(**settings), set()
    patiently(lambda: rig.bounds(topic))
    for key, value, headers in records:
        producer.produce(
            topic, value, key, partition, headers=headers, on_delivery=lambda error, _: errors.add(error)
        )
    assert producer.flush(120) == 0 and errors <= {None}, errors


def numbers_on(rig, topic):
    return [int(record.value().split()[1]) for record in rig.read(topic)]
