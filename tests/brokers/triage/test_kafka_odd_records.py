"""Whatever a dead-letter topic holds can be peeked, and is not lost by being kept or replayed."""

import asyncio
import os
from base64 import b64decode
from datetime import UTC, datetime

from poisonpolicy.brokers.kafka.letters import Copy, Letter
from poisonpolicy.triage.findings import Count
from tests.support.dead_records import dead_record, produce_with_unreadable_header
from tests.support.waiting import eventually

LAST = {"ids": ["order-0"]}
LIMIT = 100_000
HEADERS = [("tenant", b"a"), ("empty", b""), ("null", None), ("tenant", b"\xff"), ("", b"unnamed")]
FOREIGN = [
    Copy(None, None, []),
    Copy(b"", b"", []),
    Copy(b"\xff\0", b"foreign", HEADERS),
    Copy(None, b"damaged", [("x-poison-id", None), ("x-poison-dead-at", b"soon"), ("x-poison-offset", b"-")]),
]


def contents(records):
    return [(it.key, it.value, it.headers) for it in (Letter(record, ours=True) for record in records)]


def test_odd_and_foreign_records_are_the_same_after_a_rotation_and_in_a_replay(topic_shelf):
    shelf, began = topic_shelf, datetime.now(UTC).replace(microsecond=0)
    shelf.fill([dead_record(1, key=b"\xff\0", value=None, headers=HEADERS), *FOREIGN, dead_record(0)])
    sent = contents(shelf.rig.read(shelf.dead_letters))[:-1]
    before = shelf.peek()[:-1]
    assert [it["tombstone"] for it in before] == [True, True, False, False, False]
    assert [it["rawKey"] and b64decode(it["rawKey"]) for it in before] == [
        b"\xff\0",
        None,
        "",
        b"\xff\0",
        None,
    ]
    assert [(it["name"], it["value"] and b64decode(it["value"])) for it in before[0]["rawHeaders"]] == [
        (name, "" if value == b"" else value) for name, value in HEADERS
    ]
    assert all(
        it["reason"] == "unknown" and datetime.fromisoformat(it["deadAt"]) >= began for it in before[1:]
    )
    assert len(shelf.peek(headers=[{"name": "tenant", "value": "a"}, {"name": "null"}])) == 2

    assert shelf.move(action="Drop", filter=LAST)[0].cursor.rotated == 5
    assert shelf.peek() == before
    shelf.move()
    replays = [Letter(it, ours=True) for it in shelf.rig.read(shelf.replay)]
    assert [(it.key, it.value, it.headers) for it in replays] == sent
    assert [(it.id.decode(), it.mark("x-poison-replays"), it.history.attempts) for it in replays] == [
        (it["id"], b"1", 0) for it in before
    ]


def test_records_at_the_size_limit_are_rotated_and_replayed_whole(topic_shelf):
    shelf = topic_shelf
    for topic in (shelf.dead_letters, shelf.replay):
        shelf.limit_size(topic, LIMIT)
    # The first has no room for any mark, and the second fits only compressed.
    values = [os.urandom(LIMIT - 80), b"x" * 50 * LIMIT, *(os.urandom(LIMIT // 3) for _ in range(9))]
    shelf.fill(
        [*(Copy(None, it, []) for it in values), dead_record(0)],
        **{"compression.type": "zstd", "batch.size": 1},
    )
    assert shelf.move(action="Drop", filter=LAST)[1] is None and shelf.move()[1] is None
    assert [it.value() for it in shelf.rig.read(shelf.replay)] == values and shelf.peek() == []


def test_a_record_too_large_for_the_replay_topic_stays_and_holds_up_no_other(topic_shelf):
    shelf = topic_shelf
    shelf.limit_size(shelf.replay, LIMIT)
    shelf.fill([dead_record(0), dead_record(1, key=os.urandom(2 * LIMIT)), dead_record(2)])
    progress, leftover = shelf.move()
    assert progress.processed == 2 and "1 more stay" in leftover and shelf.outcome() == ([0, 2], [1])


def test_a_record_whose_headers_cannot_be_read_is_never_copied_without_them_unasked(topic_shelf, kafka):
    shelf = topic_shelf
    shelf.mixed([0, 1])
    produce_with_unreadable_header(kafka.bootstrap, shelf.dead_letters, "ok 2")
    shelf.mixed([3])
    (odd,) = shelf.peek(error="not UTF-8")
    progress, leftover = shelf.move(filter={"reasons": ["rejected"]})
    assert progress.processed == 1 and "offset 2 of partition 0" in leftover
    assert shelf.outcome() == ([0], [2, 3, 1])
    assert shelf.move(filter={"ids": [odd["id"]]})[1] is None and shelf.outcome() == ([0, 2], [3, 1])


def test_markers_aborted_records_and_an_open_transaction_are_passed_or_left(topic_shelf):
    shelf = topic_shelf
    producer = shelf.rig.producer(**{"transactional.id": shelf.rig.prefix})
    producer.init_transactions(120)
    for number, end in enumerate((producer.commit_transaction, producer.abort_transaction, None)):
        producer.begin_transaction()
        producer.produce(shelf.dead_letters, b"ok %d" % number)
        producer.flush(120)
        if end:
            end(120)
    extent = asyncio.run(shelf.desk.browse(lambda _: True, Count(None)))
    assert (extent.total, extent.examined) == (1, 1)
    assert shelf.move(limit=5)[0].processed == 1
    assert shelf.rig.bounds(shelf.dead_letters)[0][0] == 4
    producer.commit_transaction(120)
    eventually(lambda: shelf.outcome() == ([0], [2]))
