"""When retries set out."""

import asyncio

import pytest

from poisonpolicy.sidecar.rabbitmq.convoy import Convoy


def convoy_with(lookahead):
    convoy = Convoy()
    convoy.lookahead = lambda: lookahead
    return convoy


def sets_out_at_once(convoy):
    """By stepping the coroutine, so that no timer can run."""
    joining = convoy.join()
    try:
        joining.send(None)
    except StopIteration:
        return True
    joining.close()
    return False


@pytest.mark.parametrize(("lookahead", "size"), [(0, 1), (3, 1), (6, 2), (30, 8), (96, 24)])
async def test_those_that_wait_take_under_a_quarter_of_the_lookahead(lookahead, size):
    convoy = convoy_with(lookahead)
    assert [sets_out_at_once(convoy) for _ in range(2 * size)] == 2 * [*[False] * (size - 1), True]


async def test_retries_with_too_little_company_set_out_all_the_same():
    convoy = convoy_with(96)
    for _ in range(2):
        cancelled, *others = [asyncio.create_task(convoy.join()) for _ in range(3)]
        await asyncio.sleep(0)
        cancelled.cancel()
        gone, _ = await asyncio.wait(others, timeout=60)
        assert [it.result() for it in gone] == [None, None]
