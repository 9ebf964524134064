"""A consumer, on a thread of its own: its calls block, and it takes only one at a time.

The client reports a rebalance by a callback inside `fetch`, and the partitions are let go before it returns.
So the callback waits for its handler on the event loop, and meanwhile makes the calls that are asked for.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from poisonpolicy.sidecar.kafka.claim import Place
from poisonpolicy.sidecar.kafka.context import Context

T = TypeVar("T")
Handler = Callable[[list[Place]], Coroutine[Any, Any, T]]

_ASK_SECONDS = 10
_CLOSE_SECONDS = 5
_FETCH_BYTES = 512 * 1024
# From 0.2 on, the client makes several polls of one, and an error in a callback does not end them.
_LONGEST_POLL_SECONDS = 0.195


class _RebalancedError(Exception):
    """Ends a poll. After a callback that has listed a topic, a second in that poll aborts the process."""


def _settings(context: Context) -> dict[str, Any]:
    session_ms = context.broker.session_timeout_ms
    return context.client_settings() | {
        "group.id": context.broker.group,
        "group.protocol": "classic",
        "partition.assignment.strategy": "cooperative-sticky",
        "session.timeout.ms": session_ms,
        # A member hears of a rebalance with its next heartbeat.
        "heartbeat.interval.ms": min(session_ms // 10, 3000),
        # It is also how long a rebalance waits for us to drain.
        "max.poll.interval.ms": min(
            max(300_000, session_ms, int(context.drain_seconds + 60) * 1000), 86_400_000
        ),
        "topic.metadata.refresh.interval.ms": session_ms,
        "socket.timeout.ms": 20_000,
        "reconnect.backoff.max.ms": 2000,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "check.crcs": True,
        "enable.metrics.push": False,
        # The client fetches ahead until it has either, and then looks again after the backoff.
        "queued.min.messages": 256,
        "queued.max.messages.kbytes": 4096,
        "fetch.queue.backoff.ms": 5,
        # A broker sends the first batch whole, however large.
        "fetch.max.bytes": _FETCH_BYTES,
        "max.partition.fetch.bytes": _FETCH_BYTES // 2,
        # It limits only what is produced, but the client wants it no larger than a fetch.
        "message.max.bytes": _FETCH_BYTES,
    }


class Member:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._fetching: Future[Any] | None = None
        self._closing = False
        self._failure: BaseException | None = None
        self._consumer = Consumer(_settings(context) | {"error_cb": self._on_error})
        # A daemon, so that a broker that does not answer cannot keep the process from ending.
        threading.Thread(target=self._work, name="kafka", daemon=True).start()

    async def join(
        self, on_assign: Handler[dict[Place, int]], on_revoke: Handler[None], on_lost: Handler[None]
    ) -> None:
        """`on_assign` returns the offsets to fetch from. A partition that it leaves out is not fetched."""
        await self._call(
            self._consumer.subscribe,
            [self._context.broker.topic, self._context.broker.replay_topic],
            on_assign=self._callback(on_assign, self._assign),
            on_revoke=self._callback(on_revoke, self._unassign),
            on_lost=self._callback(on_lost, self._unassign),
        )

    async def fetch(self, most: int, seconds: float) -> list[Any]:
        """Waits for the first record only, and not for long once another call is waiting."""
        self._fetching = self._submit(partial(self._fetch, most, seconds))
        records: list[Any] = await asyncio.wrap_future(self._fetching)
        if self._failure:
            raise self._failure
        return records

    async def commit(self, commits: dict[Place, tuple[int, str]]) -> None:
        """After an error, any of them may or may not have been stored."""
        offsets = [TopicPartition(*place, offset, text) for place, (offset, text) in commits.items()]
        _checked(await self._call(self._consumer.commit, offsets=offsets, asynchronous=False))

    async def committed(self, places: Iterable[Place]) -> dict[Place, tuple[int, str | None]]:
        found = _checked(await self._call(self._consumer.committed, _partitions(places), _ASK_SECONDS))
        return {(it.topic, it.partition): (it.offset, it.metadata) for it in found if it.offset >= 0}

    async def offsets_at(self, times: dict[Place, int]) -> dict[Place, int]:
        """The first offset at or after each time. There is none for a time after the last record."""
        if not times:
            return {}
        asked = [TopicPartition(*place, moment) for place, moment in times.items()]
        found = _checked(await self._call(self._consumer.offsets_for_times, asked, _ASK_SECONDS))
        return {(it.topic, it.partition): it.offset for it in found if it.offset >= 0}

    async def places_of(self, topic: str) -> list[Place]:
        found = (await self._call(self._consumer.list_topics, topic, _ASK_SECONDS)).topics[topic]
        if found.error:
            raise KafkaException(found.error)
        return [(topic, partition) for partition in found.partitions]

    async def pause(self, places: list[Place]) -> None:
        await self._call(self._consumer.pause, _partitions(places))

    async def resume(self, place: Place, offset: int) -> None:
        def resume() -> None:
            self._consumer.resume(_partitions([place]))
            self._consumer.seek(TopicPartition(*place, offset))

        await self._call(resume)

    async def close(self) -> None:
        """Leave the group. It commits nothing."""
        self._closing = True
        closed: Future[None] = Future()

        def close(_: object = None) -> None:
            self._jobs.put((closed, self._consumer.close))
            self._jobs.put(None)

        # Never from within a callback.
        if self._fetching:
            self._fetching.add_done_callback(close)
        else:
            close()
        with suppress(TimeoutError, KafkaException):
            await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(closed)), _CLOSE_SECONDS)

    async def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return await asyncio.wrap_future(self._submit(partial(function, *arguments, **options)))

    def _submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return future

    # From here on, all runs on the consumer's thread.

    def _work(self) -> None:
        while entry := self._jobs.get():
            future, job = entry
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)

    def _fetch(self, most: int, seconds: float) -> list[Any]:
        """Not by `consume`, which would go on to a second callback."""
        records: list[Any] = []
        poll, deadline = self._consumer.poll, time.monotonic() + seconds
        with suppress(_RebalancedError):
            while (first := poll(min(seconds, _LONGEST_POLL_SECONDS))) is None:
                if self._closing or not self._jobs.empty() or time.monotonic() >= deadline:
                    return records
            records.append(first)
            while len(records) < most and (record := poll(0)) is not None:
                records.append(record)
        return records

    def _callback(
        self, handler: Handler[T], then: Callable[[list[Place], T | None], None]
    ) -> Callable[[object, list[TopicPartition]], None]:
        def callback(_: object, partitions: list[TopicPartition]) -> None:
            if self._closing or self._failure:
                return
            places = [(each.topic, each.partition) for each in partitions]
            handling = asyncio.run_coroutine_threadsafe(handler(places), self._loop)
            handling.add_done_callback(lambda _: self._jobs.put(None))
            self._work()
            self._failure = handling.exception()
            then(places, None if self._failure else handling.result())
            raise _RebalancedError

        return callback

    def _assign(self, places: list[Place], offsets: dict[Place, int] | None) -> None:
        offsets = offsets or {}
        self._consumer.incremental_assign([TopicPartition(*it, offsets.get(it, OFFSET_END)) for it in places])
        self._consumer.pause(_partitions(it for it in places if it not in offsets))
        # A pause outlasts the assignment in which it was made.
        self._consumer.resume(_partitions(offsets))

    def _unassign(self, places: list[Place], _: None) -> None:
        """The client would do it after the callback, by a request that makes it forget to end the poll."""
        self._consumer.incremental_unassign(_partitions(places))

    def _on_error(self, error: KafkaError) -> None:
        if error.fatal():
            self._failure = KafkaException(error)
        if not self._closing:
            self._loop.call_soon_threadsafe(report_error, self._context, error)


def report_error(context: Context, error: KafkaError) -> None:
    """The client's texts name brokers and causes. They quote no record and no password."""
    if error.code() == KafkaError._ALL_BROKERS_DOWN:
        context.tally.connected = False
    context.complain("broker-unavailable", error.code(), error=error.str())


def _partitions(places: Iterable[Place]) -> list[TopicPartition]:
    return [TopicPartition(*place) for place in places]


def _checked(partitions: list[TopicPartition]) -> list[TopicPartition]:
    for partition in partitions:
        if partition.error:
            raise KafkaException(partition.error)
    return partitions
