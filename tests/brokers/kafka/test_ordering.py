"""What a failing record holds back."""

import json

import pytest

from tests.support.rig import numbered
from tests.support.waiting import eventually

ACCOUNT_IN = {
    "the key": ({}, lambda account, _: {"key": account}),
    "a header": (
        {"orderingKey": {"header": "account"}},
        lambda it, body: {"key": body, "headers": {"account": it}},
    ),
    "a field": (
        {"orderingKey": {"keyField": "account"}},
        lambda account, body: {"key": json.dumps({"signature": body, "account": account})},
    ),
}


@pytest.mark.parametrize("place", ACCOUNT_IN)
def test_key_holds_back_only_the_failing_key_also_after_a_restart(rig, place):
    ordering_key, record = ACCOUNT_IN[place]
    rig.policy(ordering="Key", backoff=["1h"], **ordering_key)
    for account, body in [("a", "fail a1"), ("b", "ok b1"), ("a", "ok a2"), ("b", "ok b2"), ("c", "ok c1")]:
        rig.produce([body], **record(account, body))
    replica = rig.replica().start()
    rig.wait_handled(["ok b1", "ok b2", "ok c1"])
    replica.sidecar.stop(grace=60)
    checkpoint = rig.checkpoints()[0]
    assert (checkpoint.offset, checkpoint.unfinished, checkpoint.retrying) == (0, (0, 2), 1)

    replica.sidecar.start()
    rig.produce(["ok a3"], **record("a", "ok a3"))
    rig.produce(["ok b3"], **record("b", "ok b3"))
    rig.wait_handled(["ok b3"])

    assert rig.finish() == {"orders": 3}
    assert sorted(it["body"] for it in replica.calls()) == ["fail a1", "ok b1", "ok b2", "ok b3", "ok c1"]


def test_strict_holds_back_only_the_failing_partition(rig):
    rig.policy(ordering="Strict", backoff=["1h"], topic={"partitions": 2})
    rig.produce(["fail", "ok behind"], partition=0)
    rig.produce(flowing := numbered("ok", 300), partition=1)
    replica = rig.replica().start()
    rig.wait_handled(flowing)
    assert rig.finish() == {"orders": 2}
    assert replica.handled() == flowing


def test_a_poison_head_is_dead_lettered_while_records_keep_arriving_behind_it(rig):
    rig.policy(ordering="Strict", maxRetries=1)
    rig.send(["fail 1"])
    rig.replica().start()

    def dead_after_one_more():
        rig.send(["ok"])
        return rig.dead_count()

    eventually(dead_after_one_more, timeout=90, interval=0.02)


def test_an_outage_of_a_few_keys_costs_one_head_and_keeps_their_order(rig):
    rig.policy(ordering="Key", maxRetries=1)
    bodies = [f"ok {key} {number}" for number in range(5) for key in "abc"]
    rig.produce(bodies, key=lambda body: body.split()[1])
    replica = rig.replica()
    replica.mode("fail")
    replica.start().wait_paused("AppFailing")
    eventually(lambda: rig.checkpoints()[0].pause == "AppFailing")
    replica.mode("")

    (dead,) = rig.dead_letters(1)
    bodies.remove(dead.body.decode())
    rig.wait_handled(bodies)
    assert rig.finish() == {}
    assert sorted(replica.handled(), key=lambda body: body.split()[1]) == sorted(bodies)


def test_an_outage_of_many_keys_costs_nothing(rig):
    rig.policy(ordering="Key", maxRetries=0)
    rig.produce(bodies := numbered("ok", 60), key=lambda body: body)
    replica = rig.replica()
    replica.mode("fail")
    replica.start().wait_paused("AppFailing")
    replica.mode("")
    rig.wait_handled(bodies)
    assert rig.finish() == {}


def test_several_poison_keys_among_healthy_ones_do_not_wait_for_the_grace(rig):
    rig.policy(ordering="Key", maxRetries=1, backoff=["2s"], concurrency=1)
    rig.produce([*numbered("fail", 3), *numbered("ok", 5)], key=lambda body: body)
    rig.replica().start()
    assert sorted(it.body for it in rig.dead_letters(3)) == [b"fail 0", b"fail 1", b"fail 2"]
