"""The plugin and the operator together, on Kafka."""

import re
from datetime import UTC, datetime

import pytest

from poisonpolicy.triage.record import format_time, milliseconds
from tests.support.dead_records import fill_topic, mixed_records, numbers_on
from tests.support.kafka_team import KafkaTeam
from tests.support.waiting import eventually

NOON = datetime(2026, 5, 4, 12, tzinfo=UTC)


@pytest.fixture
def team(sandbox, kubectl, kafka_rig):
    team = KafkaTeam(sandbox, kubectl, kafka_rig)
    team.connect(kafka_rig.endpoint)
    return team


def mount(team, policy="orders"):
    """Bring the policy's Secret to its replicas, as the kubelet does in its own time."""
    team.rig.secrets[policy] = {key: it.encode() for key, it in team.secret(policy).items()}
    for replica in team.rig.replicas:
        if (replica.folder / policy).exists():
            replica.mount(policy, team.rig.secrets[policy])


def start(team, policy, replicas=1, **spec):
    team.apply(policy, **spec)
    team.rig.secrets.clear()
    mount(team, policy)
    return [team.rig.replica().start() for _ in range(replicas)]


def test_why_peek_and_a_replay_that_reaches_only_its_own_group(team, poison):
    (audit,) = start(team, "audit")
    audit.mode("ok")
    (orders,) = start(team, "orders", maxRetries=1)
    team.rig.produce(["fail 1"], key=b"acct-7", headers=[("hop", b"a"), ("hop", b"b")])
    # A success in between, or the second failure would look like an outage.
    team.rig.produce(["ok 2", "fail 3"], key=b"acct-8")
    status = team.wait("orders", deadLetters=2)["status"]
    eventually(lambda: len(audit.calls()) == 3)

    picture = poison("status", "orders").stdout
    for expected in (status["group"], "each partition in order", f"{status['deadLetterQueue']} +2 dead"):
        assert re.search(expected, picture), picture
    assert "2  100%  retries-exhausted" in poison("why", "orders").stdout
    shown = poison("peek", "orders", "--routing-key=acct-7").stdout
    for expected in ("partition 0, offset 0, key acct-7", "after 2 attempts", "hop=a", "hop=b", "1 of 2"):
        assert expected in shown, shown

    orders.mode("ok")
    assert poison("replay", "orders", "--routing-key=acct-7", stdin="y\n").stdout.startswith(
        "Replayed 1 of 2"
    )
    assert poison("drop", "orders", "--all", stdin="y\n").stdout.startswith("Dropped 1 of 1")
    eventually(lambda: "fail 1" in orders.handled(), timeout=90)
    first, _, replayed = (it["headers"] for it in orders.calls("fail 1"))
    assert replayed == first | {"x-poison-replays": "1"}
    team.wait("orders", deadLetters=0, backlog=0)
    assert len(audit.calls()) == 3 and len(team.rig.read(status["queue"])) == 3


def test_a_replay_survives_a_kill_with_no_duplicate_and_a_deleted_one_stops(team, actions, operator):
    status, rig = team.apply("orders")["status"], team.rig
    dead_letters, replays = status["deadLetterQueue"], status["replayTopic"]
    fill_topic(rig, dead_letters, mixed_records(range(1500)))
    actions.apply("fix", filter={"reasons": ["rejected"]}, limit=400, ratePerSecond=100)
    eventually(lambda: rig.depth(replays), timeout=90)
    operator.kill()
    fill_topic(rig, dead_letters, mixed_records([3000]))
    operator.start()
    assert actions.wait("fix")["processed"] == 400
    assert numbers_on(rig, replays) == [*range(0, 1200, 3)]
    left = numbers_on(rig, dead_letters)
    assert [it for it in left if it != 3000] == [it for it in range(1500) if it % 3 or it >= 1200]
    team.wait("orders", deadLetters=1101)

    actions.apply("slow", ratePerSecond=2)
    eventually(lambda: rig.depth(replays) > 400, timeout=90)
    team.kubectl("delete", "dla", "slow")
    (stopped,) = eventually(lambda: team.events("Stopped"), timeout=90)
    more = numbers_on(rig, replays)[400:]
    assert f"Replayed {len(more)} of 1,101" in stopped and more + numbers_on(rig, dead_letters) == left


def test_a_rewind_is_applied_once_by_a_running_group_and_for_a_stopped_one(team, poison, actions, operator):
    rig, topic = team.rig, {"partitions": 2, "config": {"retention.ms": -1}}
    (audit,) = start(team, "audit", topic=topic)
    replicas = start(team, "orders", 2, topic=topic)
    eventually(
        lambda: [len(it.assignment.topic_partitions) > 0 for it in rig.members()] == [True] * 2, timeout=120
    )
    for number in range(8):
        moment = milliseconds(NOON) + 1000 * (number - 4)
        rig.produce([f"ok {number}"], partition=number % 2, timestamp=moment)
    eventually(lambda: rig.lag() == 0 and len(audit.handled()) == 8, timeout=120)

    def times_handled():
        handled = [body for replica in replicas for body in replica.handled()]
        return [handled.count(f"ok {number}") for number in range(8)]

    rewind = "rewind", "orders", "--to", format_time(NOON)
    assert poison(*rewind, "--dry-run").stdout.startswith("Would process 4 records again")
    assert "Process 4 records again" in poison(*rewind, stdin="n\n", code=1).stderr
    assert "Nothing to rewind" in poison("rewind", "orders", "--to=2099-01-01T00:00Z").stdout
    assert actions.names() == []
    poison(*rewind, "--yes", "--no-wait")
    (name,) = actions.names()
    actions.wait(name, "Running", saying="2 of 2 partitions have yet to go back")
    operator.kill()
    operator.start()
    eventually(lambda: '"serial"' in team.secret("orders")["settings.json"], timeout=90)
    mount(team)
    assert actions.wait(name)["processed"] == 4
    eventually(lambda: times_handled() == [1] * 4 + [2] * 4 and rig.lag() == 0, timeout=120)
    eventually(lambda: '"serial"' not in team.secret("orders")["settings.json"], timeout=90)

    for replica in replicas:
        replica.sidecar.stop(grace=60)
    assert "2 records" in poison("rewind", "orders", "--to=2026-05-04T12:00:02Z", "--yes").stdout
    # Its Secret still has the first request, which must not be obeyed again.
    replicas[0].sidecar.start()
    eventually(lambda: rig.lag() == 0, timeout=120)
    assert times_handled() == [1, 1, 1, 1, 2, 2, 3, 3] and len(audit.handled()) == 8
