from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.sidecar.rabbitmq.lookahead import MOST_LOOKAHEAD, Totals, lookahead

START = Totals(at=100.0, handled=7, received=9, from_work_queue=8, received_bytes=900, past_waiting=9)
concurrencies = st.integers(1, 1000)
currents = st.sampled_from([0, 3, MOST_LOOKAHEAD])


def after(seconds, messages, each_bytes=1024, held_up=False):
    received = START.received + messages
    return Totals(
        START.at + seconds,
        START.handled + messages,
        received,
        START.from_work_queue + messages,
        START.received_bytes + messages * each_bytes,
        START.past_waiting - 1 if held_up else received,
    )


def at_pace(concurrency, handler_seconds, **options):
    return after(1, round(concurrency / handler_seconds), **options)


@given(concurrencies, st.floats(0.0001, 0.02))
def test_quick_handlers_get_a_bounded_lookahead(concurrency, handler_seconds):
    extra = lookahead(0, concurrency, START, at_pace(concurrency, handler_seconds))
    assert 0 < extra <= min(3 * concurrency, MOST_LOOKAHEAD)


@given(concurrencies, st.floats(0.03, 60))
def test_slow_handlers_get_none(concurrency, handler_seconds):
    assert lookahead(0, concurrency, START, at_pace(concurrency, handler_seconds)) == 0


@given(currents, concurrencies, st.integers(1024**2, 16 * 1024**2))
def test_large_messages_are_never_fetched_ahead(current, concurrency, size):
    assert lookahead(current, concurrency, START, at_pace(concurrency, 0.001, each_bytes=size)) == 0


@given(currents, concurrencies, st.integers(0, 100_000))
def test_it_ends_when_a_message_has_waited_from_one_look_to_the_next(current, concurrency, messages):
    assert lookahead(current, concurrency, START, after(0.25, messages, held_up=True)) == 0


@given(concurrencies, st.floats(0.0001, 1), st.integers(0, 100_000), st.floats(0.6, 1.9))
def test_a_flow_that_wavers_changes_nothing_once_it_has_begun(concurrency, handler_seconds, size, factor):
    if extra := lookahead(0, concurrency, START, at_pace(concurrency, handler_seconds, each_bytes=size)):
        later = at_pace(concurrency, handler_seconds * factor, each_bytes=int(size * factor))
        assert lookahead(extra, concurrency, START, later) == extra


def test_it_outlasts_a_gap_but_not_an_idle_queue():
    assert lookahead(30, 10, START, after(0.25, 0)) == 30
    assert lookahead(30, 10, START, after(2.5, 0)) == 0


@given(concurrencies)
def test_a_quick_flow_of_retries_alone_does_not_begin_it(concurrency):
    retries = at_pace(concurrency, 0.001)._replace(from_work_queue=START.from_work_queue + 1)
    assert lookahead(0, concurrency, START, retries) == 0
