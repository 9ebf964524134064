"""Current counts of a queue, by passive declare. The management API's are some seconds old."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.exceptions import AMQPError, ChannelClosedByBroker
from pika.frame import Method
from pika.spec import Queue

from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.login import Login, unreachable

_TIMEOUT = 5
_BATCH = 100


@dataclass(frozen=True, slots=True)
class Reading:
    # A quorum queue that is slow to answer reports zero for both.
    ready: int
    consumers: int


class Gauge:
    """One AMQP connection, opened when it is needed. It never touches a message."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._turn = asyncio.Lock()
        self._connection: Any = None
        self._channel: Any = None
        self._closed = False
        # The answers and errors of the current connection, in order.
        self._replies: asyncio.Queue[Any] = asyncio.Queue()

    async def connect(self) -> None:
        async with self._turn:
            await self._connect()

    async def read(self, queue: str) -> Reading | None:
        """Return None for a queue that is missing, or that the broker cannot serve now."""
        return (await self.read_all([queue]))[queue]

    async def read_all(self, queues: Sequence[str]) -> dict[str, Reading | None]:
        readings: list[Reading | None] = []
        while len(readings) < len(queues):
            async with self._turn:
                await self._connect()
                try:
                    async for reading in self._declare(queues[len(readings) : len(readings) + _BATCH]):
                        readings.append(reading)
                except ChannelClosedByBroker:
                    # The broker has ignored the questions after this one.
                    readings.append(None)
                except (AMQPError, OSError) as error:
                    raise self._unreachable(error) from error
        return dict(zip(queues, readings, strict=True))

    def close(self) -> None:
        self._closed = True
        self._replies.put_nowait(ConnectionAbortedError())
        self._disconnect()

    async def _declare(self, queues: Sequence[str]) -> AsyncIterator[Reading]:
        """The broker answers in order. pika would send each question only after the last one's answer."""
        if self._channel is None or not self._channel.is_open:
            replies = self._replies
            self._channel = self._connection.channel(on_open_callback=replies.put_nowait)
            self._channel.add_on_close_callback(lambda _, error: replies.put_nowait(error))
            self._channel.add_callback(replies.put_nowait, [Queue.DeclareOk], one_shot=False)
            await self._next_reply()
        number = self._channel.channel_number
        questions = (Method(number, Queue.Declare(queue=it, passive=True)).marshal() for it in queues)
        self._connection._output_marshaled_frames([b"".join(questions)])
        for _ in queues:
            answer = (await self._next_reply()).method
            yield Reading(answer.message_count, answer.consumer_count)

    async def _next_reply(self) -> Any:
        try:
            async with asyncio.timeout(_TIMEOUT) if self._replies.empty() else nullcontext():
                reply = await self._replies.get()
        except (TimeoutError, asyncio.CancelledError):
            # The late answer would be taken for the next question's.
            self._disconnect()
            raise
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def _disconnect(self) -> None:
        connection, self._connection, self._channel = self._connection, None, None
        if connection and not (connection.is_closed or connection.is_closing):
            connection.close()

    async def _connect(self) -> None:
        if self._connection and self._connection.is_open:
            return
        failure: BaseException = OSError()
        for host, port in self._login.spec.endpoints:
            if self._closed:
                break
            try:
                self._open(host, port)
                await self._next_reply()
            except Exception as error:  # pika's errors of connecting have no common base.
                failure = error
            else:
                return
        raise self._unreachable(failure) from failure

    def _open(self, host: str, port: int) -> None:
        login = self._login
        parameters = pika.ConnectionParameters(
            host,
            port,
            login.spec.vhost,
            pika.PlainCredentials(login.username, login.password),
            ssl_options=pika.SSLOptions(login.tls, host) if login.spec.tls else None,
            client_properties={"connection_name": "poisonpolicy operator"},
        )
        replies = self._replies = asyncio.Queue()

        def on_failure(_: object, error: BaseException) -> None:
            replies.put_nowait(error)

        self._channel = None
        self._connection = AsyncioConnection(parameters, replies.put_nowait, on_failure, on_failure)

    def _unreachable(self, error: BaseException) -> NotReadyError:
        addresses = ", ".join(self._login.spec.addresses)
        if "NOT_ALLOWED" in repr(error):
            return NotReadyError(
                Reason.PERMISSION_DENIED,
                f"The MessageBroker's user may not open virtual host {self._login.spec.vhost}. Give it all "
                "permissions there, and check the limits on connections.",
            )
        if "ACCESS_REFUSED" in repr(error):
            return NotReadyError(
                Reason.AUTHENTICATION_FAILED,
                f"AMQP at {addresses} refuses the login that the management API accepts. Check that "
                "spec.rabbitmq.addresses and managementUrl name the same broker.",
            )
        return unreachable(f"AMQP at {addresses}", _root(error))


def _root(error: BaseException) -> BaseException:
    """pika wraps the socket's error, once or twice."""
    inner = getattr(error, "exception", None) or next(iter(error.args), None)
    return _root(inner) if isinstance(inner, BaseException) else error
