"""A filter as a test of one dead letter. No criterion is a regular expression, so none can run long."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache, partial

from poisonpolicy.api.action import ActionSpec, Filter, HeaderMatch
from poisonpolicy.topology.routing import topic_matches
from poisonpolicy.triage.causes import cause_of
from poisonpolicy.triage.record import Record

Test = Callable[[Record], bool]


def selector_of(spec: ActionSpec) -> Test:
    selects = selector(spec.filter)
    if spec.dead_by is None:
        return selects
    cutoff = datetime.fromisoformat(spec.dead_by)
    return lambda record: not died_after(record, cutoff) and selects(record)


def died_after(record: Record, moment: datetime) -> bool:
    """False for a message with no time of death."""
    return (record.dead_at or moment) > moment


def selector(wanted: Filter | None) -> Test:
    tests = list(_tests(wanted)) if wanted else []
    return tests[0] if len(tests) == 1 else lambda record: all(test(record) for test in tests)


def _tests(wanted: Filter) -> Iterator[Test]:
    """The cheapest first."""
    if wanted.reasons:
        reasons = set(map(_plain, wanted.reasons))
        yield lambda record: _plain(record.reason) in reasons
    if wanted.routing_key is not None:
        takes = lru_cache(maxsize=1024)(partial(topic_matches, wanted.routing_key))
        yield lambda record: takes(record.routing_key)
    # A message of unknown age is in no range.
    if wanted.since:
        since = datetime.fromisoformat(wanted.since)
        yield lambda record: (moment := record.dead_at) is not None and moment >= since
    if wanted.until:
        until = datetime.fromisoformat(wanted.until)
        yield lambda record: (moment := record.dead_at) is not None and moment < until
    if wanted.error:
        text = wanted.error.casefold()
        yield lambda record: text in record.error.casefold()
    for header in wanted.headers or ():
        yield partial(_has_header, header)
    if wanted.ids:
        ids = set(wanted.ids)
        yield lambda record: record.id in ids
    if wanted.causes:
        codes = set(wanted.causes)
        yield lambda record: cause_of(record.reason, record.error).code in codes


def _plain(reason: str) -> str:
    return reason.lower().replace("_", "-")


def _has_header(header: HeaderMatch, record: Record) -> bool:
    values = record.header_values(header.name)
    return bool(values) if header.value is None else header.value in values
