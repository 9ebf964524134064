"""Lag, retries and pauses, as the group's commits tell them."""

import json
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from confluent_kafka import TopicPartition

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, Mark, encode
from tests.support.kafka_rig import patiently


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
