"""Current counts of a queue, by passive declare. The management API's are some seconds old."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.exceptions import AMQPError, ChannelClosedByBroker

from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.login import Login, unreachable

_TIMEOUT = 5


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
        self._reply: asyncio.Future[Any] | None = None

    async def connect(self) -> None:
        async with self._turn:
            await self._connect()

    async def read(self, queue: str) -> Reading | None:
        """Return None for a queue that is missing, or that the broker cannot serve now."""
        async with self._turn:
            await self._connect()
            try:
                if self._channel is None or not self._channel.is_open:
                    self._channel = await self._ask(
                        lambda done: self._connection.channel(on_open_callback=done)
                    )
                    self._channel.add_on_close_callback(self._on_failure)
                frame = await self._ask(
                    lambda done: self._channel.queue_declare(queue, passive=True, callback=done)
                )
            except ChannelClosedByBroker:
                return None
            except (AMQPError, OSError) as error:
                raise self._unreachable(error) from error
        return Reading(frame.method.message_count, frame.method.consumer_count)

    def close(self) -> None:
        self._closed = True
        self._on_failure(self._connection, ConnectionAbortedError())
        self._disconnect()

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
                await self._ask(lambda done, host=host, port=port: self._open(host, port, done))  # type: ignore[misc]
            except Exception as error:  # pika's errors of connecting have no common base.
                failure = error
            else:
                return
        raise self._unreachable(failure) from failure

    def _open(self, host: str, port: int, done: Callable[[Any], None]) -> None:
        login = self._login
        parameters = pika.ConnectionParameters(
            host,
            port,
            login.spec.vhost,
            pika.PlainCredentials(login.username, login.password),
            ssl_options=pika.SSLOptions(login.tls, host) if login.spec.tls else None,
            client_properties={"connection_name": "poisonpolicy operator"},
        )
        self._channel = None
        self._connection = AsyncioConnection(parameters, done, self._on_failure, self._on_failure)

    async def _ask(self, send: Callable[[Callable[[Any], None]], object]) -> Any:
        reply = self._reply = asyncio.get_running_loop().create_future()
        try:
            send(lambda answer: None if reply.done() else reply.set_result(answer))
            async with asyncio.timeout(_TIMEOUT):
                return await reply
        except (TimeoutError, asyncio.CancelledError):
            # The late answer would be taken for the next question's.
            self._disconnect()
            raise

    def _on_failure(self, source: Any, error: BaseException) -> None:
        if source in (self._connection, self._channel) and self._reply and not self._reply.done():
            self._reply.set_exception(error)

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
