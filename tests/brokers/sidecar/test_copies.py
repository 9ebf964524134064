"""Nothing is acked before its copy is confirmed and routed."""

import pika
import pytest

from tests.support.rig import decoded, numbered
from tests.support.waiting import eventually

AUDITED = {"exchange": "shop.dlx", "routingKey": "orders"}


def cap(rig, queue):
    """Make `queue` refuse publishes. A quorum queue learns that it is full only after taking a few."""
    definition = {"max-length": 0, "overflow": "reject-publish"}
    rig.vhost.put("policies", "cap", pattern=f"^{queue}$", priority=100, definition=definition)

    def refuses():
        try:
            rig.vhost.publish("", queue)
        except pika.exceptions.NackError:
            return True

    eventually(refuses)


@pytest.mark.parametrize("fault", ["missing", "full"])
def test_poison_waits_for_a_dead_letter_queue_that_is(rig, fault):
    rig.policy(deadLetter=AUDITED)
    # Another queue that takes the copy must not pass for proof that ours did.
    rig.vhost.declare("audit")
    rig.vhost.bind("shop.dlx", "#", "audit")
    rig.vhost.delete("queues", "orders.dlq") if fault == "missing" else cap(rig, "orders.dlq")
    replica = rig.replica().start()
    same_id = b"".join(pika.BasicProperties(message_id="same").encode())
    poison, healthy = numbered("reject", 3), numbered("flaky=1", 5) + numbered("ok", 50)

    rig.publish(poison + healthy, same_id)

    rig.wait_handled(healthy)
    eventually(lambda: replica.metric("paused", cause="CopyRefused") == 1)
    assert replica.events("dead-letter") == []
    if fault == "missing":
        rig.policy(deadLetter=AUDITED)
    else:
        rig.vhost.delete("policies", "cap")
    eventually(lambda: len(replica.events("dead-letter")) == 3)
    assert {letter.body.decode() for letter in rig.take("orders.dlq", 3)} >= set(poison)
    assert len(replica.calls("reject")) == 3


def test_the_named_exchange_gets_a_copy_and_our_queue_keeps_one(rig):
    rig.policy(deadLetter=AUDITED)
    rig.vhost.declare("audit")
    rig.vhost.bind("shop.dlx", "orders", "audit")
    rig.replica().start()

    rig.publish(["reject 0"])

    (copy,) = rig.take("audit", 1)
    assert (copy.body, decoded(copy).headers["x-poison-reason"]) == (b"reject 0", "rejected")
    assert rig.finish() == {"orders.dlq": 1}


@pytest.mark.parametrize("fault", ["missing exchange", "full listener"])
def test_trouble_behind_the_named_exchange_holds_nothing_up(rig, fault):
    rig.policy(deadLetter=AUDITED, concurrency=2)
    if fault == "missing exchange":
        rig.vhost.delete("exchanges", "shop.dlx")
    else:
        rig.vhost.declare("audit", "classic", max_length=0, overflow="reject-publish")
        rig.vhost.bind("shop.dlx", "orders", "audit")
    replica = rig.replica().start()

    rig.publish([*numbered("reject", 10), "ok 0"])

    rig.wait_handled(["ok 0"])
    if fault == "full listener":
        eventually(lambda: replica.metric("exchange_copies_missed_total") == 10)
    assert rig.finish() == {"orders.dlq": 10}


def test_a_wait_queue_that_was_retired_before_our_settings_caught_up_loses_no_retry(rig):
    rig.policy(backoff=["1s"])
    replica = rig.replica().start()
    rig.policy(backoff=["5m"])

    rig.publish(["flaky=1 0"])

    rig.wait_handled(["flaky=1 0"])
    first, second = replica.calls()
    assert second["at"] - first["at"] >= 0.99


def test_under_a_memory_alarm_healthy_messages_move_and_no_copy_is_doubled(rig):
    rig.policy(maxRetries=0)
    healthy = numbered("ok", 300)
    rig.publish(["reject 0", "fail 0", *healthy])
    rig.rabbitmq.ctl("set_vm_memory_high_watermark", "0.0000001")
    try:
        replica = rig.replica().start()
        rig.wait_handled(healthy)
        eventually(lambda: replica.metric("paused", cause="CopyRefused") == 1)
    finally:
        rig.rabbitmq.ctl("set_vm_memory_high_watermark", "0.6")

    eventually(lambda: len(replica.events("dead-letter")) == 2)
    assert rig.finish() == {"orders.dlq": 2}
