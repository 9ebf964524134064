import asyncio
import json
import os

import aio_pika

from poisonpolicy.sandbox.rabbitmq import cluster
from tests.support.process_table import alive, descendants, listening_addresses, names
from tests.support.waiting import eventually


def running_nodes(node):
    return set(json.loads(node.ctl("cluster_status", "--formatter=json"))["running_nodes"])


async def declare_exchange(node, **options):
    async with await aio_pika.connect(node.amqp_url) as connection:
        await (await connection.channel()).declare_exchange("shared", **options)


def test_nodes_cluster_on_loopback_survive_a_kill_and_leave_nothing_behind(tmp_path, rabbitmq_version):
    before = descendants(os.getpid())
    with cluster(tmp_path, size=2, version=rabbitmq_version, config=["channel_max = 77"]) as (first, second):
        assert first.ctl("version").startswith(rabbitmq_version)
        asyncio.run(declare_exchange(first, durable=True))

        second.kill()
        second.start()

        eventually(lambda: running_nodes(second) == {first.node, second.node})
        asyncio.run(declare_exchange(second, passive=True))
        assert "77" in second.ctl("eval", "application:get_env(rabbit, channel_max).")
        started = descendants(os.getpid()) - before
        assert {"epmd", "beam.smp"} <= names(started)
        assert {address.is_loopback for address in listening_addresses(started)} == {True}
    eventually(lambda: not alive(started))
