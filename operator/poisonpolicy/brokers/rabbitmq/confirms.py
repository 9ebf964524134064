"""Which publishes the broker has made safe. A confirm alone proves nothing: it also follows a return."""

import asyncio
import re
from dataclasses import dataclass
from enum import Enum, auto

_TOO_LARGE = re.compile(r"message size (\d+) is larger than")


class Receipt(Enum):
    # Confirmed, and in a queue. Only after this may the original be acked.
    SAFE = auto()
    # No queue is bound to the key.
    RETURNED = auto()
    # A queue is full or unavailable.
    REFUSED = auto()
    # The body is over the broker's limit. Trying again cannot help.
    TOO_LARGE = auto()
    # The link ended first. The copy may or may not exist.
    UNKNOWN = auto()


@dataclass(slots=True)
class _Publish:
    key: bytes
    body: bytes
    receipt: asyncio.Future[Receipt]
    returned: bool = False

    def settle(self, receipt: Receipt) -> None:
        if not self.receipt.done():
            self.receipt.set_result(receipt)


class Confirms:
    def __init__(self) -> None:
        self._published = 0
        self._pending: dict[int, _Publish] = {}

    @property
    def any_pending(self) -> bool:
        return bool(self._pending)

    def expect(self, key: bytes, body: bytes) -> asyncio.Future[Receipt]:
        self._published += 1
        publish = self._pending[self._published] = _Publish(
            key, body, asyncio.get_running_loop().create_future()
        )
        return publish.receipt

    def returned(self, key: bytes, body: bytes) -> None:
        # A return names no publish. Doubting all that look like it can cost a duplicate, but never a message.
        for publish in self._pending.values():
            if publish.key == key and publish.body == body:
                publish.returned = True

    def confirmed(self, tag: int, multiple: bool, taken: bool) -> None:
        first = next(iter(self._pending), tag) if multiple else tag
        for each in range(first, tag + 1):
            if publish := self._pending.pop(each, None):
                publish.settle(
                    Receipt.RETURNED if publish.returned else Receipt.SAFE if taken else Receipt.REFUSED
                )

    def abandon(self, why: str) -> None:
        too_large = _TOO_LARGE.search(why)
        for publish in self._pending.values():
            is_cause = too_large is not None and len(publish.body) >= int(too_large[1])
            publish.settle(Receipt.TOO_LARGE if is_cause else Receipt.UNKNOWN)
        self._pending.clear()
