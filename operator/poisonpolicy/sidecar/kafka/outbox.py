"""Writing dead letters. There is a producer only while it is needed."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Producer

from poisonpolicy.brokers.kafka.letters import Copy
from poisonpolicy.sidecar.kafka.context import Context

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.05, 2
_IDLE_SECONDS = 60
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_SETTINGS = {
    "acks": "all",
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    # The broker limits a batch's compressed size. So a record that fitted its topic compressed fits ours,
    # and a refusal is about that one record.
    "compression.type": "zstd",
    "batch.num.messages": 1,
    "message.max.bytes": 1_000_000_000,
    "linger.ms": 0,
    "topic.metadata.propagation.max.ms": 2000,
    "reconnect.backoff.max.ms": 2000,
    "enable.metrics.push": False,
}


class Outbox:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._topic = context.broker.dead_letter_topic
        self._loop = asyncio.get_running_loop()
        self._line: _Line | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def place(self, copies: list[Copy], is_wanted: Callable[[], bool]) -> bool:
        """Try until the longest copy that fits is acknowledged. False once it is no longer wanted."""
        wait = _FIRST_WAIT_SECONDS
        while is_wanted():
            error = await self._send(copies[0])
            for shorter in copies[1:]:
                if error is not None and error.code() in _TOO_LARGE:
                    error = await self._send(shorter)
            if error is None:
                return True
            self._complain(error)
            await asyncio.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT_SECONDS)
        return False

    def close(self) -> None:
        if self._line:
            self._line.retired.set()
            self._line = None

    def _complain(self, error: KafkaError) -> None:
        self._context.complain("copy-refused", error.code(), topic=self._topic, error=error.str())

    def _on_error(self, error: KafkaError) -> None:
        """On the producer's thread. The producer goes on trying, so no receipt tells of this for minutes."""
        if self._context.filings:
            self._loop.call_soon_threadsafe(self._complain, error)

    async def _send(self, copy: Copy) -> KafkaError | None:
        receipt: Future[KafkaError | None] = Future()
        receipt.set_running_or_notify_cancel()
        if self._idle:
            self._idle.cancel()
        self._idle = self._loop.call_later(_IDLE_SECONDS, self.close)
        line = self._line
        try:
            if line is None:
                settings = self._context.client_settings() | _SETTINGS | {"error_cb": self._on_error}
                line = self._line = _Line(Producer(settings))
            line.producer.produce(
                self._topic, **copy._asdict(), on_delivery=lambda error, _: receipt.set_result(error)
            )
        except KafkaException as refusal:
            receipt.set_result(refusal.args[0])
        except BufferError:
            return KafkaError(KafkaError._QUEUE_FULL)
        error = await asyncio.wrap_future(receipt)
        if error and error.code() not in _TOO_LARGE and line is self._line:
            # A producer remembers a missing topic or a fatal error. The next has the latest credentials, too.
            self.close()
        return error


class _Line:
    """A producer, and the thread that collects its receipts until the last is in."""

    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        self.retired = threading.Event()
        threading.Thread(target=self._collect, name="receipts", daemon=True).start()

    def _collect(self) -> None:
        while not self.retired.is_set() or len(self.producer):
            # A fatal error also fails every record, which is how we hear of it.
            with suppress(KafkaException):
                self.producer.poll(1)
