"""Losing the group is no evidence against a record."""

import signal

from poisonpolicy.brokers.kafka.checkpoint import Checkpoint, encode
from tests.brokers.kafka.editing import commit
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
