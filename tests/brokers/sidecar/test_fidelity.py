"""No message that the broker accepts may be altered or lost by the sidecar, or kill, loop or wedge it."""

import os
import struct

import pytest

from poisonpolicy.brokers.rabbitmq.properties import integer, join, split, string
from poisonpolicy.sandbox.rabbitmq import RabbitMQ
from tests.support.rig import decoded, numbered, open_rig
from tests.support.waiting import eventually

MIB = 1024 * 1024
# The frame's own bytes and the content header's leave this much of the default frame_max.
ROOM = 131072 - 20
PERSISTENT = {"delivery_mode": b"\2"}


def sized(kind, content):
    return kind + struct.pack(">I", len(content)) + content


def nested(kind, depth):
    value = b"V"
    for _ in range(depth):
        value = sized(kind, value if kind == b"A" else b"\1k" + value)
    return value


EVERY_FIELD = {
    "content_type": b"application/json; charset=utf-8",
    "content_encoding": b"utf-8",
    "priority": b"\3",
    "correlation_id": b"c-1",
    "reply_to": b"replies",
    "message_id": b"m-1",
    "timestamp": (1_700_000_000).to_bytes(8),
    "type": b"order.created",
    "app_id": b"shop",
    "cluster_id": b"eu",
}
EVERY_TYPE = [
    (b"double", b"d" + struct.pack(">d", 1700000000.123)),
    (b"huge", b"d" + struct.pack(">d", 1e300)),
    (b"float", b"f" + struct.pack(">f", 1.5)),
    (b"int8", b"b\5"),
    (b"uint8", b"B\xff"),
    (b"int16", b"s\0\5"),
    (b"uint16", b"u\xff\xff"),
    (b"int32", b"I\0\0\0\5"),
    (b"uint32", b"i\xff\xff\xff\xff"),
    (b"int64", integer(5)),
    (b"max", integer(2**63 - 1)),
    (b"decimal", b"D\2\0\0\1\0"),
    (b"bytes", sized(b"x", b"\0\xff")),
    (b"bool", b"t\1"),
    (b"void", b"V"),
    (b"table", nested(b"F", 2)),
    (b"k" * 200, string(b"long key")),
]
ODD = {
    "every field and type": (EVERY_FIELD, EVERY_TYPE),
    "no properties": ({}, []),
    "timestamp in ms": ({"timestamp": (1_700_000_000_000).to_bytes(8)}, []),
    "timestamp in ns": ({"timestamp": (1_700_000_000 * 10**9).to_bytes(8)}, []),
    "timestamp header in us": ({}, [(b"at", b"T" + (1_700_000_000 * 10**6).to_bytes(8))]),
    "ids that are not UTF-8": ({"message_id": b"\xff\xfe", "correlation_id": b"\xc3\x28"}, []),
    "header that is not UTF-8": ({}, [(b"\xff\xfe", string(b"\xc3\x28")), (b"in", sized(b"F", b"\1\xffV"))]),
    "arrays 600 deep": ({}, [(b"deep", nested(b"A", 600))]),
    "tables 40 deep": ({}, [(b"deep", nested(b"F", 40))]),
    "line breaks": (
        {"content_type": b"a/b\r\nX-Evil: 1", "type": b"\r\n"},
        [(b"a\r\nb: c", string(b"\r\n\r\n"))],
    ),
    "500 headers": ({}, [(b"h%03d" % number, string(b"x" * 100)) for number in range(500)]),
}


def users_part(delivery):
    fields, headers = split(delivery.properties)
    ours = (b"x-poison-", b"x-delivery-count", b"x-acquired-count")
    return fields, sorted(header for header in headers if not header[0].startswith(ours))


def test_odd_messages_are_handled_and_their_copies_are_the_same_byte_for_byte(rig):
    rig.policy(maxRetries=1, breaker={"failures": 0})
    replica = rig.replica().start()

    for name, (fields, headers) in ODD.items():
        rig.publish([f"ok {name}", f"fail {name}"], join(fields | PERSISTENT, headers))

    dead = {letter.body.decode()[5:]: users_part(letter) for letter in rig.take("orders.dlq", len(ODD))}
    assert dead == {name: (fields | PERSISTENT, sorted(headers)) for name, (fields, headers) in ODD.items()}
    assert rig.finish() == {}
    assert sorted(replica.handled()) == sorted(f"ok {name}" for name in ODD)
    assert replica.sidecar.starts == len(replica.events("connected")) == 1
    assert not any("x-evil" in call["headers"] or "b" in call["headers"] for call in replica.calls())
    for name in ODD:
        first, retry = (call["headers"] | {"x-poison-attempt": ""} for call in replica.calls(f"fail {name}"))
        assert first == retry


def test_a_deeply_nested_message_can_be_a_suspect_too(rig):
    rig.policy(maxCrashes=1)
    rig.replica().start()

    rig.publish(["kill 0"], join(PERSISTENT, [(b"deep", nested(b"A", 600))]))

    (dead,) = rig.take("orders.dlq", 1)
    assert users_part(dead) == (PERSISTENT, [(b"deep", nested(b"A", 600))])


@pytest.mark.parametrize("mode", [None, b"\1", b"\3"])
def test_a_copy_is_persistent_and_remembers_that_its_original_was_not(rig, mode):
    rig.policy(maxRetries=1)
    rig.replica().start()

    rig.publish(["fail 0"], join({"delivery_mode": mode} if mode else {}, []))

    (dead,) = rig.take("orders.dlq", 1)
    assert decoded(dead).delivery_mode == 2
    assert decoded(dead).headers["x-poison-original-delivery-mode"] == (mode[0] if mode else 0)


