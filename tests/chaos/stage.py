"""What the faults strike: a RabbitMQ cluster, three policies, and three replicas behind proxies."""

import asyncio
import json
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime

from poisonpolicy.brokers.rabbitmq.link import Endpoint, LinkError
from poisonpolicy.sandbox.rabbitmq import cluster
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.planner import plan
from tests.chaos.ledger import Ledger
from tests.support.programs import RABBITMQ_VERSION
from tests.support.proxy import Proxy
from tests.support.rig import Rig, decoded
from tests.support.topology import admin_of, policy_of, provision
from tests.support.waiting import eventually

REPLICAS = 3
WORK_SECONDS = 0.02
VHOST = "chaos"
SHARED_EXCHANGE = "shop.dlx"
ORDERED_POLICY = "payments"

# After a fault, the broker waits 3 minutes before it again moves a message out of a wait queue.
_QUICKER_BROKER = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].\n"


def _spec(name, kind, consumer, **rest):
    bindings = [{"exchange": "shop", "exchangeType": "topic", "routingKey": f"{name}.*"}]
    return {"queue": {"type": kind, "bindings": bindings}, "consumer": {"port": 8080} | consumer} | rest


SPECS = {
    "orders": _spec(
        "orders",
        "quorum",
        {"concurrency": 32, "backoff": ["100ms", "1s"]},
        deadLetter={"exchange": SHARED_EXCHANGE},
    ),
    "refunds": _spec("refunds", "classic", {"backoff": ["100ms"]}),
    # Only its backoff keeps the head of a strict queue through an outage, so this outlasts the longest.
    ORDERED_POLICY: _spec(
        ORDERED_POLICY, "quorum", {"ordering": "Strict", "backoff": ["100ms", "500ms", "2s"]}, maxRetries=4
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


class Stage:
    def __init__(self, folder, nodes):
        self.nodes = nodes
        self.rig = Rig(nodes[0], folder, VHOST)
        self.vhost = self.rig.vhost
        self.replicas = self.rig.replicas
        # For each replica, its proxy to each node.
        self.proxies = []
        self.ledger = Ledger(ORDERED_POLICY)
        addresses = tuple(("127.0.0.1", node.amqp_port) for node in nodes)
        self.endpoint = Endpoint(addresses, VHOST, nodes[0].username, nodes[0].password)
        self._diary = folder / "faults.jsonl"
        self._read_up_to = [0] * REPLICAS

    def note(self, **what):
        moment = datetime.now().astimezone().isoformat(timespec="milliseconds")
        with self._diary.open("a") as diary:
            diary.write(json.dumps({"time": moment} | what) + "\n")

    def repair(self):
        """Put back what a fault removed, as the operator would."""

        async def converge():
            async with admin_of(self.nodes[0], VHOST) as admin:
                observed = await admin.observe()
                for name, spec in SPECS.items():
                    await admin.apply(plan(policy_of(name, spec), observed))

        asyncio.run(converge())

    def flush(self):
        for node in self.nodes:
            node.flush()

    def wait_for_queues(self):
        for name in SPECS:
            for queue in (name, Names(name).due, Names(name).suspects, f"{name}.dlq"):
                persistently(lambda queue=queue: self.rig.depth(queue))

    def read_apps(self):
        """Enter in the ledger what the apps have written down since the last call."""
        for index, replica in enumerate(self.replicas):
            with (replica.folder / "calls.jsonl").open("rb") as file:
                file.seek(self._read_up_to[index])
                whole_lines, newline, _ = file.read().rpartition(b"\n")
            self._read_up_to[index] += len(whole_lines) + len(newline)
            for call in map(json.loads, whole_lines.splitlines()):
                (self.ledger.handled if "handled" in call else self.ledger.called)(call["body"], call["at"])

    def collect_dead_letters(self):
        for name in SPECS:
            self._empty(f"{name}.dlq", lambda letter, name=name: self._enter_dead_letter(name, letter))

    def still_queued(self):
        """Empties every queue, so the sidecars must have stopped."""
        found = []
        for queue in sorted(self.vhost.names("queues")):
            if not queue.endswith((".dlq", ".head")):
                self._empty(queue, lambda letter, queue=queue: found.append((queue, letter.body.decode())))
        for queue, body in found:
            self.note(left=body, queue=queue)
        return [body for _, body in found]

    def sidecar_errors(self):
        logs = [replica.sidecar.log for replica in self.replicas]
        return [str(log) for log in logs if "Traceback" in log.read_text()]

    def _enter_dead_letter(self, policy, letter):
        headers = decoded(letter).headers or {}
        body, dead_at = letter.body.decode(errors="replace"), headers.get("x-poison-dead-at")
        at = datetime.fromisoformat(dead_at).timestamp() if dead_at else time.time()
        self.ledger.dead_lettered(body, policy, at)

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
        persistently(lambda: self.rig.on_link(consume if queue == ORDERED_POLICY else fetch))


@contextmanager
def open_stage(folder, node_count, sidecar_command):
    for index in range(node_count):
        (folder / f"node-{index}").mkdir(parents=True)
        (folder / f"node-{index}/advanced.config").write_text(_QUICKER_BROKER)
    with ExitStack() as stack:
        nodes = stack.enter_context(cluster(folder, node_count, version=RABBITMQ_VERSION))
        stage = Stage(folder, nodes)
        for name, spec in SPECS.items():
            stage.rig.secrets[name] = asyncio.run(provision(nodes[0], name, spec, VHOST))
        stage.flush()
        for _ in range(REPLICAS):
            stage.proxies.append([stack.enter_context(Proxy(node.amqp_port)) for node in nodes])
            replica = stage.rig.replica(
                work_seconds=WORK_SECONDS,
                addresses=tuple(("127.0.0.1", proxy.port) for proxy in stage.proxies[-1]),
                sidecar_command=sidecar_command,
            )
            stack.callback(replica.kill)
            replica.start()
        for replica in stage.replicas:
            eventually(lambda replica=replica: len(replica.events("connected")) >= len(SPECS), timeout=60)
        yield stage
