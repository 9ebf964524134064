"""Which records of a partition must keep their order."""

import json
from collections.abc import Callable, Hashable
from functools import partial

from poisonpolicy.api.settings import Kafka, Ordering
from poisonpolicy.brokers.kafka.letters import Letter


def lane_finder(broker: Kafka) -> Callable[[Letter], Hashable | None]:
    """Records with no key at all are in no lane. One that lacks the header or field goes by its whole key."""
    if broker.ordering is Ordering.NONE:
        return lambda _: None
    if broker.ordering is Ordering.STRICT:
        return lambda _: True
    if broker.key_header is not None:
        return partial(_by_header, broker.key_header)
    if broker.key_field is not None:
        return partial(_by_field, broker.key_field)
    return lambda letter: letter.key


def _by_header(wanted: str, letter: Letter) -> Hashable | None:
    # The last of its name, as Kafka's own clients read a repeated header.
    value = dict(letter.headers).get(wanted)
    return letter.key if value is None else value


def _by_field(field: str, letter: Letter) -> Hashable | None:
    try:
        # Numbers stay text, so that 7 and "7" are one account and no digit is rounded away.
        value = json.loads(letter.key or b"", parse_int=str, parse_float=str)[field]
        return letter.key if value is None else json.dumps(value, sort_keys=True)
    except (ValueError, LookupError, TypeError, RecursionError):
        return letter.key
