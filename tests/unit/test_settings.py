import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.api.durations import format_duration, parse_duration
from poisonpolicy.api.settings import App, InvalidSettingsError, Meaning, Ordering, RabbitMQ, Rules, Settings

FORMAT_1 = {
    "format": 1,
    "namespace": "shop",
    "policy": "orders",
    "rules": {"max_retries": 5, "backoff_ms": [1000], "from_a_later_release": True},
    "app": {"port": 8080, "protocol": "CloudEvents", "statuses": {"409": "done"}},
    "rabbitmq": {"addresses": [["rabbitmq", 5672]], "queue": "orders", "ordering": "Strict"},
}


def test_format_1_opens_and_fields_that_are_missing_or_unknown_do_no_harm():
    settings = Settings.from_json(json.dumps(FORMAT_1))

    assert settings == Settings(
        "shop",
        "orders",
        Rules(max_retries=5, backoff_ms=(1000,)),
        App(8080, statuses={409: Meaning.DONE}),
        RabbitMQ((("rabbitmq", 5672),), "orders", ordering=Ordering.STRICT),
    )
    assert Settings.from_json(settings.to_json()) == settings


@pytest.mark.parametrize(
    ("text", "says"),
    [("", "damaged"), ("[]", "damaged"), (json.dumps(FORMAT_1 | {"format": 2}), "restart the pod")],
)
def test_settings_that_cannot_be_read_say_why(text, says):
    with pytest.raises(InvalidSettingsError, match=says):
        Settings.from_json(text)


@given(st.integers(0, 10**10))
def test_a_duration_has_one_spelling_that_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds)) == milliseconds
    assert format_duration(parse_duration("60s")) == "1m"
