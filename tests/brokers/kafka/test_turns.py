"""Which record goes next, when many are waiting."""

import asyncio

import pytest

from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, Mark, Standing, encode
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.verdict.events import History
from tests.brokers.kafka.editing import commit
from tests.brokers.kafka.in_process import serving, until_claim
from tests.support.rig import numbered
from tests.support.waiting import eventually_async

HOUR = 3_600_000
TOPIC = {"sessionTimeout": "45s"}


@pytest.mark.parametrize(
    ("waited_ms", "order"),
    [(HOUR, ["reject 1", "ok 2", "ok again", "ok 3"]), (-HOUR, ["reject 1", "ok 2", "ok 3", "ok again"])],
    ids=["long ago", "lately"],
)
async def test_a_suspect_that_crashed_long_ago_waits_for_one_success_and_not_for_all_newer_suspects(
    rig, waited_ms, order
):
    rig.policy(topic=TOPIC)
    rig.send(["ok again", "reject 1", "ok 2", "ok 3"])
    marks = {0: Mark(Standing.SUSPECT, History(crashes=1), now_ms() - waited_ms)}
    commit(rig, 0, encode(Checkpoint(0, marks=marks, lease_end=4)))
    replica, pod = rig.replica(), Pod(1)

    async with serving(replica, pod) as context:
        async with pod.gate.alone():
            await until_claim(context, rig.names().topic, lambda claim: len(claim.window) == 4)
        await eventually_async(lambda: context.tally.handled == 3, timeout=120)

    assert [call["body"] for call in replica.calls()] == order


@pytest.mark.parametrize("ordering", ["None", "Strict"])
async def test_a_backlog_that_the_app_does_not_take_stays_on_the_broker_and_keeps_out_no_replay(
    rig, ordering
):
    rig.policy(topic=TOPIC, ordering=ordering)
    names = rig.names()
    rig.send(bodies := numbered("ok", 1500))
    replica, pod = rig.replica(), Pod(1)

    async with serving(replica, pod) as context:
        async with pod.gate.alone():
            await until_claim(context, names.topic, lambda claim: claim.window)
            await asyncio.to_thread(rig.produce, ["ok replay"], names.replay_topic)
            await until_claim(context, names.replay_topic, lambda claim: claim.window)
            assert len(context.claims[names.topic, 0].window) < 1200
        await eventually_async(lambda: context.tally.handled > len(bodies), timeout=120)

    assert sorted(replica.handled()) == sorted([*bodies, "ok replay"])
