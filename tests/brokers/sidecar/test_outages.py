from tests.support.rig import numbered
from tests.support.waiting import eventually


def test_an_outage_is_seen_though_no_replica_gets_enough_of_its_messages(rig):
    rig.policy(maxRetries=1, backoff=["4s"], concurrency=1)
    replicas = [rig.replica() for _ in range(4)]
    for replica in replicas:
        replica.mode("fail")
        replica.start()
    eventually(lambda: rig.on_link(lambda link: link.census("orders"))[1] == 4)
    bodies = numbered("ok", 12)

    rig.publish(bodies)

    for replica in replicas:
        replica.wait_paused("AppFailing")
    for replica in replicas:
        replica.mode("")
    rig.wait_handled(bodies)
    assert rig.finish() == {}
