"""Narrowing down a crash that left too many suspects to run one by one. Pure.

They run in company again, but only a few at a time, each named as a suspect by a commit first. If the pod
dies again, those few run alone.
"""

from collections.abc import Callable, Iterable
from itertools import islice

MOST_ALONE = 64
MOST_NAMED = 16


class Doubts:
    def __init__(self) -> None:
        self._heads: set[int] = set()
        # By the broker's latest commit, and by the one that is on its way.
        self.named: set[int] = set()
        self.naming: set[int] = set()

    def hold(self, offset: int) -> bool:
        """It has become the head of its lane. Returns whether it must wait to be named."""
        if offset not in self.named:
            self._heads.add(offset)
        return offset not in self.named

    @property
    def wants_commit(self) -> bool:
        return bool(self._heads) and len(self.named) < MOST_NAMED

    def name_more(self, followers_of: Callable[[int], Iterable[int]]) -> None:
        room = MOST_NAMED - len(self.named)
        heads = sorted(self._heads)[:room]
        self.naming = set(heads)
        for head in heads:
            self.naming.update(islice(followers_of(head), room // len(heads) - 1))

    def confirm(self) -> set[int]:
        """The commit is stored. Returns the heads that may now start."""
        self.named, self.naming = self.named | self.naming, set()
        freed = self._heads & self.named
        self._heads -= freed
        return freed

    def forget(self, offsets: Iterable[int]) -> None:
        for offset in offsets:
            self.named.discard(offset)
            self.naming.discard(offset)
