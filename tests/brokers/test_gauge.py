"""Counting many queues at once, on a real broker."""

import pytest

from poisonpolicy.api.broker import RabbitMQSpec
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.brokers.rabbitmq.gauge import Gauge, Reading
from poisonpolicy.brokers.rabbitmq.login import Login
from tests.support.management import Vhost
from tests.support.proxy import Proxy
from tests.support.topology import broker_spec
from tests.support.waiting import eventually_async


async def test_each_count_is_its_own_queues_among_missing_ones_and_after_a_lost_connection(rabbitmq):
    depths = {"a": 1, "b": 2, "c": 0, "d": 3, "e": 4, "f": 5}
    # More than one batch, with missing queues first, last, and side by side.
    names = ["first", *["a"] * 99, "b", "c", "gone", "gone-too", "d", "e", "f", "last"]
    expected = {name: Reading(depths[name], 0) if name in depths else None for name in names}
    vhost = Vhost(rabbitmq, "gauged")
    vhost.api("PUT", "vhosts", vhost.name, body={})
    with vhost.channel() as channel:
        for name, depth in depths.items():
            channel.queue_declare(name, durable=True)
            for _ in range(depth):
                channel.basic_publish("", name, b"")
    with Proxy(rabbitmq.amqp_port) as proxy:
        spec = broker_spec(rabbitmq, vhost.name) | {"addresses": [f"127.0.0.1:{proxy.port}"]}
        gauge = Gauge(Login(RabbitMQSpec.model_validate(spec), rabbitmq.username, rabbitmq.password))

        async def counts_are_right():
            return await gauge.read_all(names) == expected

        try:
            await eventually_async(counts_are_right)
            proxy.refuse()
            with pytest.raises(NotReadyError, match="does not answer"):
                await gauge.read_all(names)
            proxy.refuse(False)
            assert await counts_are_right()
        finally:
            gauge.close()
            vhost.api("DELETE", "vhosts", vhost.name)
