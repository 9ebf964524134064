"""Every message that the broker accepts can be peeked, filtered, rotated and replayed."""

import os
from base64 import b64decode

from poisonpolicy.api.sealing import encoded
from poisonpolicy.brokers.rabbitmq.letters import Letter
from poisonpolicy.brokers.rabbitmq.properties import integer, join, split, string
from poisonpolicy.triage.findings import RESULT_BYTES
from tests.brokers.sidecar.test_fidelity import MIB, ODD, ROOM, nested
from tests.support.triage import PERSISTENT, dead, empty, fill
from tests.support.waiting import eventually

DUE = "orders.poison.due"
LAST = {"ids": ["order-0"]}


def crowded(spare):
    """Properties that leave only `spare` bytes of a frame."""
    return join(PERSISTENT, [(b"big", string(b"x" * (ROOM - spare - 16)))])


def test_odd_properties_survive_the_broker_s_dead_lettering_a_peek_a_rotation_and_a_replay(rig, desk):
    for name, (fields, headers) in ODD.items():
        rig.publish([name], join(PERSISTENT | fields, headers))

    async def reject_all(link):
        while delivery := await link.get("orders"):
            delivery.reject()

    rig.on_link(reject_all)
    eventually(lambda: rig.depth("orders.dlq") == len(ODD))
    fill(rig, [dead(0)])
    assert desk.move(4, action="Drop", filter=LAST).progress.cursor.rotated == len(ODD)

    assert desk.peek(headers=[{"name": "deep"}, {"name": "x-death", "value": "?"}]) == []
    assert len(desk.peek(headers=[{"name": "deep"}])) == 2
    for shown in desk.peek(100):
        fields, headers = split(b64decode(shown["rawProperties"]))
        sent_fields, sent_headers = ODD[b64decode(shown["body"]).decode()]
        assert sent_fields.items() <= fields.items() and set(sent_headers) <= set(headers)
    desk.move()
    letters = {it.body.decode(): it for it in (Letter(each, ours=True) for each in empty(rig, DUE))}
    assert {name: (it.fields, sorted(it.headers)) for name, it in letters.items()} == {
        name: (PERSISTENT | fields, sorted(headers)) for name, (fields, headers) in ODD.items()
    }


def test_what_anyone_published_straight_to_the_queue_is_handled_and_goes_nowhere_else(rig, desk):
    rig.vhost.declare("bystander")
    strays = [
        join({}, []),
        join(PERSISTENT | {"expiration": b"600000", "user_id": b"admin"}, []),
        join(PERSISTENT, [(b"CC", b"A" + (14).to_bytes(4) + string(b"bystander"))]),
        join(PERSISTENT, [(b"x-poison-packed", integer(3))]),
        join(PERSISTENT, [(b"x-death", string(b"soon"))]),
        join(PERSISTENT, [(b"x-death", nested(b"A", 100))]),
        join(PERSISTENT, [(b"x-poison-id", b"V"), (b"x-poison-dead-at", string(b"0001-01-01T00:00+23:00"))]),
    ]
    fill(rig, [*((it, b"\xff\xff %d" % number) for number, it in enumerate(strays)), dead(0)])
    assert desk.move(2, action="Drop", filter=LAST).progress.cursor.rotated == len(strays)
    assert [it["reason"] for it in desk.peek()] == ["unknown"] * len(strays)
    desk.move()
    bodies = [Letter(it, ours=True).body for it in empty(rig, DUE)]
    assert bodies == [b"\xff\xff %d" % number for number in range(len(strays))]
    assert rig.depth("bystander") == 1


def test_the_largest_bodies_and_headers_are_cut_in_a_peek_and_replayed_whole(rig, desk):
    large = os.urandom(16 * MIB)
    inner = join(PERSISTENT, [*split(dead(3)[0])[1], (b"big", string(b"x" * ROOM))])
    packed = join(PERSISTENT, [(b"x-poison-packed", integer(len(inner)))]), inner + b"packed"
    fill(rig, [dead(1, body=large), dead(2), packed, (crowded(50), b"crowded"), (crowded(50), large)])

    assert [it["id"] for it in desk.peek(headers=[{"name": "big"}], error="no rate")] == ["order-3"]
    shown = desk.peek()
    assert [(it["size"], it["cut"]) for it in shown] == [
        *((16 * MIB, True), (4, False), (6, False), (7, False), (16 * MIB, True))
    ]
    assert large.startswith(b64decode(shown[0]["body"])) and len(encoded(shown)) <= RESULT_BYTES

    move = desk.move()
    assert (move.progress.processed, move.stuck, rig.depth("orders.dlq")) == (5, 0, 0)
    arrived = {(it.body, len(it.headers)) for it in (Letter(each, ours=True) for each in empty(rig, DUE))}
    assert arrived == {(large, 0), (b"ok 2", 0), (b"packed", 1), (b"crowded", 1), (large, 1)}


def test_a_message_that_no_client_could_be_sent_stays_and_holds_up_no_other(rig, client_desk):
    inner = join(PERSISTENT, [*split(dead(1)[0])[1], (b"big", string(b"x" * ROOM))])
    fill(rig, [dead(0), (join(PERSISTENT, [(b"x-poison-packed", integer(len(inner)))]), inner), dead(2)])
    move = client_desk.move()
    assert (move.progress.processed, move.stuck) == (2, 1)
    assert [it.body for it in empty(rig, "orders")] == [b"ok 0", b"ok 2"]
    assert [it["id"] for it in client_desk.peek()] == ["order-1"]
