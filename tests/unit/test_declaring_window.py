"""How many queues are declared at once, on a clock that the test moves."""

import asyncio

from poisonpolicy.brokers.rabbitmq.window import NARROWEST, WIDEST, Window


class Broker:
    """It answers one declaration after another, each in `seconds`."""

    def __init__(self):
        self.now, self.seconds = 0.0, 0.0
        self.window = Window(lambda: self.now)
        self.waiting, self.crowds = 0, []
        self._serving = asyncio.Lock()

    async def declare(self):
        async with self.window.turn():
            self.waiting += 1
            self.crowds.append(self.waiting)
            async with self._serving:
                # Enough turns of the loop for the window to let others in.
                for _ in range(5):
                    await asyncio.sleep(0)
                self.now += self.seconds
            self.waiting -= 1

    async def most_at_once(self, count, seconds):
        self.seconds, self.crowds = seconds, []
        await asyncio.gather(*(self.declare() for _ in range(count)))
        assert len(self.crowds) == count
        return max(self.crowds)


async def test_a_quick_broker_gets_many_declarations_at_once():
    assert await Broker().most_at_once(200, seconds=0.005) == WIDEST


async def test_a_slow_broker_gets_few_even_if_it_was_quick_before():
    broker = Broker()
    await broker.most_at_once(200, seconds=0.005)
    assert await broker.most_at_once(200, seconds=0.6) == NARROWEST


async def test_a_broker_that_slows_down_midway_soon_gets_few():
    broker = Broker()
    burst = asyncio.create_task(broker.most_at_once(300, seconds=0.005))
    while len(broker.crowds) < 100:
        await asyncio.sleep(0)
    broker.seconds = 0.6
    assert await burst == WIDEST
    assert max(broker.crowds[105:]) == NARROWEST
