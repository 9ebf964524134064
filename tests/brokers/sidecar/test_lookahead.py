from itertools import count

import pytest

from tests.support.rig import numbered
from tests.support.waiting import eventually


def prefetch(rig):
    listed = rig.rabbitmq.ctl("list_consumers", "-p", rig.vhost.name, "queue_name", "prefetch_count")
    return [int(line.split()[1]) for line in listed.splitlines() if line.split()[:1] == ["orders"]]


@pytest.mark.parametrize("queue_type", ["quorum", "classic"])
def test_the_prefetch_follows_the_app_and_no_message_is_repeated_or_suspected(rig, queue_type):
    rig.policy(queue={"type": queue_type}, concurrency=2)
    replica = rig.replica(work_seconds=0.002).start()
    sent, starts = [], count(step=1000)

    def prefetch_with_a_backlog():
        if rig.backlog() < 1000:
            sent.extend(batch := numbered("ok", 1000, next(starts)))
            rig.publish(batch)
        return prefetch(rig)

    eventually(lambda: prefetch_with_a_backlog() == [8], timeout=120)
    replica.mode("slow=1")
    eventually(lambda: prefetch_with_a_backlog() == [2], timeout=120)
    replica.mode("")
    eventually(lambda: prefetch_with_a_backlog() == [8], timeout=120)

    assert replica.metric("suspected_total") == 0
    rig.wait_handled(sent)
    assert rig.finish() == {}
    assert sorted(replica.handled()) == sorted(sent)
    assert max(call["running"] for call in replica.calls()) == 2


def test_an_adopted_queue_with_a_single_active_consumer_stays_with_one_replica(rig):
    rig.vhost.api("PUT", "vhosts", rig.vhost.name, body={})
    rig.vhost.declare("orders", single_active_consumer=True)
    rig.policy(concurrency=2)
    replicas = [rig.replica(work_seconds=0.002).start() for _ in range(2)]
    eventually(lambda: len(prefetch(rig)) == 2)

    rig.publish(bodies := numbered("ok", 1500))

    rig.wait_handled(bodies)
    assert sorted(len(replica.handled()) for replica in replicas) == [0, len(bodies)]
