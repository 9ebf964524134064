from tests.support.rig import numbered
from tests.support.waiting import eventually


def consumers(rig):
    """A passive declare would count only the active one."""
    return rig.rabbitmq.ctl("list_consumers", "-p", rig.vhost.name, "queue_name").split().count("orders")


def test_a_replica_that_stops_while_it_holds_the_head_is_not_overtaken_by_the_one_that_waits(rig):
    rig.policy(ordering="Strict")
    bodies = numbered("ok", 3)
    rig.publish(bodies)
    leaving = rig.replica()
    leaving.mode("busy=60")
    leaving.start()
    eventually(leaving.calls)
    waiting = rig.replica().start()
    eventually(lambda: consumers(rig) == 2)

    leaving.terminate()

    rig.wait_handled(bodies)
    assert waiting.handled() == bodies
