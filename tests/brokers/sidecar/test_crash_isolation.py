import signal

from tests.support.rig import numbered
from tests.support.waiting import eventually


def test_a_solo_run_that_another_replica_broke_off_is_spared_once(rig):
    rig.policy(maxCrashes=1)
    rig.publish(["ok 0"])
    leaving = rig.replica()
    leaving.mode("hang")
    leaving.start()
    eventually(leaving.calls)
    leaving.app.signal(signal.SIGKILL)
    eventually(lambda: len(leaving.calls()) == 2)
    staying = rig.replica().start()
    eventually(lambda: rig.on_link(lambda link: link.census("orders"))[1] == 2)

    leaving.kill()

    eventually(staying.handled)
    assert rig.finish() == {}


def test_no_suspect_runs_while_the_broker_takes_no_copies(rig):
    rig.policy(maxCrashes=1)
    rig.vhost.delete("queues", "orders.dlq")
    replica = rig.replica().start()
    rig.publish(["reject 0"])
    eventually(lambda: replica.events("paused"))
    rig.publish(["ok suspect"], key="orders.poison.suspects", exchange="orders.poison")
    healthy = numbered("slow=0.1", 600)
    rig.publish(healthy)

    rig.wait_handled(healthy)

    assert replica.calls("ok suspect") == []
    rig.policy(maxCrashes=1)
    rig.wait_handled(["ok suspect"])
