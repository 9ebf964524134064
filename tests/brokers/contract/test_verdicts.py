from itertools import pairwise

from tests.brokers.contract.conftest import on_classic_queues_too
from tests.support.rig import numbered
from tests.support.waiting import eventually


def test_done_messages_are_delivered_once_and_leave_nothing_behind(rig):
    rig.policy(concurrency=8, path="/hook?kind=order")
    bodies = numbered("ok", 500)
    rig.send(bodies)
    replica = rig.replica(work_seconds=0.002).start()

    rig.wait_handled(bodies)

    assert rig.finish() == {}
    assert sorted(replica.handled()) == sorted(bodies)
    assert {call["path"] for call in replica.calls()} == {"/hook?kind=order"}
    assert 1 < max(call["running"] for call in replica.calls()) <= 8


@on_classic_queues_too
def test_a_lone_failing_message_gets_its_attempts_on_schedule_and_is_dead_lettered(rig):
    rig.policy(maxRetries=3, backoff=["300ms", "1s"])
    replica = rig.replica().start()
    rig.send(["fail secret-payload"])

    (dead,) = rig.dead_letters(1)

    calls = replica.calls()
    assert [call["headers"]["x-poison-attempt"] for call in calls] == ["1", "2", "3", "4"]
    assert len({call["headers"]["ce-id"] for call in calls}) == 1
    gaps = [later["at"] - earlier["at"] for earlier, later in pairwise(calls)]
    assert all(gap >= delay for gap, delay in zip(gaps, [0.3, 1, 1], strict=True))
    assert dead.body == b"fail secret-payload"
    assert dead.headers.items() >= {
        "x-poison-id": calls[0]["headers"]["ce-id"],
        "x-poison-attempts": "4",
        "x-poison-crashes": "0",
        "x-poison-reason": "retries-exhausted",
        "x-poison-error": "HTTP 500: cannot handle fail secret-payload",
    }.items()  # fmt: skip
    (line,) = eventually(lambda: replica.events("dead-letter"))
    assert (line["reason"], line["attempts"], line["error"]) == ("retries-exhausted", 4, "HTTP 500")
    assert "secret-payload" not in replica.sidecar.log.read_text()
    assert replica.metric("dead_letters_total", reason="retries-exhausted") == 1
    assert rig.finish() == {}


def test_a_retry_does_not_wait_behind_the_backlog(rig):
    rig.policy(concurrency=1)
    backlog = numbered("slow=0.05", 2000)
    rig.send(["flaky=1 0", *backlog])
    replica = rig.replica().start()

    rig.wait_handled(["flaky=1 0"])

    assert replica.handled().index("flaky=1 0") < len(backlog) / 2


def test_statuses_have_their_default_meanings_unless_the_policy_overrides_them(rig):
    rig.policy(maxRetries=1, statuses={"done": [409], "reject": [404], "retry": [413, 202]})
    done, rejected, retried = [200, 201, 409], [400, 415, 422, 404], [302, 401, 500, 413, 202]
    replica = rig.replica().start()

    rig.send([f"status={status} 0" for status in done + rejected + retried])

    dead = {int(it.body[7:10]): it.headers for it in rig.dead_letters(len(rejected + retried))}
    assert {status: (it["x-poison-reason"], it["x-poison-attempts"]) for status, it in dead.items()} == (
        dict.fromkeys(rejected, ("rejected", "1")) | dict.fromkeys(retried, ("retries-exhausted", "2"))
    )
    assert rig.finish() == {}
    assert len(replica.calls()) == len(done + rejected) + 2 * len(retried)


def test_nothing_is_charged_while_the_app_is_not_up(rig):
    rig.policy(maxRetries=0)
    bodies = numbered("ok", 60)
    rig.send(bodies[:30])
    replica = rig.replica()
    replica.sidecar.start()
    eventually(lambda: replica.events("paused"))
    assert replica.metric("paused", cause="AppNotUp") == 1
    replica.app.start()
    rig.wait_handled(bodies[:30])

    replica.app.stop()
    rig.send(bodies[30:])
    eventually(rig.has_let_go)
    replica.app.start()

    rig.wait_handled(bodies)
    assert rig.finish() == {}
    assert {call["headers"]["x-poison-attempt"] for call in replica.calls()} == {"1"}


def test_our_headers_count_for_nothing_when_a_publisher_sets_them(rig):
    rig.policy(maxRetries=2)
    replica = rig.replica().start()
    forged = {"x-poison-id": "forged", "x-poison-attempts": 99, "x-poison-packed": 3, "x-delivery-count": 7}

    rig.send(["fail 1"], headers=forged)

    (dead,) = rig.dead_letters(1)
    assert [call["headers"]["x-poison-attempt"] for call in replica.calls()] == ["1", "2", "3"]
    assert dead.headers["x-poison-id"] != "forged"
    assert dead.body == b"fail 1"
