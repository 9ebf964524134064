"""Filters, causes, and the size of what a peek returns."""

import json
from base64 import b64decode
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest
from cryptography.exceptions import InvalidTag
from hypothesis import given, settings
from hypothesis import strategies as st

from poisonpolicy.api.action import Filter
from poisonpolicy.api.sealing import OneTimeKey, encoded, seal
from poisonpolicy.plugin import bodies
from poisonpolicy.plugin.terminal import safe
from poisonpolicy.triage.causes import fold
from poisonpolicy.triage.filters import selector
from poisonpolicy.triage.findings import MOST_GROUPS, RESULT_BYTES, Causes, Messages


@dataclass
class Sample:
    id: str = "order-1"
    reason: str = "delivery_limit"
    error: str = "HTTP 500: No Rate (a+)+$"
    dead_at: datetime | None = datetime(2026, 5, 4, 3, tzinfo=UTC)
    routing_key: str = "order.eu.placed"
    body: bytes = b""
    headers: dict = field(default_factory=lambda: {"tenant": "acme", "deep": None})

    def header_values(self, name):
        return [self.headers[name]] if name in self.headers else []

    def details(self):
        return {"headers": self.headers}


@pytest.mark.parametrize(
    ("selecting", "not_selecting"),
    [
        ({"ids": ["order-2", "order-1"]}, {"ids": ["order-"]}),
        ({"reasons": ["Delivery-Limit"]}, {"reasons": ["rejected"]}),
        ({"error": "no rate (A+)+$"}, {"error": "No.*Rate"}),
        ({"since": "2026-05-04T05:00:00+02:00"}, {"since": "2026-05-04T03:00:00.001Z"}),
        ({"until": "2026-05-04T03:00:00.001Z"}, {"until": "2026-05-04T03:00:00Z"}),
        ({"routingKey": "order.#"}, {"routingKey": "order.*"}),
        ({"headers": [{"name": "deep"}]}, {"headers": [{"name": "deep", "value": ""}]}),
        (
            {"headers": [{"name": "tenant", "value": "acme"}]},
            {"headers": [{"name": "tenant"}, {"name": "x"}]},
        ),
    ],
)
def test_a_message_must_meet_every_criterion(selecting, not_selecting):
    def selects(wanted):
        return selector(Filter.model_validate(wanted))(Sample())

    assert selects(selecting) and not selects(not_selecting)
    assert not selects(selecting | {"causes": ["0123456789"]})


def test_a_message_of_unknown_age_is_in_no_time_range():
    for bound in ("since", "until"):
        assert not selector(Filter.model_validate({bound: "2026-05-04T03:00:00Z"}))(Sample(dead_at=None))


VALUES = st.one_of(
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.uuids(),
    st.ip_addresses(v=4),
    st.datetimes().map(datetime.isoformat),
    st.binary(min_size=4, max_size=32).map(bytes.hex),
    st.from_regex(r"[a-z.]{1,9}@[a-z]{1,9}\.example", fullmatch=True),
    st.lists(st.integers(0), min_size=1).map(lambda numbers: ", ".join(map(str, numbers))),
)


@given(VALUES, st.integers(0))
def test_ids_and_numbers_fold_together_and_the_status_stays(value, number):
    folded = fold(f"HTTP 502: order-{number}  has no\nrate for '{value}'")
    assert folded == "HTTP 502: order-<*> has no rate for '<*>'"


@given(st.lists(st.tuples(st.sampled_from(["a", "b"]), st.text("xy1 ", max_size=4)), max_size=30))
def test_each_group_s_filter_selects_exactly_its_messages(causes):
    records, grouped = [Sample(reason=reason, error=error) for reason, error in causes], Causes(None)
    for record in records:
        grouped.add(record)
    groups = grouped.result()["groups"]
    assert sum(group["count"] for group in groups) == len(records)
    for group in groups:
        assert sum(map(selector(Filter.model_validate(group["filter"])), records)) == group["count"]


def test_endless_causes_fit_in_a_result_and_are_all_counted():
    grouped = Causes(None)
    for number in range(2100):
        grouped.add(Sample(error=chr(0x20000 + number) * 3000))
    result = grouped.result()
    assert 0 < len(result["groups"]) <= MOST_GROUPS and len(encoded(result["groups"])) <= RESULT_BYTES + 100
    assert len(result["groups"]) + result["others"] == 2100


@settings(max_examples=40)
@given(st.lists(st.tuples(*[st.sampled_from([0, 5, 90_000, 700_000])] * 2), max_size=12))
def test_a_peek_fits_in_status_and_marks_each_body_that_it_cut(sizes):
    found = Messages(10)
    for body, header in sizes:
        if not found.full:
            found.add(Sample(body=b"\xff" * body, headers={"h": "x" * (header // 4)}))
    messages = found.result()["messages"]
    assert len(encoded(messages)) <= RESULT_BYTES + 2 and bool(messages) == bool(sizes)
    for message, (size, _) in zip(messages, sizes, strict=False):
        assert (message["size"], message["cut"]) == (size, len(b64decode(message["body"])) < size)
    whole = [it["size"] for it in messages if not it["cut"]]
    assert all(it["size"] > max(whole, default=0) for it in messages if it["cut"])


def test_only_the_asker_s_key_opens_a_result():
    asker = OneTimeKey()
    sealed = seal({"body": "secret"}, asker.public)
    assert asker.unseal(sealed) == {"body": "secret"} and b"secret" not in b64decode(sealed)
    with pytest.raises(InvalidTag):
        OneTimeKey().unseal(sealed)


@given(st.text(st.characters()))
def test_no_text_reaches_the_terminal_unprintable(text):
    assert safe(text).isprintable()


@given(
    st.lists(st.recursive(st.text() | st.integers(), lambda it: st.dictionaries(st.text(), it), max_leaves=6))
)
def test_indented_json_is_the_same_document(document):
    message = {"body": json.dumps(document), "bodyEncoding": "utf-8", "cut": False}
    assert "\n".join(it.plain for it in bodies.rendered(message, True)) == json.dumps(document, indent=2)
