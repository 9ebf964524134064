"""How little of a dead-letter topic an action must touch, when only a partition's start can be deleted."""

from collections.abc import Sequence

from poisonpolicy.api.action import Stretch


class Survey:
    """It is shown the records oldest first, and in each partition in the order of their offsets."""

    def __init__(self, stretches: Sequence[Stretch], limit: int | None) -> None:
        self._stretches = stretches
        self._limit = limit
        self._taken = 0
        self._cuts: dict[int, int] = {}
        # The partitions in which a record stays, and those in which one is taken from behind it.
        self._staying: set[int] = set()
        self._rotating: set[int] = set()
        self._seen_all = True

    def see(self, partition: int, offset: int, matches: bool) -> bool:
        """Return whether to go on."""
        if self._taken == self._limit:
            self._seen_all = False
        elif not matches:
            self._staying.add(partition)
        else:
            self._taken += 1
            self._cuts[partition] = offset + 1
            if partition in self._staying:
                self._rotating.add(partition)
        return self._seen_all

    def stretches(self) -> list[Stretch]:
        return [narrowed for it in self._stretches if (narrowed := self._narrowed(it))]

    def _narrowed(self, stretch: Stretch) -> Stretch | None:
        if self._seen_all and stretch.partition not in self._staying:
            # Whole, with any transaction markers after its last record.
            return stretch
        if (cut := self._cuts.get(stretch.partition)) is None:
            return None
        # Only a full turn leaves the records that stay in their order.
        end = stretch.end if stretch.partition in self._rotating else cut
        return stretch.model_copy(update={"cut": cut, "end": end})
