import random
import signal

import pytest

from tests.brokers.contract.conftest import on_classic_queues_too
from tests.support.rig import numbered
from tests.support.waiting import eventually


def mixed(healthy, killers):
    bodies = healthy + killers
    random.Random(1).shuffle(bodies)
    return bodies


@pytest.mark.parametrize("verb", ["kill", "killpod"])
def test_of_2000_messages_exactly_the_5_killers_are_dead_lettered(rig, verb):
    rig.partitions = 6
    if verb == "killpod":
        rig.expect_many_pod_kills()
    rig.policy(concurrency=32)
    healthy, killers = numbered("ok", 1995), numbered(verb, 5)
    rig.send(mixed(healthy, killers))
    replica = rig.replica(work_seconds=0.005).start()

    rig.wait_handled(healthy)
    dead = rig.dead_letters(5)

    assert rig.finish() == {}
    # A pod that dies between a copy and its ack may leave a duplicate.
    assert {letter.body.decode() for letter in dead} == set(killers)
    assert verb == "killpod" or len(dead) == 5
    for letter in dead:
        headers = letter.headers
        assert (headers["x-poison-reason"], headers["x-poison-crashes"]) == ("crashed", "2")
    assert max(call["running"] for call in replica.calls()) > 16
    assert {call["headers"]["x-poison-attempt"] for call in replica.calls()} == {"1"}


@on_classic_queues_too
def test_one_killer_among_99_at_prefetch_100_costs_a_fixed_number_of_crashes(rig):
    rig.policy(concurrency=100, maxCrashes=3)
    healthy = numbered("ok", 99)
    rig.send(mixed(healthy, ["killpod 0"]))
    replica = rig.replica(work_seconds=0.02).start()

    rig.wait_handled(healthy)

    assert [letter.body for letter in rig.dead_letters(1)] == [b"killpod 0"]
    assert rig.finish() == {}
    # Once in company, which proves nothing, and three times alone.
    assert 4 <= len(replica.calls("killpod")) <= 4 + rig.extra_pod_kills


def test_a_crash_just_after_a_failed_reply_is_not_charged_to_the_next_suspect(rig):
    rig.policy(concurrency=8, maxRetries=0, maxCrashes=1, breaker={"failures": 0})
    healthy = numbered("slow=0.1", 4)
    rig.send([*healthy[:2], "backfire 0", *healthy[2:]])
    replica = rig.replica()
    replica.mode("hang")
    replica.start()
    eventually(lambda: len(replica.calls()) == 5)

    replica.mode("")
    replica.app.signal(signal.SIGKILL)

    rig.wait_handled(healthy)
    assert {letter.body for letter in rig.dead_letters(1)} == {b"backfire 0"}
    assert rig.finish() == {}


def test_a_suspect_runs_alone_across_all_the_policies_of_its_pod(rig):
    rig.policy("orders", concurrency=8)
    rig.policy("refunds", concurrency=8)
    refunds = numbered("slow=0.02", 1500)
    rig.send(["kill 0"])
    rig.send(refunds, "refunds")
    replica = rig.replica().start()

    rig.wait_handled(refunds)

    assert [letter.body for letter in rig.dead_letters(1)] == [b"kill 0"]
    assert [call["running"] for call in replica.calls("kill")[1:]] == [1, 1]
    assert rig.finish("refunds") == {}


def test_a_message_that_hangs_its_handler_is_charged_while_the_others_succeed(rig):
    rig.policy(maxRetries=1, timeout="1s")
    healthy = numbered("slow=0.05", 600)
    rig.send(["hang 0", *healthy])
    rig.replica().start()

    rig.wait_handled(healthy)

    (dead,) = rig.dead_letters(1)
    assert (dead.body, dead.headers["x-poison-error"]) == (b"hang 0", "no reply within 1s")
    assert rig.finish() == {}


def test_a_lone_message_that_times_out_gets_exactly_its_attempts(rig):
    rig.policy(maxRetries=2, timeout="500ms")
    replica = rig.replica().start()

    rig.send(["hang 0"])

    (dead,) = rig.dead_letters(1)
    assert int(dead.headers["x-poison-attempts"]) == len(replica.calls()) == 3


def test_a_message_that_freezes_the_whole_app_takes_no_healthy_one_with_it(rig):
    rig.policy(maxRetries=0, timeout="1s", concurrency=4, breaker={"failures": 0})
    healthy = numbered("ok", 6)
    rig.send([*healthy[:2], "freeze 0", *healthy[2:]])
    replica = rig.replica(work_seconds=0.05).start()

    # A liveness probe restarts the app: after the freeze in company, and after the one alone.
    for freezes in (1, 2):
        eventually(
            lambda n=freezes: sum(it["cause"] == "AppNotAnswering" for it in replica.events("paused")) == n
        )
        replica.app.signal(signal.SIGKILL)

    rig.wait_handled(healthy)
    assert [letter.body for letter in rig.dead_letters(1)] == [b"freeze 0"]
    assert rig.finish() == {}


def test_messages_that_time_out_waiting_for_one_of_too_few_workers_are_not_charged(rig):
    rig.policy(maxRetries=0, timeout="1500ms", concurrency=10, breaker={"failures": 0})
    bodies = numbered("queued=0.2", 40)
    rig.send(bodies)
    replica = rig.replica().start()

    eventually(lambda: replica.events("connected") and replica.metric("handled_total") == len(bodies), 90)

    assert replica.metric("suspected_total") > 0
    assert max(call["running"] for call in replica.calls()) <= 10
    assert rig.finish() == {}
