"""Which records keep their order, and what an outage costs when there are several heads."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from poisonpolicy.api.settings import Kafka, Ordering, Rules
from poisonpolicy.sidecar.kafka.lanes import lane_finder
from poisonpolicy.verdict.breaker import LanesBreaker
from poisonpolicy.verdict.events import DeadLetter, Event, History, Report
from poisonpolicy.verdict.judge import Judge

RULES = Rules(max_retries=1, breaker_failures=10, breaker_grace_ms=600_000)


def lane(key, headers=(), **ordering_key):
    broker = Kafka((), "t", "g", "d", "r", ordering=Ordering.KEY, **ordering_key)
    return lane_finder(broker)(SimpleNamespace(key=key, headers=list(headers)))


def test_keys_that_agree_in_the_field_share_a_lane_however_they_are_written():
    same = [b'{"account": 7, "signature": "a"}', b'{"signature":"b","account":"7"}']
    assert len({lane(key, key_field="account") for key in same}) == 1
    assert lane(b'{"account": 8}', key_field="account") != lane(same[0], key_field="account")


@pytest.mark.parametrize("key", [None, b"", b"\xff", b"[1]", b'"text"', b'{"account": null}', b"[" * 100_000])
def test_a_record_without_the_field_or_the_header_goes_by_its_whole_key(key):
    assert lane(key, key_field="account") == lane(key, [("account", None)], key_header="account") == key


def test_the_last_header_of_the_name_is_the_key():
    assert lane(b"k", [("account", b"1"), ("account", b"2")], key_header="account") == b"2"


@dataclass(eq=False)
class Head:
    id: int
    history: History = History()  # noqa: RUF009


def fail_for(judge, heads, minutes, singled_out=False):
    """Every head fails each second. Returns the dead."""
    waiting, dead = list(heads), []
    for now in range(0, minutes * 60_000, 1000):
        report = Report(Event.FAILED, singled_out=singled_out)
        rulings = [ruling for head in waiting for ruling in judge.hear(head, report, now)]
        waiting = []
        for head, _, verdict in rulings + judge.fall_quiet(now):
            head.history = verdict.history
            (dead if isinstance(verdict, DeadLetter) else waiting).append(head)
    return dead


def court(heads):
    breaker = LanesBreaker(RULES)
    return Judge(RULES, 10, breaker), [Head(number) for number in range(heads)], breaker


@pytest.mark.parametrize(("heads", "cost"), [(1, 1), (2, 1), (9, 1), (10, 0), (200, 0)])
def test_an_outage_within_the_grace_costs_one_head_of_a_few_and_none_of_many(heads, cost):
    judge, heads, _ = court(heads)
    assert len(fail_for(judge, heads, minutes=9)) == cost


@pytest.mark.parametrize("count", [3, 12])
def test_heads_that_are_all_poison_end_as_dead_letters_with_no_success_to_help(count):
    judge, heads, _ = court(count)
    assert len(fail_for(judge, heads, minutes=30)) == count


def test_heads_that_failed_while_others_succeeded_are_not_taken_for_an_outage():
    judge, heads, _ = court(5)
    assert len(fail_for(judge, heads, minutes=1, singled_out=True)) == 5


@pytest.mark.parametrize("count", [3, 12])
def test_the_next_process_goes_on_sparing_what_the_last_one_did(count):
    judge, heads, breaker = court(count)
    dead = fail_for(judge, heads, minutes=1)
    breaker.filed(is_safe=True)
    successor, _, _ = court(0)
    successor.recall(breaker.memory)
    assert not fail_for(successor, [head for head in heads if head not in dead][:1], minutes=9)


@pytest.mark.parametrize("is_safe", [True, False])
def test_a_condemned_head_makes_the_breaker_wary_for_good_only_once_its_dead_letter_is_safe(is_safe):
    breaker = LanesBreaker(RULES)
    assert breaker.upholds("head", True, 0)
    breaker.condemned()
    assert (breaker.wary, breaker.memory.wary) == (True, False)

    assert not breaker.upholds("other", True, 0)
    breaker.filed(is_safe)

    assert breaker.memory.wary is is_safe
    assert breaker.upholds("head", False, 0) is not is_safe
