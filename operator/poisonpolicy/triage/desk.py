"""What an action asks of a broker. Each call may raise NotReadyError, and is then tried again."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from poisonpolicy.api.action import ActionSpec, Cursor
from poisonpolicy.triage.filters import Test
from poisonpolicy.triage.findings import Count


class BlockedError(Exception):
    """The action cannot get any further."""


@dataclass(frozen=True, slots=True)
class Extent:
    total: int
    examined: int
    # There are more than one reading takes, and more may match among them.
    capped: bool = False


@dataclass(slots=True)
class Progress:
    cursor: Cursor
    # Of the messages that were dead at the start, how many are still to be looked at.
    unread: int
    processed: int


@dataclass(frozen=True, slots=True)
class Order:
    """A replay or drop to carry out."""

    spec: ActionSpec
    progress: Progress
    began: datetime
    # It has stored `progress` by the time that it returns.
    save: Callable[[], Awaitable[None]]
    resumed: bool


class Mover(Protocol):
    @property
    def finished(self) -> bool: ...

    @property
    def leftover(self) -> str | None:
        """A sentence on the messages that were selected and had to stay."""

    async def leg(self) -> None:
        """Do some of the work. The next leg carries on, however this one ends."""

    async def tidy(self) -> None:
        """No leg will follow, here or in another operator."""


class Desk(Protocol):
    """One policy's dead letters, for the length of one action."""

    @property
    def at_least(self) -> int:
        """How many there are, where the action hides some from the broker's count."""

    @property
    def exactly(self) -> int | None:
        """How many there are, where the action has the broker count some twice."""

    async def count(self) -> int: ...

    async def browse(self, selects: Test, findings: Count) -> Extent: ...

    async def first_cursor(self, policy_uid: str) -> Cursor:
        """Mark off what is dead now."""

    def mover(self, order: Order) -> Mover: ...

    async def close(self) -> None:
        """Return once the broker's own count is right again."""
