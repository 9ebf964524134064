"""How a pass over a broker's policies makes way for newcomers: policies that are new, or newly edited.

A newcomer is reconciled against a look of its own. What the pass saw is then stale, but does no harm:
- only a policy whose names nobody else wants is welcomed, and no pass begins until its claim is on record;
- a policy that the pass has in hand is not welcomed, and one that was welcomed is left out of the pass.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from poisonpolicy.controllers.backend import Item
from poisonpolicy.kube.store import Key


class Pass:
    def __init__(self, items: list[Item]) -> None:
        # As they were when it began.
        self.items = items
        # Held while newcomers are welcomed, and for whatever must not happen meanwhile.
        self.turn = asyncio.Lock()
        self._prepared: set[tuple[str, int]] = set()
        self._in_hand: set[Key] = set()
        self._given_up: set[Key] = set()

    def can_spare(self, item: Item) -> bool:
        return (item.uid, item.generation) not in self._prepared and item.key not in self._in_hand

    def give_up(self, items: Iterable[Item]) -> None:
        self._given_up.update(item.key for item in items)

    def keep_the_rest(self) -> list[Item]:
        """Those not given up. From now on, only a later version of one can be spared."""
        items = [item for item in self.items if item.key not in self._given_up]
        self._prepared = {(item.uid, item.generation) for item in items}
        return items

    async def take(self, item: Item, work: Callable[[], Awaitable[None]]) -> None:
        """Do `work` unless the policy has been given up. The wait also leaves the CPU to newcomers."""
        async with self.turn:
            if item.key in self._given_up:
                return
            self._in_hand.add(item.key)
        await work()
        self._in_hand.remove(item.key)
