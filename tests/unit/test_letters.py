"""Messages through our own codec, checked against pika's."""

from decimal import Decimal
from urllib.parse import unquote_to_bytes

import httptools
import pika
import pika.frame
import pika.spec
from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.api.settings import App, RabbitMQ, Rules, Settings
from poisonpolicy.brokers.rabbitmq.frames import Delivery, FrameReader, publish_frames
from poisonpolicy.brokers.rabbitmq.letters import Letter
from poisonpolicy.brokers.rabbitmq.properties import join, split, string
from poisonpolicy.sidecar.requests import Requests
from poisonpolicy.verdict.events import History, Reason

SHORT = st.binary(max_size=20)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.text()
    | st.binary()
    | st.just(Decimal("1.5")),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)
PROPERTIES = st.builds(
    pika.BasicProperties,
    headers=st.none()
    | st.dictionaries(SHORT | st.sampled_from([b"CC", b"x-death"]), VALUES, min_size=1, max_size=5),
    delivery_mode=st.just(2),
    priority=st.none() | st.integers(0, 255),
    timestamp=st.none() | st.integers(0, 2**64 - 1),
    **dict.fromkeys(
        ["content_type", "message_id", "type", "user_id", "expiration", "reply_to"], st.none() | SHORT
    ),
).map(lambda properties: b"".join(properties.encode()))
HISTORIES = st.builds(
    History, st.integers(0, 10**5), st.integers(0, 9), st.none() | st.integers(0, 2**50), st.booleans()
)
REQUESTS = Requests(
    Settings("shop", "orders", Rules(), App(8080), RabbitMQ((("localhost", 5672),), "orders"))
)


def letter_of(properties, body=b"", key=b"order.created", ours=False):
    delivery = Delivery()
    delivery.properties, delivery.body, delivery.exchange, delivery.routing_key = (
        properties,
        body,
        b"shop",
        key,
    )
    return Letter(delivery, ours)


def essence(letter):
    return (
        letter.id,
        letter.exchange,
        letter.subject,
        letter.fields,
        letter.headers,
        letter.body,
        letter.history,
    )


@given(PROPERTIES)
def test_properties_that_are_split_join_to_the_same_bytes(raw):
    assert join(*split(raw)) == raw


@given(PROPERTIES, st.binary(), SHORT, HISTORIES, st.sampled_from([50, 131_000]))
def test_a_copy_opens_as_the_same_letter_however_little_room_there_is(raw, body, key, history, room):
    original = letter_of(raw, body, key)
    original.history = history

    properties, copied_body = original.live_copy(room)

    assert len(properties) <= room
    assert essence(letter_of(properties, copied_body, b"orders.poison.due", ours=True)) == essence(original)
    stored = pika.spec.BasicProperties().decode(properties)
    assert stored.expiration is stored.user_id is None
    assert not stored.headers.keys() & {"CC", "x-death"}


@given(PROPERTIES, st.binary(), st.integers(0, 400))
def test_a_dead_letter_keeps_its_body_wherever_its_original_fitted(raw, body, spare):
    properties, copied_body = letter_of(raw, body).dead_copy(Reason.CRASHED, 0, len(raw) + spare)
    assert len(properties) <= len(raw) + spare
    assert copied_body == body


def test_a_copy_in_the_first_stored_format_opens():
    marks = {
        "x-poison-id": "m-1",
        "x-poison-exchange": "shop",
        "x-poison-routing-key": "order.paid",
        "x-poison-attempts": 2,
        "x-poison-crashes": 1,
        "x-poison-busy-since": 1_700_000_000_000,
        "x-poison-original-expiration": "1001",
        "x-poison-original-CC": "audit",
    }
    letter = letter_of(b"".join(pika.BasicProperties(headers=marks).encode()), b"body", ours=True)

    assert essence(letter) == (
        b"m-1",
        b"shop",
        b"order.paid",
        {"expiration": b"1001"},
        [(b"CC", string(b"audit"))],
        b"body",
        History(2, 1, 1_700_000_000_000),
    )


class Parsed:
    def __init__(self, request):
        self.headers, self.body, self.messages = [], b"", 0
        httptools.HttpRequestParser(self).feed_data(b"".join(request))

    def on_header(self, name, value):
        self.headers.append((name, value))

    def on_body(self, chunk):
        self.body += chunk

    def on_message_complete(self):
        self.messages += 1


@given(PROPERTIES, st.binary(), SHORT)
def test_any_message_makes_one_valid_request_in_which_its_text_stays_text(raw, body, key):
    letter = letter_of(raw, body, key)

    request = Parsed(REQUESTS.encode(letter))

    assert (request.messages, request.body) == (1, body)
    headers = dict(request.headers)
    assert unquote_to_bytes(headers[b"ce-id"]) == letter.id
    assert unquote_to_bytes(headers.get(b"ce-subject", b"")) == key
    forwarded = [
        (unquote_to_bytes(name.removeprefix(b"X-Message-")), unquote_to_bytes(value))
        for name, value in request.headers
        if name.startswith(b"X-Message-")
    ]
    assert forwarded == [header for header in letter.text_headers() if header[1] is not None]


def test_a_valid_trace_context_is_passed_on_and_an_invalid_one_is_not():
    parent = b"00-" + b"a" * 32 + b"-" + b"b" * 16 + b"-01"
    valid, invalid = (
        dict(Parsed(REQUESTS.encode(letter_of(join({}, [(b"traceparent", string(value))])))).headers)
        for value in (parent, parent + b"\r\nX: 1")
    )
    assert valid[b"traceparent"] == parent
    assert b"traceparent" not in invalid and b"X" not in invalid


class Heard:
    def __init__(self):
        self.deliveries, self.others = [], []
        self.on_delivered, self.on_other_frame = self.deliveries.append, self.others.append


@given(st.lists(st.tuples(PROPERTIES, st.binary(max_size=60), SHORT), max_size=3), st.integers(1, 200))
def test_deliveries_are_read_whole_however_the_stream_is_cut(messages, piece):
    heartbeat = pika.frame.Heartbeat().marshal()
    stream = b""
    for tag, (properties, body, key) in enumerate(messages):
        publish = b"".join(publish_frames(b"shop", key, properties, body, frame_max=32))
        consumed, frame = pika.frame.decode_frame(publish)
        assert frame.method.mandatory
        deliver = pika.spec.Basic.Deliver("me", tag, tag == 1, "shop", key)
        stream += pika.frame.Method(1, deliver).marshal() + heartbeat + publish[consumed:]
    heard = Heard()
    reader = FrameReader(heard)

    for start in range(0, len(stream), piece):
        reader.feed(stream[start : start + piece])

    assert [(it.properties, it.body, it.routing_key) for it in heard.deliveries] == messages
    assert [it.redelivered for it in heard.deliveries] == [tag == 1 for tag in range(len(messages))]
    assert heard.others == [heartbeat] * len(messages)
