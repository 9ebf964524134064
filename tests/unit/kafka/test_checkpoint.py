"""Commit metadata is a stored format with a limit on its size."""

import json
import zlib
from base64 import b64decode, b64encode
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.brokers.kafka.checkpoint import (
    MOST_CHARACTERS,
    Checkpoint,
    Mark,
    NewerCheckpointError,
    Standing,
    decode,
    encode,
)
from poisonpolicy.sidecar.kafka.window import MOST_MARKED, MOST_OPEN
from poisonpolicy.verdict.breaker import Memory
from poisonpolicy.verdict.events import History

NOW = 1_800_000_000_000
COUNTS, TIMES = st.integers(0, 2**62), st.none() | st.integers(1, 2**42)
MARKS = st.builds(
    Mark,
    st.sampled_from(Standing),
    st.builds(History, st.integers(0, 1000), st.integers(0, 9), TIMES, st.booleans()),
    TIMES,
    TIMES,
    st.booleans(),
)

SAMPLE = Checkpoint(
    offset=100,
    reach=110,
    unfinished=(100, 104, 109),
    marks={
        100: Mark(Standing.WAITING, History(2, 0, NOW - 9), NOW + 500, NOW - 70, True),
        109: Mark(Standing.ALONE, History(0, 1, None, True)),
    },
    lease_end=130,
    suspects=1,
    pause=PauseCause.APP_FAILING,
    rewind_serial=7,
    first_partitions=6,
    breaker=Memory(3, True, NOW - 5),
    pod=11,
    process=12,
    written_at=NOW,
)
GOLDEN = (
    "poisonpolicy/1:eJxFkMFuwjAMht/FZyM1ZV3X3nbhJSYOoXVGREmiOBGaJt4dO0MsJ/uz/f92fiE6x1RgNl2HYDX46P4fQia7n"
    "IUaiWtwPng+0wrzV4dvOBwRrjZfnmCSlIsNqw/fDfRH1Sx0TYUF9NgJWLIVCW4NRvI11lNpCs5uTFhyJcGnyj/CdhOGum3aV0nyQ"
    "ZZ6Amf91uZ244uxWP9BlcGmKHgjyzJt9nIFV0606EIGIdmqBfhM6SByurjefPNBNEat5+KLj0Ha3/U6+Y8LzHuEm82yX3OBmCioq"
    "Rmn1xtkOCpTlxwXYnXs7w8IF3KI"
)


@st.composite
def checkpoints(draw):
    offset = draw(COUNTS)
    unfinished = sorted(offset + it for it in draw(st.sets(st.integers(0, 10**9), max_size=20)))
    marks = {it: draw(MARKS) for it in unfinished if draw(st.booleans())}
    reach = max(unfinished, default=offset) + draw(st.integers(1, 9))
    return replace(SAMPLE, offset=offset, reach=reach, unfinished=tuple(unfinished), marks=marks)


def is_finished(checkpoint, offset):
    return offset < checkpoint.offset or (offset < checkpoint.reach and offset not in checkpoint.unfinished)


def envelope(stored):
    return "poisonpolicy/1:" + b64encode(zlib.compress(json.dumps(stored).encode())).decode()


def test_version_1_stays_readable_with_or_without_the_nul_that_the_client_appends():
    assert decode(100, GOLDEN) == decode(100, GOLDEN + "\0") == SAMPLE


def test_the_operator_gets_its_counts_and_a_pause_only_while_it_is_fresh():
    assert (SAMPLE.retrying, SAMPLE.suspects, SAMPLE.finished) == (1, 1, 7)
    assert SAMPLE.current_pause(NOW + 30_000) is PauseCause.APP_FAILING
    assert SAMPLE.current_pause(NOW + 60_000) is None


