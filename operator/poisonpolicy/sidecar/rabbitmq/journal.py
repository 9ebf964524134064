"""What the head of an ordered queue has cost so far, kept in a queue beside it.

The head cannot be republished with our marks, as it would lose its place. The broker's delivery count will
not do either: it rises with every restart and lost connection, which would condemn a healthy head.
"""

import json
from dataclasses import asdict, dataclass
from hashlib import blake2b

from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.frames import Delivery
from poisonpolicy.brokers.rabbitmq.letters import Letter
from poisonpolicy.brokers.rabbitmq.link import Link, LinkError
from poisonpolicy.brokers.rabbitmq.outbox import Outbox
from poisonpolicy.brokers.rabbitmq.properties import join

_PROPERTIES = join({"content_type": b"application/json", "delivery_mode": b"\x02"}, [])


@dataclass(frozen=True, slots=True)
class Entry:
    """A stored format: a new field needs a default."""

    fingerprint: str
    id_hex: str
    attempts: int
    crashes: int
    busy_since: int | None
    doubted: bool
    not_before: int
    # Written before a solo run and cleared after it, so whoever finds it set knows that the pod died.
    running: bool
    wary: bool
    failing_since: int | None


def fingerprint(letter: Letter) -> str:
    digest = blake2b(letter.body, digest_size=16)
    digest.update(join(letter.fields, sorted(letter.headers)) + letter.subject)
    return digest.hexdigest()


class Journal:
    """Only the one active consumer of the ordered queue uses it."""

    def __init__(self, link: Link, outbox: Outbox, queue: str) -> None:
        self._link = link
        self._outbox = outbox
        self._queue = queue
        self._taken: list[Delivery] = []
        self.in_use = False

    async def recall(self, wanted: str) -> Entry | None:
        await self._take_all()
        stored = [json.loads(delivery.body) for delivery in self._taken]
        matching = [each for each in stored if each["fingerprint"] == wanted]
        if not matching:
            return None
        return Entry(
            **{name: value for name, value in matching[-1].items() if name in Entry.__dataclass_fields__}
        )

    async def write(self, entry: Entry) -> None:
        await self._take_all()
        body = json.dumps(asdict(entry)).encode()
        if await self._outbox.send(self._queue, lambda _: (_PROPERTIES, body)) is not Receipt.SAFE:
            raise LinkError(
                f"the broker did not take a record for {self._queue} {self._outbox.trouble}".strip()
            )
        self._drop_taken()

    async def clear(self) -> None:
        await self._take_all()
        self._drop_taken()
        self.in_use = False

    async def _take_all(self) -> None:
        self.in_use = True
        while delivery := await self._link.get(self._queue):
            self._taken.append(delivery)

    def _drop_taken(self) -> None:
        for delivery in self._taken:
            delivery.ack()
        self._taken.clear()
