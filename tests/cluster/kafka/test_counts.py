"""Lag, retries and pauses, as the group's commits tell them."""

import json
import os
import signal
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from confluent_kafka import TopicPartition

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.settings import LATEST
from poisonpolicy.brokers.kafka.admin import Admin
from poisonpolicy.brokers.kafka.admin_client import Client
from poisonpolicy.brokers.kafka.admin_offsets import Offsets
from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, Mark, encode
from poisonpolicy.sandbox.kafka import Kafka
from poisonpolicy.topology.kafka.objects import Create
from tests.support.kafka_rig import patiently
from tests.support.waiting import eventually_async


def test_the_backlog_is_what_the_group_has_still_to_finish(team):
    source, now = team.own("orders"), int(time.time() * 1000)
    team.create(source)
    team.rig.produce([b"old"] * 7, source, timestamp=now - 3_600_000)
    team.rig.produce([b"new"] * 3, source, timestamp=now)
    paused = Checkpoint(2, reach=6, unfinished=(2, 4), marks={2: Mark()}, suspects=1)
    # Dated ahead, so that the pause is still current however slow the machine is.
    metadata = encode(replace(paused, pause=PauseCause.APP_NOT_UP, written_at=now + 600_000))
    with closing(team.rig.consumer(team.own("paused"))) as member:
        patiently(lambda: member.commit(offsets=[TopicPartition(source, 0, 2, metadata)], asynchronous=False))
    moment = datetime.fromtimestamp(now // 1000 - 60, UTC).isoformat()
    starts = {"earliest": "Earliest", "latest": "Latest", "timed": moment, "paused": "Latest"}
    team.kubectl.apply(*(team.policy(name, {"startFrom": start}) for name, start in starts.items()))

    team.wait("earliest", "NoConsumers", condition="Consuming", backlog=10)
    team.wait("latest", backlog=0)
    team.wait("timed", backlog=3)
    team.wait("paused", "AppNotUp", condition="Consuming", backlog=6, retrying=1, suspects=1, consumers=0)
    settings = json.loads(team.secret("timed")["settings.json"])["kafka"]
    assert settings["start_from_ms"] == (now // 1000 - 60) * 1000


async def test_counting_a_topic_again_leaves_no_new_id_behind_in_the_client(team):
    name = team.own("orders")
    team.create(name)
    client = Client(team.rig.endpoint)
    try:
        first, second = [(await Admin(client).describe([name]))[name].topic_id for _ in range(2)]
    finally:
        await client.close()
    assert first is second


async def test_a_silent_coordinator_or_leader_leaves_only_its_own_counts_unknown(tmp_path, kafka_version):
    # One node cannot hold two replicas, so no group ever has a coordinator.
    config = {"offsets.topic.replication.factor": "2"}
    with Kafka(tmp_path / "kafka", version=kafka_version, config=config) as kafka:
        client = Client(kafka.endpoint)
        offsets, hasty = Offsets(client), Offsets(client, timeout=0.5)
        assert not await Admin(client).apply([Create("orders", 1, 1, {})])

        async def is_counted():
            return await offsets.spans(["orders"]) == {"orders": [range(0)]}

        try:
            await eventually_async(is_counted, timeout=120)
            assert await hasty.commits(["billing"]) == await hasty.members(["billing"]) == {}
            assert await hasty.refusals(["billing"]) == {}

            os.kill(kafka.pid, signal.SIGSTOP)
            assert await hasty.at({("orders", 0): LATEST}) == {}
        finally:
            await client.close()
