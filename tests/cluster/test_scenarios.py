"""The classic recipe's three scenarios, from `kubectl apply` to the count in status."""

from itertools import pairwise

import pika
import pytest

from tests.support.local_app import LocalApp
from tests.support.management import Vhost
from tests.support.waiting import eventually

MAX_RETRIES = 3
MAX_CRASHES = 2
NOT_TEXT = bytes(range(256))


class Shop:
    """One policy and one pod, as their owner sees them."""

    def __init__(self, sandbox, kubectl, directory):
        self.kubectl = kubectl
        self.vhost = Vhost(sandbox.rabbitmq, "/")
        self.exchange = f"{kubectl.namespace}.shop"
        self.queue = f"{kubectl.namespace}.orders"
        self.app = LocalApp(kubectl, directory)
        self.port = self.app.consumer["port"]
        self.pod = self.app.pod("orders")

    def apply(self, backoff):
        self.kubectl.apply(f"""
            apiVersion: poisonpolicy.dev/v1alpha1
            kind: PoisonPolicy
            metadata: {{name: orders}}
            spec:
              broker: {{name: rabbitmq}}
              queue:
                name: {self.queue}
                bindings: [{{exchange: {self.exchange}, routingKey: "order.*"}}]
              maxRetries: {MAX_RETRIES}
              consumer: {{port: {self.port}, backoff: {backoff}, maxCrashes: {MAX_CRASHES}}}
        """)
        self.kubectl("wait", "--for=condition=Ready", "poisonpolicy/orders", "--timeout=90s")

    def publish(self, *bodies):
        properties = pika.BasicProperties(delivery_mode=2, headers={"tenant": "north"})
        with self.vhost.channel() as channel:
            for body in bodies:
                channel.basic_publish(self.exchange, "order.placed", body, properties, mandatory=True)

    def calls(self, body):
        return [call for call in self.app.calls() if call["body"] == body]

    def status(self):
        return self.kubectl.get("poisonpolicy", "orders")["status"]

    def stop_and_count(self):
        """Messages by queue. With the pod gone, any that it had not acknowledged count too."""
        self.pod.stop()
        queues = (name for name in self.vhost.names("queues") if name.startswith(self.queue))
        return {name: count for name in queues if (count := self.vhost.ready(name))}

    def dead_letter(self):
        with self.vhost.channel() as channel:
            _, properties, body = channel.basic_get(f"{self.queue}.dlq")
        return body, properties.headers


@pytest.fixture
def shop(sandbox, kubectl, message_broker, tmp_path):
    """Its pod is admitted before its policy exists."""
    return Shop(sandbox, kubectl, tmp_path)


def conditions(status):
    return {each["type"]: each["status"] for each in status["conditions"]}


def test_a_message_that_succeeds_is_handled_once_and_acknowledged(shop):
    bodies = [b"good %d" % number for number in range(20)]
    shop.apply(backoff="[100ms]")
    with shop.pod:
        shop.publish(*bodies, b"flaky")
        eventually(lambda: all(map(shop.calls, bodies)) and len(shop.calls(b"flaky")) == 2)
        assert shop.stop_and_count() == {}
    assert [len(shop.calls(body)) for body in bodies] == [1] * 20
    assert [call["attempt"] for call in shop.calls(b"flaky")] == [1, 2]
    eventually(lambda: shop.status().get("deadLetters") == 0)
    assert conditions(shop.status()).items() >= {"Ready": "True", "DeadLetters": "False"}.items()


def test_a_message_that_always_fails_is_tried_max_retries_plus_one_times_and_dead_lettered_intact(shop):
    poison = b"fail " + NOT_TEXT
    shop.apply(backoff="[300ms, 1s]")
    with shop.pod:
        shop.publish(poison, b"good")
        eventually(lambda: shop.status().get("deadLetters") == 1, timeout=60)
        assert shop.stop_and_count() == {f"{shop.queue}.dlq": 1}

    calls = shop.calls(poison)
    assert [call["attempt"] for call in calls] == [1, 2, 3, 4]
    assert len({call["id"] for call in calls}) == 1
    gaps = [later["at"] - earlier["at"] for earlier, later in pairwise(calls)]
    # The broker's clock counts whole milliseconds.
    assert all(gap > delay - 0.002 for gap, delay in zip(gaps, [0.3, 1, 1], strict=True)), gaps
    assert len(shop.calls(b"good")) == 1

    body, headers = shop.dead_letter()
    assert body == poison
    assert headers["tenant"] == "north"
    assert (headers["x-poison-exchange"], headers["x-poison-routing-key"]) == (shop.exchange, "order.placed")
    assert (headers["x-poison-reason"], headers["x-poison-attempts"]) == (
        "retries-exhausted",
        MAX_RETRIES + 1,
    )
    assert headers["x-poison-id"] == calls[0]["id"]
    assert "500" in headers["x-poison-error"]
    eventually(lambda: shop.status().get("deadLetters") == 1)
    assert conditions(shop.status()).items() >= {"Ready": "True", "DeadLetters": "True"}.items()


def test_each_retry_waits_for_its_own_delay_and_not_a_later_one(shop):
    shop.apply(backoff="[100ms, 200ms, 1h]")
    with shop.pod:
        shop.publish(b"fail")
        eventually(lambda: shop.vhost.ready(f"{shop.queue}.poison.wait.1h"))
        assert shop.stop_and_count() == {f"{shop.queue}.poison.wait.1h": 1}
    assert len(shop.calls(b"fail")) == 3


def test_a_message_that_crashes_the_app_is_dead_lettered_and_its_neighbours_are_not(shop):
    killer = b"crash " + NOT_TEXT
    neighbours = [b"good %d" % number for number in range(20)]
    shop.apply(backoff="[100ms]")
    shop.publish(*neighbours[:5], killer, *neighbours[5:])
    with shop.pod:
        eventually(lambda: shop.status().get("deadLetters") == 1, timeout=90)
        eventually(lambda: all(map(shop.calls, neighbours)))
        waiting = [shop.queue, f"{shop.queue}.poison.suspects", f"{shop.queue}.poison.due"]
        eventually(lambda: not any(map(shop.vhost.ready, waiting)))
        assert shop.stop_and_count() == {f"{shop.queue}.dlq": 1}
        assert shop.pod.restarts["poisonpolicy"] == 0

    # Once in company, which costs it nothing, and then alone.
    assert len(shop.calls(killer)) == 1 + MAX_CRASHES
    body, headers = shop.dead_letter()
    assert body == killer
    assert (headers["x-poison-reason"], headers["x-poison-crashes"]) == ("crashed", MAX_CRASHES)
    assert (headers["x-poison-exchange"], headers["x-poison-routing-key"]) == (shop.exchange, "order.placed")