def test_what_would_harm_a_copy_moves_to_our_headers(rig):
    rig.policy(maxRetries=2, backoff=["1500ms"])
    # The original expires there, and is then counted here.
    rig.vhost.declare("expired")
    rig.vhost.declare("cc", dead_letter_exchange="", dead_letter_routing_key="expired")
    rig.vhost.bind("shop", "elsewhere", "cc")
    replica = rig.replica().start()
    eventually(lambda: replica.events("connected"))
    # CC names one of our own keys too, and the death record would look like a cycle to RabbitMQ 3.13.
    cc = sized(b"A", string(b"elsewhere") + string(b"orders.poison.dead"))
    record = {b"queue": string(b"orders.poison.due"), b"reason": string(b"expired"), b"count": integer(1)}
    record |= {
        b"exchange": string(b"shop"),
        b"time": b"T" + (1).to_bytes(8),
        b"routing-keys": sized(b"A", string(b"k")),
    }
    death = sized(b"A", sized(b"F", b"".join(b"%c%b%b" % (len(k), k, v) for k, v in record.items())))
    fields = PERSISTENT | {"expiration": b"1001", "user_id": b"admin"}

    rig.publish(["fail 0"], join(fields, [(b"CC", cc), (b"x-death", death)]))

    (dead,) = rig.take("orders.dlq", 1)
    calls = replica.calls()
    assert len(calls) == 3 and calls[-1]["at"] - calls[0]["at"] >= 3
    assert {call["headers"]["x-amqp-user-id"] for call in calls} == {"admin"}
    assert users_part(dead) == (PERSISTENT, [])
    marks = dict(split(dead.properties)[1])
    assert marks[b"x-poison-original-CC"] == cc
    assert b"orders.poison.due" in marks[b"x-poison-original-x-death"]
    assert marks[b"x-poison-original-expiration"] == string(b"1001")
    assert marks[b"x-poison-original-user-id"] == string(b"admin")
    assert rig.depth("cc") + rig.depth("expired") == 1
    assert rig.finish() == {}


@pytest.mark.parametrize("spare", [0, 100])
def test_headers_that_fill_the_frame_are_retried_and_dead_lettered_whole(rig, spare):
    rig.policy(maxRetries=2)
    replica = rig.replica().start()
    filler = ROOM - spare - len(join(PERSISTENT, [(b"big", string(b""))]))
    headers = [(b"big", string(b"x" * filler))]

    rig.publish(["flaky=2 0", "fail 0"], join(PERSISTENT, headers))

    (dead,) = rig.take("orders.dlq", 1)
    assert (dead.body, users_part(dead)) == (b"fail 0", (PERSISTENT, headers))
    rig.wait_handled(["flaky=2 0"])
    assert len(replica.calls("fail")) == 3
    assert {call["headers"]["x-poison-omitted-headers"] for call in replica.calls()} == {"1"}


def test_an_empty_body_and_an_odd_routing_key_survive(rig):
    rig.policy(maxRetries=1)
    replica = rig.replica()
    replica.mode("fail")
    replica.start()

    rig.publish([b""], key="orders.é \r\n%".encode())

    (dead,) = rig.take("orders.dlq", 1)
    assert (dead.body, decoded(dead).headers["x-poison-routing-key"]) == (b"", "orders.é \r\n%")
    assert [(call["size"], call["headers"]["ce-subject"]) for call in replica.calls()] == [
        (0, "orders.%C3%A9%20%0D%0A%25")
    ] * 2


def test_16_mib_bodies_survive_and_memory_is_bounded_by_bytes(rig):
    rig.policy(maxRetries=1, concurrency=32)
    poison = b"fail ".ljust(16 * MIB - 1024, b"x") + os.urandom(1024)
    rig.publish([poison])
    for body in numbered("slow=0.3", 20):
        rig.publish([body.encode().ljust(16 * MIB)])
    replica = rig.replica().start()

    eventually(lambda: len(replica.handled()) == 20, timeout=120)

    (dead,) = rig.take("orders.dlq", 1)
    assert dead.body == poison
    # All 21 at once would be 336 MiB.
    assert replica.peak_memory_mib() < 160
    assert rig.finish() == {}


def test_large_messages_and_a_slow_app_do_not_cost_the_connection_or_block_a_drain(rig):
    # The broker gives up on a connection that it cannot write to for 30 seconds.
    rig.policy(timeout="2m")
    for body in [*numbered("slow=36", 2), *numbered("slow=3", 10)]:
        rig.publish([body.encode().ljust(16 * MIB)])
    replica = rig.replica().start()

    eventually(lambda: len(replica.handled()) >= 4, timeout=120)
    assert replica.peak_memory_mib() < 160
    left = rig.finish()

    assert replica.events("broker-unavailable") == []
    assert len(replica.calls()) == len(replica.handled()) == 12 - sum(left.values())
    assert left.keys() <= {"orders", "orders.poison.due"}


def test_a_message_too_large_to_copy_is_left_to_the_broker_to_dead_letter(tmp_path, rabbitmq_version):
    with (
        RabbitMQ(tmp_path / "rabbitmq", version=rabbitmq_version) as rabbitmq,
        open_rig(rabbitmq, tmp_path, "limits") as rig,
    ):
        rig.policy(maxRetries=1)
        large = b"fail ".ljust(2 * MIB)
        rig.publish([large, "fail small", "flaky=1 0"])
        rabbitmq.config.append(f"max_message_size = {MIB}")
        rabbitmq.stop()
        rabbitmq.start()
        rig.replica().start()

        rig.wait_handled(["flaky=1 0"])
        assert {letter.body for letter in rig.take("orders.dlq", 2)} == {large, b"fail small"}
