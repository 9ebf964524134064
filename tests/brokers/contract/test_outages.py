import pytest

from tests.support.rig import numbered
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("retries", "concurrency"), [(3, 32), (0, 1), (1, 1)], ids=["defaults", "no retries", "one at a time"]
)
def test_an_outage_pauses_intake_condemns_nothing_and_ends_unaided(rig, retries, concurrency):
    rig.policy(maxRetries=retries, concurrency=concurrency, backoff=[])
    bodies = numbered("ok", 500)
    rig.send(bodies)
    replica = rig.replica()
    replica.mode("fail")
    replica.start()

    replica.wait_paused("AppFailing")
    before = len(replica.calls())
    eventually(lambda: len(replica.calls()) >= before + 8)

    probes = replica.calls()[before : before + 8]
    assert len({probe["body"] for probe in probes}) == 8
    assert {probe["running"] for probe in probes} == {1}
    assert probes[-1]["at"] - probes[0]["at"] > 1
    assert replica.metric("paused", cause="AppFailing") == 1
    assert rig.backlog() > 350
    replica.mode("")
    rig.wait_handled(bodies)
    eventually(lambda: replica.events("resumed"))
    assert rig.finish() == {}


def test_a_deploy_that_crashes_on_everything_pauses(rig):
    rig.policy(concurrency=4, breaker={"failures": 5})
    bodies = numbered("ok", 100)
    rig.send(bodies)
    replica = rig.replica()
    replica.mode("kill")
    replica.start()

    replica.wait_paused("AppCrashing")
    crashes = replica.app.starts
    eventually(lambda: replica.app.starts > crashes + 8, timeout=90)
    replica.mode("")

    rig.wait_handled(bodies)
    assert rig.finish() == {}


def test_a_deploy_that_kills_the_whole_pod_on_everything_drains_nothing(rig):
    rig.expect_many_pod_kills()
    rig.policy(concurrency=2, maxCrashes=1, breaker={"failures": 3})
    rig.send(numbered("ok", 100))
    replica = rig.replica()
    replica.mode("killpod")
    replica.start()

    eventually(lambda: replica.sidecar.starts > 20, timeout=120)

    assert rig.dead_count() == 0


def test_a_run_of_1000_poison_messages_does_not_hold_up_the_healthy_ones_behind_it(rig):
    rig.policy()
    healthy = numbered("ok", 200)
    rig.send(numbered("fail", 1000) + healthy)
    replica = rig.replica().start()

    rig.wait_handled(healthy)

    # Trying each in turn would take 1,000 probes, which is over four minutes.
    first_healthy = replica.calls("ok")[0]["at"]
    assert sum(call["at"] < first_healthy for call in replica.calls()) < 250


def test_once_the_grace_is_over_a_run_of_poison_is_dead_lettered_slowly(rig):
    rig.policy(maxRetries=0, breaker={"failures": 3, "grace": "2s"})
    rig.send(numbered("fail", 5))
    replica = rig.replica().start()

    rig.dead_letters(1)
    probes = len(replica.calls())
    eventually(lambda: len(replica.calls()) > probes + 8)

    assert rig.dead_count() == 0
    healthy = numbered("slow=0.05", 200)
    rig.send(healthy)
    assert len(rig.dead_letters(4)) == 4
    rig.wait_handled(healthy)


def test_with_the_breaker_off_every_failure_is_charged(rig):
    rig.policy(maxRetries=1, breaker={"failures": 0})
    rig.send(numbered("fail", 50))
    replica = rig.replica().start()

    assert len(rig.dead_letters(50)) == 50
    assert len(replica.calls()) == 100


def test_retry_after_is_honoured_and_costs_no_attempt(rig):
    rig.policy(maxRetries=0, concurrency=1)
    bodies = numbered("ok", 20)
    rig.send(bodies)
    replica = rig.replica()
    replica.mode("busy=3")
    replica.start()

    replica.wait_paused("AppBusy")
    replica.mode("")

    rig.wait_handled(bodies)
    first, second, *_ = replica.calls()
    assert second["at"] - first["at"] >= 2.99
    assert rig.finish() == {}


def test_an_app_with_less_capacity_than_the_concurrency_gets_less(rig):
    rig.policy(maxRetries=0, concurrency=64)
    bodies = numbered("capacity=4", 600)
    rig.send(bodies)
    replica = rig.replica().start()

    rig.wait_handled(bodies)

    assert rig.finish() == {}
    assert 600 < len(replica.calls()) < 900


def test_a_message_that_is_always_answered_busy_is_charged_after_the_grace(rig):
    rig.policy(maxRetries=1, breaker={"grace": "2s"})
    replica = rig.replica().start()

    rig.send(["busy 0"])

    (dead,) = rig.dead_letters(1)
    assert dead.headers["x-poison-reason"] == "retries-exhausted"
    calls = replica.calls()
    assert [call["headers"]["x-poison-attempt"] for call in calls[-2:]] == ["1", "2"]
    assert calls[-1]["at"] - calls[0]["at"] >= 2


def test_an_outage_condemns_no_large_message_though_few_fit_in_memory_at_once(rig):
    rig.largest_message = 16 << 20
    rig.policy(maxRetries=0, breaker={"failures": 6})
    for body in numbered("ok", 8):
        rig.send([body.encode().ljust(12_000_000)])
    replica = rig.replica()
    replica.mode("fail")
    replica.start()

    replica.wait_paused("AppFailing")

    assert rig.dead_count() == 0
