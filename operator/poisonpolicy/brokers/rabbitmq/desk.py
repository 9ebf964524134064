"""Triage of a dead-letter queue, as the action controller sees it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from poisonpolicy.api.action import Cursor, Verb
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.browsing import browse, count_all
from poisonpolicy.brokers.rabbitmq.forwarding import close_replay_route
from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.brokers.rabbitmq.moving import Move
from poisonpolicy.brokers.rabbitmq.reading import DeadLetterQueue
from poisonpolicy.triage.desk import Extent, Order
from poisonpolicy.triage.filters import Test
from poisonpolicy.triage.findings import Count


class QueueDesk:
    """`locate` is asked before each step, since the policy and the broker's credentials can change."""

    def __init__(self, locate: Callable[[], DeadLetterQueue], action_uid: str) -> None:
        self._locate = locate
        self._action_uid = action_uid
        self.queue = locate()
        self.exactly = None

    @property
    def at_least(self) -> int:
        return self.queue.floor

    async def count(self) -> int:
        with self.located() as queue:
            return await count_all(queue)

    async def browse(self, selects: Test, findings: Count) -> Extent:
        with self.located() as queue:
            return await browse(queue, selects, findings)

    async def first_cursor(self, policy_uid: str) -> Cursor:
        with self.located() as queue:
            window, total = await queue.window(), await count_all(queue)
        return Cursor.model_validate({"policyUid": policy_uid, "window": window, "ahead": total})

    def mover(self, order: Order) -> "_Mover":
        # Keyed with a secret, or whoever reads status could test guesses at a payload.
        key = hashlib.sha256(f"{self._action_uid}{self.queue.login.password}".encode()).digest()
        move = Move(order.spec, order.progress, order.began, key, order.save, order.resumed)
        return _Mover(self, move, order.spec.action)

    async def close(self) -> None:
        await self.queue.until_returned()

    @contextmanager
    def located(self) -> Iterator[DeadLetterQueue]:
        floor, self.queue = self.queue.floor, self._locate()
        self.queue.floor = floor
        try:
            yield self.queue
        except LinkError as error:
            raise NotReadyError(Reason.BROKER_UNREACHABLE, str(error)) from error


class _Mover:
    def __init__(self, desk: QueueDesk, move: Move, verb: Verb) -> None:
        self._desk = desk
        self._move = move
        self._verb = verb

    @property
    def finished(self) -> bool:
        return self._move.finished

    @property
    def leftover(self) -> str | None:
        if not self._move.stuck:
            return None
        return (
            f"{self._move.stuck:,} more stay in the queue: the broker takes no copy of their size. "
            "Raise its max_message_size or frame_max."
        )

    async def leg(self) -> None:
        with self._desk.located() as queue:
            await self._move.leg(queue)

    async def tidy(self) -> None:
        if self._verb is Verb.REPLAY:
            await close_replay_route(self._desk.queue)
