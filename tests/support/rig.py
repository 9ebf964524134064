"""Policies, publishers and replicas on one virtual host of a real broker."""

import asyncio
from contextlib import contextmanager

import pika.spec

from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.link import Endpoint, dial
from poisonpolicy.brokers.rabbitmq.properties import join
from poisonpolicy.topology.names import Names
from tests.support.base_rig import BaseRig, DeadLetter
from tests.support.management import Vhost
from tests.support.topology import provision
from tests.support.waiting import eventually

PERSISTENT = join({"delivery_mode": b"\2"}, [])


def numbered(verb, count, start=0):
    return [f"{verb} {number}" for number in range(start, start + count)]


def decoded(delivery):
    """Its properties as an ordinary client reads them."""
    return pika.spec.BasicProperties().decode(delivery.properties)


class Rig(BaseRig):
    queue_type = "quorum"

    def __init__(self, rabbitmq, folder, vhost):
        super().__init__(folder)
        self.rabbitmq = rabbitmq
        self.vhost = Vhost(rabbitmq, vhost)
        self.specs = {}

    def policy(self, name="orders", queue=None, maxRetries=3, deadLetter=None, **consumer):
        """Apply it, or edit it. Its queue is bound to the exchange `shop` under `<name>.*`."""
        bindings = [{"exchange": "shop", "exchangeType": "topic", "routingKey": f"{name}.*"}]
        spec = {
            "queue": {"type": self.queue_type, "bindings": bindings} | (queue or {}),
            "maxRetries": maxRetries,
            "consumer": {"port": 8080, "backoff": ["100ms"]} | consumer,
        } | ({"deadLetter": deadLetter} if deadLetter else {})
        self.specs[name] = spec
        self.secrets[name] = asyncio.run(provision(self.rabbitmq, name, spec, self.vhost.name))
        return self.secrets[name]

    def on_link(self, work):
        server = self.rabbitmq
        endpoint = Endpoint(
            (("127.0.0.1", server.amqp_port),), self.vhost.name, server.username, server.password
        )

        async def run():
            link = await dial(endpoint, "test")
            try:
                return await work(link)
            finally:
                await link.close()

        return asyncio.run(run())

    def publish(self, bodies, properties=PERSISTENT, key="orders.created", exchange="shop"):
        """Each is confirmed and routed. `properties` are raw, so they can be what no client would write."""

        async def work(link):
            await link.enable_confirms()
            raw_key = key.encode() if isinstance(key, str) else key
            for start in range(0, len(bodies), 1000):
                batch = [
                    body.encode() if isinstance(body, str) else body for body in bodies[start : start + 1000]
                ]
                sent = [link.publish(exchange.encode(), raw_key, properties, body) for body in batch]
                assert set(await asyncio.gather(*sent)) == {Receipt.SAFE}, link.error

        self.on_link(work)

    def depth(self, queue):
        return self.on_link(lambda link: link.depth(queue))

    def take(self, queue, count):
        """Wait until `queue` has `count` messages, and take all that it has."""
        eventually(lambda: self.depth(queue) >= count, timeout=120, interval=0.1)

        async def work(link):
            taken = []
            while delivery := await link.get(queue):
                delivery.ack()
                taken.append(delivery)
            return taken

        return self.on_link(work)

    def send(self, bodies, policy="orders", headers=None):
        properties = pika.BasicProperties(delivery_mode=2, headers=headers)
        self.publish(bodies, b"".join(properties.encode()), key=f"{policy}.created")

    def dead_letters(self, count, policy="orders"):
        return [
            DeadLetter.of(it.body, decoded(it).headers.items()) for it in self.take(f"{policy}.dlq", count)
        ]

    def dead_count(self, policy="orders"):
        return self.depth(f"{policy}.dlq")

    def backlog(self, policy="orders"):
        return self.depth(policy)

    def has_let_go(self, policy="orders"):
        return self.depth(Names(policy).due) > 0

    def has_recorded_attempts(self, count, policy="orders"):
        # Each record replaces the one before.
        return self.depth(Names(policy).head) == 1

    def is_caught_up(self, policy="orders"):
        return not any(map(self.depth, (policy, Names(policy).suspects, Names(policy).due)))

    def finish(self, name="orders"):
        """Stop the sidecars in good order. Returns how many messages are left in each queue that has any."""
        self.stop_sidecars()
        names = Names(name)
        queues = [
            queue
            for queue in self.vhost.names("queues")
            if queue.split(".")[0] == name and queue != names.head
        ]
        return {queue: depth for queue in queues if (depth := self.depth(queue))}


@contextmanager
def open_rig(rabbitmq, folder, vhost):
    rig = Rig(rabbitmq, folder, vhost)
    try:
        with rig:
            yield rig
    finally:
        rig.vhost.api("DELETE", "vhosts", vhost)
