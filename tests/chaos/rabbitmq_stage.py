"""A RabbitMQ cluster, which the replicas reach through proxies."""

import asyncio
from contextlib import ExitStack, asynccontextmanager, contextmanager

from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.link import Endpoint, LinkError, dial
from poisonpolicy.brokers.rabbitmq.properties import join
from poisonpolicy.sandbox.rabbitmq import cluster
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.planner import plan
from tests.chaos.ledger import id_of
from tests.chaos.policies import STRICT, Mix, Policy
from tests.chaos.stage import Stage
from tests.support.base_rig import DeadLetter
from tests.support.programs import RABBITMQ_VERSION
from tests.support.proxy import Proxy
from tests.support.rig import Rig, decoded
from tests.support.topology import admin_of, policy_of
from tests.support.waiting import eventually

VHOST = "chaos"
SHARED_EXCHANGE = "shop.dlx"
CONFIRM_SECONDS = 30

# After a fault, the broker waits 3 minutes before it again moves a message out of a wait queue.
_QUICKER_BROKER = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].\n"

_UNORDERED = {"flaky=1": 30, "flaky=2": 10, "fail": 10, "reject": 20, "kill": 1, "killpod": 1}
POLICIES = {
    "orders": Policy(
        {"concurrency": 32, "backoff": ["100ms", "1s"], "deadLetter": {"exchange": SHARED_EXCHANGE}},
        Mix(0.78, 2000, _UNORDERED),
    ),
    "refunds": Policy({"queue": {"type": "classic"}, "backoff": ["100ms"]}, Mix(0.20, 2000, _UNORDERED)),
    "payments": Policy(
        STRICT, Mix(0.02, 250, {"flaky=1": 4, "fail": 1, "reject": 2, "kill": 1, "killpod": 1}, lines=1)
    ),
}


def persistently(action):
    """A cluster that has just lost or regained a node refuses some requests for a while."""

    def attempt():
        try:
            return [action()]
        except (LinkError, OSError) as error:
            raise AssertionError(error) from error

    return eventually(attempt, timeout=120, interval=0.5)[0]


class RabbitMQStage(Stage):
    def __init__(self, folder, nodes, policies):
        super().__init__(Rig(nodes[0], folder, VHOST), nodes, policies)
        self.vhost = self.rig.vhost
        # For each replica, its proxy to each node.
        self.proxies = []
        addresses = tuple(("127.0.0.1", node.amqp_port) for node in nodes)
        self._endpoint = Endpoint(addresses, VHOST, nodes[0].username, nodes[0].password)

    @asynccontextmanager
    async def publisher(self, policy):
        link = None

        def send(body):
            properties = join({"delivery_mode": b"\2", "message_id": id_of(body).encode()}, [])
            return link.publish(b"shop", f"{policy}.created".encode(), properties, body.encode())

        async def publish(bodies):
            nonlocal link
            if link is None or not link.is_open:
                try:
                    link = await dial(self._endpoint, "fault suite")
                    await link.enable_confirms()
                except LinkError:
                    return []
            self.ledger.sent(bodies)
            giving_up = asyncio.get_running_loop().call_later(CONFIRM_SECONDS, link.abort, "no confirm")
            receipts = await asyncio.gather(*map(send, bodies))
            giving_up.cancel()
            return [body for body, receipt in zip(bodies, receipts, strict=True) if receipt is Receipt.SAFE]

        yield publish
        if link:
            await link.close()

    def repair(self):
        """Put back what a fault removed, as the operator would."""

        async def converge():
            async with admin_of(self.nodes[0], VHOST) as admin:
                observed = await admin.observe()
                for name, spec in self.rig.specs.items():
                    await admin.apply(plan(policy_of(name, spec), observed))

        asyncio.run(converge())

    def flush(self):
        for node in self.nodes:
            node.flush()

    def wait_for_broker(self):
        for name in self.policies:
            for queue in (name, Names(name).due, Names(name).suspects, f"{name}.dlq"):
                persistently(lambda queue=queue: self.rig.depth(queue))

    def collect_dead_letters(self):
        for name in self.policies:
            self._empty(f"{name}.dlq", lambda letter, name=name: self._enter_dead_letter(name, letter))

    def still_queued(self):
        found = []
        for queue in sorted(self.vhost.names("queues")):
            if not queue.endswith((".dlq", ".head")):
                self._empty(queue, lambda letter, queue=queue: found.append((queue, letter.body.decode())))
        for queue, body in found:
            self.note(left=body, queue=queue)
        return [body for _, body in found]

    def _enter_dead_letter(self, policy, letter):
        self.enter_dead_letter(policy, DeadLetter.of(letter.body, (decoded(letter).headers or {}).items()))

    def _empty(self, queue, receive):
        def take(delivery):
            receive(delivery)
            delivery.ack()

        async def fetch(link):
            while delivery := await link.get(queue):
                take(delivery)

        async def consume(link):
            await link.consume(queue, 100, take)
            while await link.depth(queue):
                await asyncio.sleep(0.1)

        # A queue with a single active consumer refuses a fetch.
        persistently(lambda: self.rig.on_link(consume if queue == "payments" else fetch))


@contextmanager
def open_stage(folder, node_count, policies, sidecar_command):
    for index in range(node_count):
        (folder / f"node-{index}").mkdir(parents=True)
        (folder / f"node-{index}/advanced.config").write_text(_QUICKER_BROKER)
    with ExitStack() as stack:
        nodes = stack.enter_context(cluster(folder, node_count, version=RABBITMQ_VERSION))
        stage = RabbitMQStage(folder, nodes, policies)
        stage.flush()

        def proxied():
            stage.proxies.append([stack.enter_context(Proxy(node.amqp_port)) for node in nodes])
            return tuple(("127.0.0.1", proxy.port) for proxy in stage.proxies[-1])

        stage.start_replicas(stack, sidecar_command, proxied)
        yield stage