@given(checkpoints())
def test_a_checkpoint_reads_back_as_it_was(checkpoint):
    assert decode(checkpoint.offset, encode(checkpoint)) == checkpoint


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(0, 3000), st.sampled_from([512, MOST_CHARACTERS]))
def test_any_state_fits_and_forgets_no_unfinished_record_and_no_solo_run(seed, count, limit):
    random = Random(seed)
    unfinished = sorted(random.sample(range(100, 10**12), count + 1))
    marks = {it: Mark(not_before=random.getrandbits(42)) for it in unfinished[::2]}
    marks[unfinished[-1]] = Mark(Standing.ALONE)
    large = replace(SAMPLE, reach=unfinished[-1] + 1, unfinished=tuple(unfinished), marks=marks)

    text = encode(large, limit)

    read = decode(100, text)
    assert len(text) <= limit
    assert not any(is_finished(read, it) for it in unfinished)
    assert read.marks[unfinished[-1]].standing is Standing.ALONE
    assert read.lease_end == large.lease_end


def test_a_full_window_of_retries_fits_whole():
    random = Random(1)
    unfinished = sorted(random.sample(range(100, 100 + 4 * MOST_OPEN), MOST_OPEN))
    marks = {
        it: Mark(
            history=History(random.randint(1, 3)),
            not_before=NOW + random.randrange(60_000),
            first_failed_at=NOW - random.randrange(71_000),
        )
        for it in random.sample(unfinished, MOST_MARKED)
    }
    full = replace(SAMPLE, reach=unfinished[-1] + 1, unfinished=tuple(unfinished), marks=marks)
    assert decode(100, encode(full)) == full


@pytest.mark.parametrize(
    "metadata",
    [
        None,
        "",
        "host-1",
        "poisonpolicy/1:!",
        GOLDEN[:40],
        envelope([]),
        envelope({"offset": 100, "marked": [1]}),
        envelope({"offset": 100, "suspects": 10**400}),
        envelope({"offset": 100, "reach": 10**400}),
    ],
)
def test_foreign_or_damaged_metadata_says_nothing_but_the_offset(metadata):
    assert decode(100, metadata) == Checkpoint(100)


def test_metadata_that_a_reset_tool_carried_to_another_offset_is_not_believed():
    assert decode(40, GOLDEN) == Checkpoint(40)


def test_unknown_keys_and_causes_are_ignored_and_a_later_version_is_refused():
    stored = json.loads(zlib.decompress(b64decode(GOLDEN.partition(":")[2])))
    assert decode(100, envelope(stored | {"new": 1, "pause": "Novel"})) == replace(SAMPLE, pause=None)
    with pytest.raises(NewerCheckpointError, match="version 2"):
        decode(100, "poisonpolicy/2:anything")


@given(checkpoints(), st.integers(-(10**9), 2 * 10**9))
def test_a_rewind_repeats_all_from_its_offset_and_never_goes_forward(checkpoint, distance):
    target = checkpoint.offset + distance
    rewound = checkpoint.rewound(target, 8)
    assert (rewound.rewind_serial, rewound.offset) == (8, min(checkpoint.offset, target))
    assert not any(is_finished(rewound, it) for it in (target, target + 1, *checkpoint.unfinished))


@pytest.mark.parametrize(
    ("pod", "process", "standing"),
    [(11, 12, Standing.SUSPECT), (11, 13, Standing.DIED), (10, 13, Standing.BROKE_OFF)],
    ids=["the same process", "the same pod", "another pod"],
)
def test_a_solo_run_that_broke_off_is_a_sure_crash_only_for_the_pods_next_process(pod, process, standing):
    assert SAMPLE.taken_over(pod, process, NOW).marks[109].standing is standing


def test_a_retry_is_a_suspect_for_the_next_owner_only_if_it_can_have_started():
    assert SAMPLE.taken_over(1, 1, NOW).marks[100].standing is Standing.WAITING
    assert SAMPLE.taken_over(1, 1, NOW + 500).marks[100].standing is Standing.SUSPECT
    assert replace(SAMPLE, lease_end=0).taken_over(1, 1, NOW + 500).marks[100].standing is Standing.WAITING
