import pytest

from tests.support.rig import numbered
from tests.support.waiting import eventually


def prefetch(rig):
    listed = rig.rabbitmq.ctl("list_consumers", "-p", rig.vhost.name, "queue_name", "prefetch_count")
    return [int(line.split()[1]) for line in listed.splitlines() if line.split()[:1] == ["orders"]]


class Backlog:
    """Keeps the queue full. One message in ten has the verb `odd`."""

    def __init__(self, rig, odd="ok"):
        self.rig, self.odd, self.sent = rig, odd, []

    def more(self, count):
        numbers = range(len(self.sent), len(self.sent) + count)
        self.sent += (batch := [f"{'ok' if number % 10 else self.odd} {number}" for number in numbers])
        return batch

    def until_prefetch_is(self, wanted):
        def is_reached():
            if self.rig.backlog() < 1000:
                self.rig.publish(self.more(1000))
            return prefetch(self.rig) == [wanted]

        eventually(is_reached, timeout=120)


@pytest.mark.parametrize("queue_type", ["quorum", "classic"])
def test_the_prefetch_follows_the_app_and_no_message_is_repeated_or_suspected(rig, queue_type):
    rig.policy(queue={"type": queue_type}, concurrency=2)
    replica = rig.replica(work_seconds=0.002).start()
    backlog = Backlog(rig)

    backlog.until_prefetch_is(8)
    replica.mode("slow=1")
    backlog.until_prefetch_is(2)
    replica.mode("")
    backlog.until_prefetch_is(8)

    assert replica.metric("suspected_total") == 0
    rig.wait_handled(backlog.sent)
    assert rig.finish() == {}
    assert sorted(replica.handled()) == sorted(backlog.sent)
    assert max(call["running"] for call in replica.calls()) == 2


def test_with_retries_waiting_for_each_other_only_poison_is_dead_lettered(rig):
    rig.policy(concurrency=8, maxRetries=1)
    rig.replica(work_seconds=0.005).start()
    backlog = Backlog(rig, odd="flaky=1")
    backlog.until_prefetch_is(32)

    rig.publish([*backlog.more(500), "fail 1", *backlog.more(15), "killpod 1", *backlog.more(100)])

    rig.wait_handled(backlog.sent)
    assert {it.body: it.headers["x-poison-reason"] for it in rig.dead_letters(2)} == {
        b"fail 1": "retries-exhausted",
        b"killpod 1": "crashed",
    }


def test_an_adopted_queue_with_a_single_active_consumer_stays_with_one_replica(rig):
    rig.vhost.api("PUT", "vhosts", rig.vhost.name, body={})
    rig.vhost.declare("orders", single_active_consumer=True)
    rig.policy(concurrency=2)
    replicas = [rig.replica(work_seconds=0.002).start() for _ in range(2)]
    eventually(lambda: len(prefetch(rig)) == 2)

    rig.publish(bodies := numbered("ok", 1500))

    rig.wait_handled(bodies)
    assert sorted(len(replica.handled()) for replica in replicas) == [0, len(bodies)]
