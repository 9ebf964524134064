"""A replay or drop takes what it was asked to, and leaves the rest in order."""

import asyncio

import pytest

from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.brokers.rabbitmq.properties import join, string
from poisonpolicy.brokers.rabbitmq.reading import WINDOW
from tests.brokers.triage.conftest import Desk
from tests.support.rig import decoded, numbered
from tests.support.triage import PERSISTENT, dead, empty, fill, mixed, numbers_in
from tests.support.waiting import eventually

REJECTED = {"reasons": ["rejected"]}
DUE = "orders.poison.due"


@pytest.mark.parametrize(
    ("window", "limit", "rotates"), [(WINDOW, None, False), (40, None, True), (40, 5, False), (40, 70, True)]
)
def test_a_filtered_replay_takes_the_oldest_matches_and_keeps_the_order(rig, desk, window, limit, rotates):
    fill(rig, mixed(range(300)))
    if window == WINDOW:
        desk.peek(7)
    move = desk.move(window, filter=REJECTED, limit=limit)
    taken = [*range(0, 300, 3)][:limit]
    assert (move.progress.processed, move.progress.cursor.rotating) == (len(taken), rotates)
    assert numbers_in(rig, DUE) == taken
    assert numbers_in(rig, "orders.dlq") == [number for number in range(300) if number not in taken]


@pytest.mark.parametrize("window", [WINDOW, 16])
def test_an_adopted_classic_dead_letter_queue_works_the_same(rig, window):
    rig.vhost.api("PUT", "vhosts", rig.vhost.name, body={})
    rig.vhost.declare("orders.dlq", "classic")
    fill(rig, mixed(range(90)))
    Desk(rig, {"consumer": {"port": 8080, "backoff": []}}).move(window, filter=REJECTED)
    assert numbers_in(rig, DUE) == [*range(0, 90, 3)]
    assert numbers_in(rig, "orders.dlq") == [number for number in range(90) if number % 3]


def test_the_app_gets_a_replay_with_fresh_attempts_its_key_its_id_and_a_count(rig, desk):
    replica = rig.replica()
    replica.start()
    rig.publish(["fail 1"], key="orders.paid")
    for deaths in (1, 2):
        eventually(lambda: len(replica.calls()) == 4 * deaths and rig.depth("orders.dlq") == 1)  # noqa: B023
        assert desk.peek()[0]["replays"] == deaths - 1
        replica.mode("ok" if deaths == 2 else "")
        assert desk.move().progress.processed == 1
    rig.wait_handled(["fail 1"])
    seen = [call["headers"] for call in replica.calls()]
    assert [it["x-poison-attempt"] for it in seen] == [*"123412341"]
    assert [it.get("x-poison-replays", "-") for it in seen] == [*"----11112"]
    assert {(it["ce-id"], it["ce-subject"]) for it in seen} == {(seen[0]["ce-id"], "orders.paid")}
    assert rig.finish() == {}


def test_with_no_sidecar_a_replay_reaches_only_its_own_queue_under_the_original_key(rig, client_desk):
    for queue, exchange in (("sibling", "shop"), ("auditor", "audit")):
        rig.vhost.declare(queue)
        rig.vhost.bind(exchange, "#", queue)
    rig.publish(["ok 1"], join(PERSISTENT, [(b"tenant", string(b"acme"))]), key="orders.paid")
    for replays in (1, 2):
        eventually(lambda: rig.vhost.fail_all("orders", requeue=True) == 0 and rig.depth("orders.dlq") == 1)
        (shown,) = client_desk.peek()
        assert (shown["exchange"], shown["routingKey"], shown["replays"]) == (
            "shop",
            "orders.paid",
            replays - 1,
        )
        client_desk.move()
    (copy,) = rig.take("orders", 1)
    headers = decoded(copy).headers
    assert (copy.routing_key, headers["tenant"], headers["x-poison-replays"]) == (b"orders.paid", "acme", 2)
    assert not [name for name in headers if "death" in name]
    assert (rig.depth("sibling"), rig.depth("orders.dlq")) == (1, 0)


def test_rotating_the_broker_s_dead_letters_changes_none_and_copies_none_elsewhere(rig, client_desk):
    rig.vhost.declare("auditor")
    rig.vhost.bind("audit", "#", "auditor")
    rig.publish(numbered("ok", 30), key="orders.stays")
    rig.publish(["ok 30"], key="orders.goes")
    rig.vhost.fail_all("orders", requeue=False)
    eventually(lambda: rig.depth("orders.dlq") == rig.depth("auditor") == 31)
    before = {it["id"]: it | {"rawProperties": ""} for it in client_desk.peek(30)}
    assert client_desk.move(8, filter={"routingKey": "*.goes"}).progress.cursor.rotated >= 22
    assert {it["id"]: it | {"rawProperties": ""} for it in client_desk.peek(40)} == before
    assert (numbers_in(rig, "orders"), rig.depth("auditor")) == ([30], 31)


def test_high_priorities_do_not_let_a_rotation_miss_a_message_or_take_a_newcomer(rig, desk):
    urgent = {"priority": b"\x09"}
    fill(
        rig, [dead(it, "crashed" if it % 5 else "rejected", **urgent if it % 2 else {}) for it in range(100)]
    )
    move = desk.mover(desk.progress(20), filter=REJECTED)
    fill(rig, [dead(1000, "rejected", at="2999-01-01T00:00:00.000Z", **urgent)])
    desk.finish(move)
    assert sorted(numbers_in(rig, DUE)) == [*range(0, 100, 5)]
    assert desk.peek(ids=["order-1"])[0]["properties"]["priority"] == 9
    assert sorted(numbers_in(rig, "orders.dlq")) == [*(it for it in range(100) if it % 5), 1000]


def test_nothing_is_acked_while_its_copy_is_not_routed(rig, desk):
    fill(rig, mixed(range(20)))
    rig.vhost.delete("queues", DUE)
    move = desk.mover(desk.progress(), limit=15)
    with pytest.raises(LinkError, match="missing"):
        asyncio.run(move.leg(desk.queue))
    assert len(desk.peek(100)) == 20

    rig.vhost.declare(DUE)
    rig.vhost.bind("orders.poison", DUE, DUE)
    assert desk.finish(move).progress.processed == 15
    assert (numbers_in(rig, DUE), numbers_in(rig, "orders.dlq")) == ([*range(15)], [*range(15, 20)])


def test_nothing_is_acked_while_its_copy_is_refused(rig, desk):
    fill(rig, mixed(range(20)))
    rig.vhost.delete("queues", DUE)
    rig.vhost.declare(DUE, "classic", max_length=8, overflow="reject-publish")
    rig.vhost.bind("orders.poison", DUE, DUE)
    move, arrived = desk.mover(desk.progress()), []
    for _ in range(2):
        with pytest.raises(LinkError, match="full"):
            asyncio.run(move.leg(desk.queue))
        arrived += numbers_in(rig, DUE)
    assert desk.finish(move).progress.processed == 20
    assert sorted(arrived + numbers_in(rig, DUE)) == [*range(20)]
    assert empty(rig, "orders.dlq") == []
