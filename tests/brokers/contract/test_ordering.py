import signal
from itertools import groupby

import pytest

from tests.support.rig import numbered
from tests.support.waiting import eventually


def order_seen(rig):
    """The bodies that any replica's app got, in order, with a message's repeats folded into one."""
    calls = sorted(
        (call for replica in rig.replicas for call in replica.calls()), key=lambda call: call["at"]
    )
    bodies = [body for body, _ in groupby(call["body"] for call in calls)]
    # Where successes are committed in batches, a crash goes back over the last few.
    return bodies if rig.acks_each_success else list(dict.fromkeys(bodies))


def test_order_holds_through_retries_and_crashes_on_three_replicas_and_poison_is_dead_lettered(rig):
    rig.policy(ordering="Strict", maxRetries=2)
    odd = {10: "flaky=2", 20: "fail", 30: "kill", 40: "reject", 50: "killpod", 60: "flaky=1"}
    bodies = [f"{odd.get(number, 'ok')} {number}" for number in range(100)]
    for _ in range(3):
        rig.replica().start()

    rig.send(bodies)

    rig.wait_handled(bodies[-1:])
    dead = [(it.body.decode(), it.headers["x-poison-reason"]) for it in rig.dead_letters(4)]
    assert dead == [
        ("fail 20", "retries-exhausted"),
        ("kill 30", "crashed"),
        ("reject 40", "rejected"),
        ("killpod 50", "crashed"),
    ]
    assert order_seen(rig) == bodies
    calls = [sum(len(it.calls(verb)) for it in rig.replicas) for verb in ("fail", "kill ", "killpod")]
    # A replica that takes over cannot know why the other left, so it spares the head once.
    assert calls[:2] == [3, 3] and 3 <= calls[2] <= 4 + rig.extra_pod_kills
    assert rig.finish() == {}


@pytest.mark.parametrize("outage", ["fail", "killpod"])
def test_an_outage_costs_at_most_the_first_head_and_keeps_the_order(rig, outage):
    if outage == "killpod":
        rig.expect_many_pod_kills()
    rig.policy(ordering="Strict", maxRetries=1)
    bodies = numbered("ok", 50)
    rig.send(bodies)
    replica = rig.replica()
    replica.mode(outage)
    replica.start()

    eventually(lambda: len(replica.calls("ok 1")) > 8, timeout=90)
    replica.mode("")

    rig.wait_handled(bodies[1:])
    assert order_seen(rig) == bodies
    assert rig.finish() == {"orders.dlq": 1}


def test_two_poison_heads_in_a_row_are_both_dead_lettered_once_the_grace_is_over(rig):
    rig.policy(ordering="Strict", maxRetries=1, breaker={"grace": "2s"})
    rig.send(["fail 0", "fail 1", "ok 2"])
    rig.replica().start()

    rig.wait_handled(["ok 2"])

    assert [letter.body for letter in rig.dead_letters(2)] == [b"fail 0", b"fail 1"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_restarts_during_a_backoff_neither_reset_the_attempts_nor_count_as_crashes(rig, how):
    rig.policy(ordering="Strict", maxRetries=3, backoff=["2s"])
    rig.send(["fail 0", "ok 1"])
    replica = rig.replica().start()

    for attempts in (1, 2, 3):
        eventually(lambda n=attempts: len(replica.calls()) == n and replica.sidecar.starts == n)
        eventually(lambda n=attempts: replica.metric("retried_total") == 1 and rig.has_recorded_attempts(n))
        replica.sidecar.signal(how)

    (dead,) = rig.dead_letters(1)
    assert dead.headers["x-poison-reason"] == "retries-exhausted"
    calls = replica.calls("fail")
    assert [call["headers"]["x-poison-attempt"] for call in calls] == ["1", "2", "3", "4"]
    assert len({call["headers"]["ce-id"] for call in calls}) == 1
    assert calls[-1]["at"] - calls[0]["at"] >= 5.99


def test_a_replica_whose_app_is_down_gives_the_queue_to_another(rig):
    rig.policy(ordering="Strict")
    first = rig.replica().start()
    rig.send(["ok first"])
    rig.wait_handled(["ok first"])
    second = rig.replica().start()
    bodies = numbered("ok", 20)

    first.app.stop()
    rig.send(bodies)

    rig.wait_handled(bodies)
    assert second.handled() == bodies


def test_nothing_overtakes_a_request_that_timed_out_and_still_runs(rig):
    rig.policy(ordering="Strict", timeout="2s")
    rig.send(["stumble=3 0", "ok 1"])
    replica = rig.replica().start()

    eventually(lambda: len(replica.handled()) == 3)

    assert replica.handled() == ["stumble=3 0", "stumble=3 0", "ok 1"]


def test_retry_after_on_a_failure_does_not_cut_the_backoff_short(rig):
    rig.policy(ordering="Strict", maxRetries=1, backoff=["1s"])
    replica = rig.replica()
    (replica.folder / "reply").write_bytes(b"HTTP/1.1 502 X\r\nRetry-After: 60\r\nConnection: close\r\n\r\n")
    rig.send(["raw=reply 0"])
    replica.start()

    rig.dead_letters(1)

    first, second = replica.calls()
    assert second["at"] - first["at"] >= 0.99
