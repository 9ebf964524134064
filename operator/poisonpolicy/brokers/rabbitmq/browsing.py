"""Peeks and dry runs: a reading that acks nothing."""

from poisonpolicy.brokers.rabbitmq.reading import WINDOW_BYTES, DeadLetterQueue
from poisonpolicy.triage.desk import Extent
from poisonpolicy.triage.filters import Test
from poisonpolicy.triage.findings import Count


async def count_all(queue: DeadLetterQueue) -> int:
    async with queue.reader() as reader:
        await reader.link.close()
        return reader.depth


async def browse(queue: DeadLetterQueue, selects: Test, findings: Count) -> Extent:
    window = await queue.window()
    async with queue.reader() as reader:
        await reader.start(window)
        while not findings.full and reader.count < reader.prefetch and reader.bytes <= 2 * WINDOW_BYTES:
            if (letter := await reader.next()) is None:
                return Extent(reader.count, reader.count)
            if selects(letter):
                findings.add(letter)
            reader.hold(letter)
        # Otherwise the link is cut, which spares us the rest of the window.
        if reader.count == reader.prefetch:
            await reader.link.close()
        return Extent(reader.depth, reader.count, capped=not findings.full and reader.count < reader.depth)
