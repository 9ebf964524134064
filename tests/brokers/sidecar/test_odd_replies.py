import pika
import pytest

from tests.support.rig import decoded
from tests.support.waiting import eventually


def reply(status, body=b"", length=None):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, length or len(body), body)


DONE = None
REPLIES = {
    "closed-unannounced": (reply(200), DONE),
    "ends-with-the-connection": (b"HTTP/1.0 200 OK\r\n\r\nfine", DONE),
    "continue-first.open": (b"HTTP/1.1 100 Continue\r\n\r\n" + reply(200), DONE),
    "huge.open": (reply(200, b"x" * 50_000_000), DONE),
    "twice.open": (reply(200) + reply(500), DONE),
    "204-with-a-body.open": (reply(204, b"stray"), DONE),
    "failure-then-success.open": (reply(500) + reply(200), "HTTP 500"),
    "huge-failure.open": (reply(500, b"x" * 50_000_000), "HTTP 500: " + "x" * 512),
    "failure-broken-off": (reply(500, b"half", length=99), "HTTP 500: half"),
    "control-characters.open": (reply(500, b"a\x1b[2J\r\n\0b\xff\xe2\x80\xae"), "HTTP 500: a [2J b\ufffd"),
    "success-broken-off": (
        reply(200, b"half", length=99),
        "the app closed the connection before it had answered",
    ),
    "not-http.open": (b"SSH-2.0\r\n", "the app's reply is not valid HTTP"),
    "upgrade.open": (
        b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
        "the app's reply is not valid HTTP",
    ),
    "endless-headers.open": (
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * 5_000_000,
        "the app's reply is not valid HTTP",
    ),
}
DAPR_REPLIES = {
    "empty": (reply(200), DONE),
    "success": (reply(200, b'{"status": "SUCCESS"}'), DONE),
    "ends-with-the-connection": (
        b'HTTP/1.0 200 OK\r\n\r\n{"a": {"status": "PAID"}, "status": "SUCCESS"}',
        DONE,
    ),
    "no-status": (reply(201, b'{"ok": true}'), DONE),
    "not-json": (reply(200, b"RETRY"), DONE),
    "retry": (reply(200, b'{"Status": "RETRY"}\n'), "retries-exhausted"),
    "huge-retry": (reply(200, b'{"status": "RETRY", "log": "%b"}' % (b"x" * 500_000)), "retries-exhausted"),
    "unknown": (reply(200, b'{"status": "ok"}'), "retries-exhausted"),
    "drop": (reply(200, b'{"status": "DROP"}'), "rejected"),
    "not-found": (reply(404), "rejected"),
    "bad-request": (reply(400), "retries-exhausted"),
}


def write_replies(replica, replies):
    for name, (content, _) in replies.items():
        (replica.folder / name).write_bytes(content)


def publish_as(rig, name, body):
    rig.publish([body], b"".join(pika.BasicProperties(message_id=name).encode()))


def wait_settled(replica, count):
    eventually(lambda: replica.events("connected"))
    eventually(lambda: replica.metric("handled_total") + replica.metric("dead_letters_total") == count, 90)


def assert_dead_letters(rig, replies, header):
    dead = {decoded(it).message_id: decoded(it).headers[header] for it in rig.take("orders.dlq", 1)}
    assert dead == {name: expected for name, (_, expected) in replies.items() if expected is not DONE}


@pytest.mark.parametrize("concurrency", [1, 8])
def test_each_odd_reply_gets_its_own_verdict_in_bounded_memory(rig, concurrency):
    rig.policy(maxRetries=0, maxCrashes=1, concurrency=concurrency, breaker={"failures": 0})
    replica = rig.replica()
    write_replies(replica, REPLIES)
    replica.start()

    for name in REPLIES:
        publish_as(rig, name, f"raw={name} ")

    wait_settled(replica, len(REPLIES))
    assert_dead_letters(rig, REPLIES, "x-poison-error")
    assert replica.peak_memory_mib() < 50


def test_a_dapr_subscribers_replies_mean_what_they_mean_to_dapr(rig):
    rig.policy(protocol="Dapr", maxRetries=0, breaker={"failures": 0})
    replica = rig.replica()
    write_replies(replica, DAPR_REPLIES)
    replica.start()

    for count, name in enumerate(DAPR_REPLIES, 1):
        replica.mode(f"raw={name}")
        publish_as(rig, name, "{}")
        wait_settled(replica, count)

    assert_dead_letters(rig, DAPR_REPLIES, "x-poison-reason")
