"""Records that only Kafka has, on their way to the app, the dead-letter topic and back."""

from random import Random

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from poisonpolicy.brokers.kafka.letters import Letter
from tests.support.dead_records import produce_with_unreadable_header
from tests.support.rig import numbered
from tests.support.waiting import eventually

HEADERS = [("twice", b"1"), ("null", None), ("twice", b"\xff"), ("empty", b"")]


def limit_dead_letters(rig, size):
    entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", rig.names().dead_letter_topic, incremental_configs=[entry])
    rig.admin.incremental_alter_configs([topic])[topic].result()
    eventually(lambda: rig.admin.describe_configs([topic])[topic].result()[entry.name].value == str(size))


def test_a_tombstone_keeps_its_key_headers_origin_and_id_through_a_dead_letter_and_a_replay(rig):
    rig.policy(topic={"partitions": 2})
    names = rig.names()
    rig.produce([b""], partition=1)
    (sent,) = rig.produce([None], key=b"k \xfe", headers=HEADERS, partition=1)
    replica = rig.replica()
    replica.mode("reject")
    replica.start()

    letters = [Letter(it, ours=True) for it in rig.take(names.dead_letter_topic, 2)]
    empty, dead = sorted(letters, key=lambda letter: letter.origin)
    assert (empty.key, empty.value) == (None, b"")
    assert (dead.key, dead.value, dead.headers) == (b"k \xfe", None, HEADERS)
    assert dead.origin == (names.topic, 1, 1, sent.timestamp()[1])

    replica.mode("")
    copy = next(dead.replay_copies())
    rig.produce([copy.value], names.replay_topic, copy.key, headers=copy.headers)
    eventually(replica.handled)
    first, replayed = (it["headers"] for it in replica.calls() if "x-kafka-tombstone" in it["headers"])
    assert (first["ce-subject"], first["ce-id"]) == ("k%20%FE", dead.id.decode())
    assert replayed == first | {"x-poison-replays": "1"}
    assert rig.finish() == {}


def test_a_header_name_that_is_not_utf8_is_dead_lettered_and_stops_nothing(rig, kafka):
    rig.policy(ordering="Strict")
    # Enough for Python to have specialised the code that reads headers.
    rig.send(before := numbered("ok", 200), headers={"a": "b"})
    produce_with_unreadable_header(kafka.bootstrap, rig.names().topic, "ok odd")
    rig.send(["ok last"])
    replica = rig.replica().start()

    (dead,) = rig.dead_letters(1)
    rig.wait_handled(["ok last"])
    assert (dead.body, dead.headers["x-poison-offset"]) == (b"ok odd", "200")
    assert "not UTF-8" in dead.headers["x-poison-error"]
    assert (replica.sidecar.starts, replica.handled()) == (1, [*before, "ok last"])


def test_a_record_that_fitted_its_topic_only_compressed_fits_the_dead_letter_topic(rig):
    rig.policy()
    body, producer = b"reject " + b"x" * 5_000_000, rig.producer(**{"compression.type": "gzip"})
    rig.send(["ok 1"])
    producer.produce(rig.names().topic, body)
    assert producer.flush(120) == 0
    rig.replica().start()
    assert [it.body == body for it in rig.dead_letters(1)] == [True]


def test_a_dead_letter_near_the_limit_loses_our_marks_and_one_past_it_waits_for_room(rig):
    rig.policy(ordering="Strict")
    limit_dead_letters(rig, 100_000)
    near, past = (b"reject " + Random(1).randbytes(size) for size in (99_830, 101_000))
    rig.send([near, past, "ok 1"], headers={"own": "kept"})
    replica = rig.replica().start()

    (dead,) = rig.dead_letters(1)
    assert (dead.body == near, dead.headers) == (True, {"own": "kept", "x-poison-reason": "rejected"})
    replica.wait_paused("CopyRefused")
    assert (rig.checkpoints()[0].offset, replica.handled()) == (1, [])

    limit_dead_letters(rig, 200_000)
    assert [it.body == past for it in rig.dead_letters(1)] == [True]
    rig.wait_handled(["ok 1"])


def test_poison_whose_dead_letter_was_never_written_is_not_taken_for_an_outage_by_the_next_owner(rig):
    rig.policy(ordering="Strict", maxRetries=0)
    limit_dead_letters(rig, 1)
    rig.send(["fail 0", "ok 1"])
    replica = rig.replica().start()
    eventually(lambda: rig.checkpoints() and rig.checkpoints()[0].pause == "CopyRefused")

    replica.kill()
    limit_dead_letters(rig, 100_000)
    replica.start()

    rig.wait_handled(["ok 1"], timeout=60)
    assert [it.body for it in rig.dead_letters(1)] == [b"fail 0"]


def test_a_backlog_behind_a_failing_record_stays_on_the_broker_and_then_arrives_whole(rig):
    rig.policy(ordering="Strict", maxRetries=1000, topic={"partitions": 2})
    bodies = numbered("ok", 600)
    rig.produce([body.ljust(250_000) for body in bodies], partition=0)
    replica = rig.replica()
    replica.mode("fail")
    replica.start()
    eventually(lambda: len(replica.calls()) >= 10, timeout=120)
    replica.mode("")

    eventually(lambda: len(replica.handled()) >= len(bodies), timeout=120)
    assert [body.strip() for body in replica.handled()] == bodies
    assert replica.peak_memory_mib() < 120, "the backlog alone is 143 MiB"
