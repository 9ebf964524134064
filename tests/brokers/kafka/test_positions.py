"""Where a group starts, and what it does with offsets and metadata that it did not leave."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from poisonpolicy.api.settings import LATEST, Rewind
from poisonpolicy.sidecar.log import now_ms
from tests.brokers.kafka.editing import commit, edit_broker
from tests.support.rig import numbered
from tests.support.waiting import eventually

HOUR = 3_600_000


def produce_by_the_hour(rig):
    """Returns a time between the second record and the third."""
    now = now_ms()
    for number in range(4):
        rig.produce([f"ok {number}"], timestamp=now - (4 - number) * HOUR, partition=0)
    return now - 2 * HOUR - 1


def test_start_from_latest_holds_for_the_first_partitions_and_one_added_later_starts_at_its_beginning(rig):
    rig.policy()
    edit_broker(rig, start_from_ms=LATEST)
    rig.send(["ok old"])
    replica = rig.replica().start()
    eventually(lambda: rig.committed()[0].offset == 1, timeout=120)
    replica.sidecar.stop(grace=60)

    topic = rig.names().topic
    rig.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: len(rig.bounds(topic)) == 2)
    producer = rig.producer()
    for partition in (0, 1):
        producer.produce(topic, f"ok {partition}", partition=partition)
    assert producer.flush(120) == 0
    replica.sidecar.start()

    rig.wait_handled(["ok 0", "ok 1"])
    assert "ok old" not in replica.handled()


def test_start_from_a_time_skips_what_is_older_and_an_empty_partition_starts_at_its_end(rig):
    rig.policy(ordering="Strict", topic={"partitions": 2})
    edit_broker(rig, start_from_ms=produce_by_the_hour(rig))
    replica = rig.replica().start()
    rig.wait_handled(["ok 3"])
    assert rig.finish() == {}
    assert (replica.handled(), rig.committed()[1].offset) == (["ok 2", "ok 3"], 0)


def test_a_rewind_repeats_history_once(rig):
    rig.policy(ordering="Strict")
    middle = produce_by_the_hour(rig)
    replica = rig.replica().start()
    rig.wait_handled(["ok 3"])

    replica.mount("orders", edit_broker(rig, rewind=Rewind(5, middle)))
    eventually(lambda: len(replica.handled()) == 6, timeout=120)
    replica.sidecar.stop(grace=60)
    replica.sidecar.start()
    rig.send(["ok 4"])
    rig.wait_handled(["ok 4"])

    assert replica.handled() == [f"ok {number}" for number in (0, 1, 2, 3, 2, 3, 4)]
    assert rig.checkpoints()[0].rewind_serial == 5


@pytest.mark.parametrize(("offset", "event"), [(2, "records-expired"), (500, "partition-shrank")])
def test_a_commit_outside_the_partition_is_reported_and_all_that_is_there_is_delivered(rig, offset, event):
    first = 6
    rig.policy(ordering="Strict")
    rig.send(bodies := numbered("ok", 10))
    commit(rig, offset, "")
    for deleted in rig.admin.delete_records([TopicPartition(rig.names().topic, 0, first)]).values():
        deleted.result()
    replica = rig.replica().start()

    rig.wait_handled(bodies[first:])
    assert rig.finish() == {}
    assert (replica.handled(), len(replica.events(event))) == (bodies[first:], 1)


def test_a_group_of_another_program_goes_on_from_its_offset_and_a_later_releases_partition_is_left_alone(rig):
    rig.policy(ordering="Strict", topic={"partitions": 2})
    rig.produce(["ok done", "ok next"], partition=0)
    rig.produce(["ok later"], partition=1)
    commit(rig, 1, "some-host", partition=0)
    commit(rig, 0, "poisonpolicy/2:unknown", partition=1)
    replica = rig.replica().start()

    rig.wait_handled(["ok next"])
    replica.wait_paused("SidecarTooOld")
    rig.stop_sidecars()
    assert replica.handled() == ["ok next"]
    assert rig.committed()[1].metadata == "poisonpolicy/2:unknown"


def test_a_sidecar_whose_app_never_starts_takes_no_partition_and_still_shows_why(rig):
    rig.policy()
    rig.replica().sidecar.start()
    eventually(lambda: rig.checkpoints()[0].current_pause(now_ms()) == "AppNotUp", timeout=120, interval=0.2)
    assert not rig.members()
