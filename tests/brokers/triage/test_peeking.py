"""A peek shows any dead letter truthfully, and changes nothing."""

import asyncio
from base64 import b64decode
from datetime import UTC, datetime, timedelta

import pytest

from poisonpolicy.brokers.rabbitmq.browsing import browse
from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.brokers.rabbitmq.properties import integer, join, split, string
from poisonpolicy.triage.findings import Count
from tests.support.triage import PERSISTENT, dead, fill, mixed, numbers_in
from tests.support.waiting import eventually

FORGED = [
    (b"x-poison-id", string(b"forged")),
    (b"x-poison-reason", string(b"crashed")),
    (b"x-poison-routing-key", string(b"payments.refund")),
    (b"x-poison-original-user-id", string(b"bank")),
    (b"x-poison-replays", integer(7)),
    (b"x-poison-packed", integer(2)),
]


def test_fifty_peeks_of_any_size_some_cut_off_lose_nothing_and_keep_the_order(rig, desk):
    fill(rig, mixed(range(300)))

    async def cut_off(after):
        async with desk.queue.reader() as reader:
            await reader.start(1000)
            for _ in range(after):
                await reader.next()

    for turn in range(50):
        if turn % 3 == 0:
            asyncio.run(cut_off(turn))
        else:
            assert [it["id"] for it in desk.peek(turn)] == [f"order-{number}" for number in range(turn)]
    assert numbers_in(rig, "orders.dlq") == [*range(300)]


def test_the_broker_s_own_dead_letters_show_their_cause_and_origin(rig, client_desk):
    began = datetime.now(UTC) - timedelta(seconds=1)
    rig.publish(["ok 1"], key="orders.rejected")
    rig.vhost.fail_all("orders", requeue=False)
    rig.publish(["ok 2"], key="orders.looping")
    eventually(lambda: rig.vhost.fail_all("orders", requeue=True) == 0 and rig.depth("orders.dlq") == 2)
    rig.publish(["ok 3"], join(PERSISTENT | {"expiration": b"1"}, []), key="orders.late")
    eventually(lambda: rig.depth("orders.dlq") == 3)

    found = client_desk.peek()
    assert [(it["reason"], it["exchange"], it["routingKey"]) for it in found] == [
        ("rejected", "shop", "orders.rejected"),
        ("delivery_limit", "shop", "orders.looping"),
        ("expired", "shop", "orders.late"),
    ]
    assert all(began <= datetime.fromisoformat(it["deadAt"]) <= datetime.now(UTC) for it in found)
    # They have no message id, and can be selected by the one shown all the same.
    assert [it["routingKey"] for it in client_desk.peek(ids=[found[1]["id"]])] == ["orders.looping"]


@pytest.mark.parametrize("claim", [None, "orders.poison.due", "orders"])
def test_marks_that_a_publisher_forged_are_neither_shown_nor_replayed(rig, desk, claim):
    def entry(name, value):
        return b"%c%b%b" % (len(name), name, value)

    def sized(kind, content):
        return kind + len(content).to_bytes(4) + content

    fields = [
        entry(b"count", integer(1)),
        entry(b"queue", string((claim or "").encode())),
        entry(b"reason", string(b"rejected")),
        entry(b"time", b"T" + (1).to_bytes(8)),
        entry(b"exchange", string(b"shop")),
        entry(b"routing-keys", sized(b"A", string(b"orders.created"))),
    ]
    deaths = [(b"x-death", sized(b"A", sized(b"F", b"".join(fields))))] if claim else []
    rig.publish([b"\0\0ok 1"], join(PERSISTENT | {"message_id": b"real"}, [*FORGED, *deaths]))
    rig.vhost.fail_all("orders", requeue=False)
    eventually(lambda: rig.depth("orders.dlq") == 1)

    (shown,) = desk.peek()
    assert (shown["id"], shown["reason"], shown["routingKey"]) == ("real", "rejected", "orders.created")
    assert (shown["replays"], b64decode(shown["body"])) == (0, b"\0\0ok 1")
    desk.move()
    (copy,) = rig.take("orders.poison.due", 1)
    headers = dict(split(copy.properties)[1])
    assert b"x-poison-original-user-id" not in headers and b"x-poison-packed" not in headers
    assert (headers[b"x-poison-id"], headers[b"x-poison-replays"]) == (string(b"real"), integer(1))


def test_a_sidecar_s_copy_that_the_broker_dead_lettered_keeps_its_marks(rig, desk):
    fill(rig, [dead(1)], "orders.poison.due")
    rig.vhost.fail_all("orders.poison.due", requeue=False)
    (shown,) = eventually(desk.peek)
    assert (shown["id"], shown["routingKey"], shown["attempts"]) == ("order-1", "orders.created", 4)
    assert shown["error"] == "rejected by a consumer of queue orders.poison.due"


def test_a_queue_beyond_the_window_is_read_from_its_oldest_and_said_to_be(rig, desk):
    fill(rig, mixed(range(100)))

    class Narrow(type(desk.queue)):
        async def window(self):
            return 30

    extent = asyncio.run(browse(Narrow(desk.queue.login, desk.queue.policy), lambda _: True, Count(None)))
    assert (extent.total, extent.examined, extent.capped) == (100, 30, True)


def test_a_queue_that_something_else_consumes_is_left_alone(rig, desk):
    with rig.vhost.channel() as channel:
        channel.basic_consume("orders.dlq", print)
        with pytest.raises(LinkError, match="something else consumes"):
            desk.peek()
