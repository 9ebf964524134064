"""What a sidecar makes of the lease and the solo run that a lost member has left."""

import signal

from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, Mark, encode
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.verdict.events import History
from tests.brokers.kafka.editing import commit
from tests.support.rig import numbered
from tests.support.waiting import eventually


def test_a_solo_run_that_outlives_its_membership_is_no_crash(rig):
    rig.policy(maxCrashes=1, timeout="10m")
    rig.send(["ok 1"])
    commit(rig, 0, encode(Checkpoint(0, lease_end=1)))
    replica = rig.replica()
    replica.mode("hang")
    replica.start()
    eventually(replica.calls, timeout=120)

    replica.sidecar.signal(signal.SIGSTOP)
    eventually(lambda: not rig.members(), timeout=120, interval=0.2)
    assert rig.checkpoints()[0].marks[0].standing.name == "ALONE"
    replica.mode("")
    replica.sidecar.signal(signal.SIGCONT)
    eventually(lambda: len(replica.events("assigned")) >= 2, timeout=120)
    # This ends the request that hangs.
    replica.app.signal(signal.SIGKILL)

    rig.wait_handled(["ok 1"])
    assert replica.metric("crashes_total") == 0
    assert rig.finish() == {}


def test_a_pod_killer_inside_a_long_lease_crashes_once_among_the_named_and_then_alone(rig):
    rig.policy(ordering="Key")
    healthy = numbered("ok", 600)
    rig.produce([*healthy[:500], "killpod 1", *healthy[500:]], key=lambda body: body[-1])
    commit(rig, 0, encode(Checkpoint(0, lease_end=1000)))
    replica = rig.replica().start()

    assert [it.body for it in rig.dead_letters(1)] == [b"killpod 1"]
    rig.wait_handled(healthy)
    assert len(replica.calls("killpod")) == 3
    assert rig.finish() == {}


def test_a_backoff_that_outlasts_a_membership_ends_in_the_next_one(rig):
    rig.policy(ordering="Strict", maxRetries=1, backoff=["9s"])
    rig.send(["fail 1", "ok 2"])
    replica = rig.replica().start()
    eventually(lambda: rig.has_recorded_attempts(1), timeout=120)

    # Only a request shows the sidecar that its app is down.
    replica.app.stop()
    rig.produce(["ok replay"], rig.names().replay_topic)
    eventually(lambda: replica.events("released"), timeout=120)
    replica.app.start()

    rig.wait_handled(["ok 2", "ok replay"])
    assert [it.body for it in rig.dead_letters(1)] == [b"fail 1"]
    assert rig.finish() == {}


def test_a_last_failure_is_an_outage_when_enough_records_that_failed_elsewhere_are_waiting(rig):
    rig.policy(ordering="Strict", maxRetries=1, breaker={"failures": 2}, topic={"partitions": 2})
    for partition, due in enumerate([0, now_ms() + 3_600_000]):
        rig.produce([f"ok {partition}"], partition=partition)
        marks = {0: Mark(history=History(attempts=1), not_before=due)}
        commit(rig, 0, encode(Checkpoint(0, reach=1, unfinished=(0,), marks=marks)), partition)
    replica = rig.replica()
    replica.mode("fail")

    replica.start().wait_paused("AppFailing")
    replica.mode("")

    rig.wait_handled(["ok 0"])
    assert rig.finish() == {"orders": 1}
