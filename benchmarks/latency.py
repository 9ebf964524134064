"""The time that a consumer adds to a message, at 200 messages a second.

The benchmark is the publisher, a relay between the broker and the contender, and the app, so one clock times
all three. Added time runs from the relay's handing a delivery to the contender until the app has the whole
request: it leaves out the broker, whose writes to disk vary by more than any contender takes. End to end
runs from the publish. A run times 1,000 messages of 1 KiB, after 100 to warm up, and needs every one.
"""

import asyncio
import re
import time
from statistics import median, quantiles

import httptools

from benchmarks.support.contenders import SIDECAR, Route, with_peers
from benchmarks.support.figures import print_results, print_table, ratio
from benchmarks.support.forwarding import Shape, running
from benchmarks.support.nginx import NUMBER_DIGITS
from poisonpolicy.brokers.rabbitmq.properties import string
from poisonpolicy.sandbox.process import LOOPBACK, free_port
from tests.support.waiting import eventually_async

SHAPE = Shape(messages=1000)
WARM_UP, PER_SECOND = 100, 200
P50, P99 = "Added ms, p50", "Added ms, p99"
_BEFORE_NUMBER = b"number" + string(b"0" * NUMBER_DIGITS)[:-NUMBER_DIGITS]
_NUMBER = re.compile(re.escape(_BEFORE_NUMBER) + rb"(\d{%d})" % NUMBER_DIGITS)


class App(asyncio.Protocol):
    def __init__(self, arrived_at):
        self._arrived_at = arrived_at
        self._parser = httptools.HttpRequestParser(self)
        self._number = None

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        if name.lower().endswith(b"number"):
            self._number = int(value)

    def on_message_complete(self):
        number, self._number = self._number, None
        if number is None:
            self._transport.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        else:
            self._arrived_at.setdefault(number, time.perf_counter())
            self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")


async def pipe(reader, writer, passed_at):
    tail = b""
    try:
        while data := await reader.read(1 << 16):
            numbers, tail = _NUMBER.findall(tail + data), (tail + data)[-32:]
            for number in numbers:
                passed_at.setdefault(int(number), time.perf_counter())
            writer.write(data)
    finally:
        writer.close()


async def time_messages(rig, link, route, forwarder, count):
    """Returns when each was published, was delivered, and reached the app."""
    published_at, delivered_at, arrived_at = times = {}, {}, {}
    relays = []

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        from_broker, to_broker = await asyncio.open_connection(LOOPBACK, rig.rabbitmq.amqp_port)
        pipes = pipe(reader, to_broker, {}), pipe(from_broker, writer, delivered_at)
        await asyncio.gather(*pipes, return_exceptions=True)

    async def publish(numbers):
        began, body = time.perf_counter(), b"x" * SHAPE.body_bytes
        for index, number in enumerate(numbers):
            await asyncio.sleep(began + index / PER_SECOND - time.perf_counter())
            published_at[number] = time.perf_counter()
            link.publish(b"shop", b"orders.created", SHAPE.properties(number), body)
        await eventually_async(lambda: arrived_at.keys() == published_at.keys())

    await link.enable_confirms()
    app = await asyncio.get_running_loop().create_server(lambda: App(arrived_at), LOOPBACK, route.app_port)
    async with app, await asyncio.start_server(relay, LOOPBACK, route.broker_port):
        with running(forwarder):
            await publish([0])
            await publish(range(1, WARM_UP + count))
        await asyncio.wait(relays)
    return times


def measure(bench, contender):
    count = bench.scaled(SHAPE.messages, at_least=200)
    with bench.rig() as rig:
        SHAPE.apply(rig)
        route = Route(free_port(), free_port())
        forwarder = contender(rig, route, SHAPE)
        published_at, delivered_at, arrived_at = rig.on_link(
            lambda link: time_messages(rig, link, route, forwarder, count)
        )
    added, whole = (
        [(arrived_at[number] - began[number]) * 1000 for number in range(WARM_UP, WARM_UP + count)]
        for began in (delivered_at, published_at)
    )
    return {
        P50: median(added),
        P99: quantiles(added, n=100)[-1],
        "End to end ms, p50": median(whole),
        "End to end ms, p99": quantiles(whole, n=100)[-1],
    }


def run(bench):
    results = bench.in_turn(with_peers(), lambda contender, _: measure(bench, contender))
    print_results("Contender", results)
    ours = results.pop(SIDECAR)
    rows = [[name, ratio(ours, theirs, P50), ratio(ours, theirs, P99)] for name, theirs in results.items()]
    print_table(["The sidecar as a share of", P50, P99], rows)
