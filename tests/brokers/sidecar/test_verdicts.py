from tests.support.rig import decoded


def test_a_retry_and_a_dead_letter_keep_the_exchange_and_the_routing_key(rig):
    rig.policy(maxRetries=1)
    replica = rig.replica().start()

    rig.publish(["fail 0"])

    (dead,) = rig.dead_letters(1)
    assert [call["headers"]["ce-subject"] for call in replica.calls()] == ["orders.created"] * 2
    assert (dead.headers["x-poison-exchange"], dead.headers["x-poison-routing-key"]) == (
        "shop",
        "orders.created",
    )


def test_a_flaky_message_is_handled_and_sibling_queues_see_no_retry(rig):
    rig.policy()
    rig.vhost.declare("audit")
    rig.vhost.bind("shop", "#", "audit")
    replica = rig.replica().start()

    rig.publish(["flaky=3 1"])

    rig.wait_handled(["flaky=3 1"])
    assert rig.finish() == {}
    assert len(replica.calls()) == 4
    assert rig.depth("audit") == 1


def test_after_a_hundred_retries_the_body_is_the_same_and_the_headers_have_not_grown(rig):
    rig.policy("orders", maxRetries=100, backoff=["1ms"])
    rig.policy("refunds", maxRetries=1, backoff=["1ms"])
    rig.replica().start()
    body = b"fail " + bytes(range(256))

    rig.publish([body], key="orders.abc")
    rig.publish([body], key="refunds.ab")

    ((many,), (few,)) = rig.take("orders.dlq", 1), rig.take("refunds.dlq", 1)
    assert many.body == body
    assert decoded(many).headers["x-poison-attempts"] == 101
    assert len(many.properties) == len(few.properties)
