import asyncio
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from poisonpolicy.api.action import Cursor
from poisonpolicy.api.broker import RabbitMQSpec
from poisonpolicy.brokers.rabbitmq.browsing import browse, count_all
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.brokers.rabbitmq.moving import Move
from poisonpolicy.brokers.rabbitmq.reading import WINDOW, DeadLetterQueue
from poisonpolicy.triage.desk import Progress
from poisonpolicy.triage.filters import selector
from poisonpolicy.triage.findings import Messages
from tests.brokers.triage.shelves import QueueShelf, TopicShelf
from tests.support.rig import open_rig
from tests.support.topology import broker_spec, policy_of, provision
from tests.support.triage import action_spec

BINDINGS = [{"exchange": "shop", "routingKey": "orders.*"}]


class Desk:
    """The operator's triage of the policy `orders`, with no Kubernetes."""

    def __init__(self, rig, spec):
        server = rig.rabbitmq
        rig.secrets["orders"] = asyncio.run(provision(server, "orders", spec, rig.vhost.name))
        broker = RabbitMQSpec.model_validate(broker_spec(server, rig.vhost.name))
        self.queue = DeadLetterQueue(
            Login(broker, server.username, server.password), policy_of("orders", spec)
        )

    def peek(self, limit=10, **wanted):
        spec = action_spec(filter=wanted or None)
        findings = Messages(limit)
        asyncio.run(browse(self.queue, selector(spec.filter), findings))
        return findings.result()["messages"]

    def progress(self, window=WINDOW):
        total = asyncio.run(count_all(self.queue))
        return Progress(Cursor.model_validate({"policyUid": "", "window": window, "ahead": total}), total, 0)

    def mover(self, progress, save=None, began=None, resumed=False, **spec):
        async def nothing():
            pass

        spec = action_spec(**spec)
        return Move(spec, progress, began or datetime.now(UTC), b"key", save or nothing, resumed)

    def finish(self, move):
        while not move.finished:
            asyncio.run(move.leg(self.queue))
        return move

    def move(self, window=WINDOW, **spec):
        return self.finish(self.mover(self.progress(window), **spec))


@pytest.fixture
def rig(rabbitmq, tmp_path):
    with open_rig(rabbitmq, tmp_path, f"triage-{uuid4().hex[:8]}") as opened:
        yield opened


@pytest.fixture
def desk(rig):
    """Of a policy with a sidecar."""
    return Desk(rig, {"queue": {"bindings": BINDINGS}, "consumer": {"port": 8080, "backoff": []}})


@pytest.fixture
def client_desk(rig):
    """Of a policy whose app has its own client."""
    return Desk(rig, {"queue": {"bindings": BINDINGS}, "maxRetries": 1, "deadLetter": {"exchange": "audit"}})


@pytest.fixture
def topic_shelf(kafka_rig):
    """Of a Kafka policy."""
    return TopicShelf(kafka_rig)


@pytest.fixture(params=["rabbitmq", pytest.param("kafka", marks=pytest.mark.kafka)])
def shelf(request):
    if request.param == "kafka":
        return request.getfixturevalue("topic_shelf")
    return QueueShelf(request.getfixturevalue("rig"), request.getfixturevalue("desk").queue)
