import signal

import pytest

from poisonpolicy.sandbox.files import write_private
from tests.support.rig import numbered
from tests.support.waiting import eventually


# On Kafka each restart is two rebalances, and takes several times as long.
@pytest.mark.parametrize(
    ("rig", "restarts"),
    [("rabbitmq", 30), pytest.param("kafka", 8, marks=pytest.mark.kafka)],
    indirect=["rig"],
)
def test_rolling_restarts_under_load_cost_no_attempt_no_crash_and_no_message(rig, restarts):
    rig.partitions = 4
    # Any charge at all would be a dead letter.
    rig.policy(maxRetries=0, maxCrashes=1, breaker={"failures": 0})
    bodies = []
    old = None

    def keep_loaded(replica):
        if rig.backlog() < 100:
            bodies.extend(numbered("ok", 200, start=len(bodies)))
            rig.send(bodies[-200:])
        return replica.handled()

    for _ in range(restarts + 1):
        new = rig.replica(work_seconds=0.05).start()
        eventually(lambda replica=new: keep_loaded(replica), timeout=60)
        if old:
            assert old.terminate() == 0
        old = new
    rig.replica().start()

    rig.wait_handled(bodies)
    eventually(rig.is_caught_up)
    assert rig.finish() == {}


def test_a_drain_lets_requests_finish_takes_no_more_and_makes_no_suspects(rig):
    rig.policy(concurrency=5)
    bodies = numbered("slow=2", 50)
    rig.send(bodies)
    replica = rig.replica().start()
    eventually(lambda: len(replica.calls()) >= 5)

    replica.drain()

    eventually(lambda: replica.events("drained"))
    assert len(replica.handled()) == len(replica.calls()) < 50
    assert replica.sidecar.process.running and replica.sidecar.starts == 1
    assert sum(rig.finish().values()) == 50 - len(replica.handled())
    successor = rig.replica()
    successor.mode("ok")
    successor.start()
    rig.wait_handled(bodies)
    assert sorted(rig.handled()) == sorted(bodies)
    assert successor.metric("suspected_total") == 0


@pytest.mark.parametrize("ordering", ["None", "Strict"])
def test_a_shutdown_that_cuts_a_solo_run_is_no_crash(rig, ordering):
    rig.policy(maxCrashes=1, ordering=ordering)
    rig.send(["ok 0"])
    old = rig.replica()
    old.mode("hang")
    old.start()
    eventually(old.calls)
    old.app.signal(signal.SIGKILL)
    eventually(lambda: len(old.calls()) == 2)

    assert old.terminate() == 0
    rig.replica().start()

    rig.wait_handled(["ok 0"])
    assert rig.finish() == {}


def test_an_edit_reaches_a_running_sidecar_and_damaged_settings_do_not(rig):
    rig.policy(path="/old")
    replica = rig.replica().start()
    rig.send(["ok 0"])
    rig.wait_handled(["ok 0"])

    write_private(replica.folder / "orders/settings.json", b'{"format": 1')
    eventually(lambda: replica.events("settings-unreadable"))
    rig.send(["ok 1"])
    rig.wait_handled(["ok 1"])
    replica.mount("orders", rig.policy(path="/new"))
    eventually(lambda: len(replica.events("settings-loaded")) == 2)
    rig.send(["ok 2"])
    rig.wait_handled(["ok 2"])

    assert [call["path"] for call in replica.calls()] == ["/old", "/old", "/new"]
    assert replica.sidecar.starts == 1
