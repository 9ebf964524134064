import hashlib
import random


def test_any_body_reaches_the_app_and_the_dead_letters_byte_for_byte(rig):
    rig.policy(maxRetries=1, breaker={"failures": 0})
    bodies = [
        b"",
        b"\0",
        b"\r\n\r\n",
        bytes(range(256)),
        "größe".encode(),
        random.Random(1).randbytes(900_000),
    ]
    replica = rig.replica()
    replica.mode("fail")
    replica.start()

    rig.send(bodies)

    assert sorted(letter.body for letter in rig.dead_letters(len(bodies))) == sorted(bodies)
    assert sorted(call["sha1"] for call in replica.calls()) == sorted(
        hashlib.sha1(body).hexdigest() for body in bodies * 2
    )


def test_headers_stay_text_for_the_app_are_the_same_on_a_retry_and_are_kept_in_the_dead_letter(rig):
    rig.policy(maxRetries=1)
    headers = {"tenant": "acme", "empty": "", "note": "a\r\nX-Evil: 1", "b\r\nX-Evil": "2"}
    replica = rig.replica().start()

    rig.send(["fail 0"], headers=headers)

    (dead,) = rig.dead_letters(1)
    assert dead.headers.items() >= headers.items()
    first, retry = (call["headers"] | {"x-poison-attempt": ""} for call in replica.calls())
    assert first == retry
    assert first["x-message-tenant"] == "acme"
    assert "x-evil" not in first
