"""Handing messages to the app, and reporting what came of each."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from poisonpolicy.api.durations import format_duration
from poisonpolicy.api.settings import Settings
from poisonpolicy.brokers.message import Message
from poisonpolicy.sidecar.connection import Connection
from poisonpolicy.sidecar.gate import Gate
from poisonpolicy.sidecar.health import Health
from poisonpolicy.sidecar.requests import Requests
from poisonpolicy.verdict.events import Event, Report
from poisonpolicy.verdict.replies import plainly_done

M = TypeVar("M", bound=Message)

UNTRIED = Report(Event.UNTRIED)
_NOT_AN_ERROR_REPLY = (Event.DONE, Event.CUT)


class Client:
    def __init__(self, settings: Settings[Any], gate: Gate) -> None:
        self.app = settings.app
        self.plainly_done = plainly_done(self.app)
        self.health = Health(self.app.port, self.app.timeout_ms / 1000)
        # Requests that the app may still be working on, timed out or not.
        self.running = 0
        # Called whenever one of them has ended.
        self.on_room: Callable[[], None] = lambda: None
        self._gate = gate
        self._encode = Requests(settings).encode
        self._loop = asyncio.get_running_loop()
        self._idle: list[Connection] = []
        self._connecting: set[asyncio.Task[None]] = set()

    def send(self, message: M, listener: Callable[[M, Report], None]) -> None:
        """`listener` is called exactly once, and never before this returns."""
        self.running += 1
        ticket = self._gate.enter(message.id)
        if self._idle:
            self._start(self._idle.pop(), message, listener, ticket)
        else:
            task = asyncio.create_task(self._connect(message, listener, ticket))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def call(self, message: Message) -> Report:
        reported: asyncio.Future[Report] = self._loop.create_future()
        self.send(message, lambda _, report: None if reported.done() else reported.set_result(report))
        return await reported

    async def call_alone(self, message: Message) -> Report:
        """The caller holds the gate. The connection is new, so that a cut cannot be a stale keep-alive."""
        self.close_idle()
        return replace(await self.call(message), alone=True)

    def close_idle(self) -> None:
        for connection in self._idle.copy():
            connection.close()

    def close(self) -> None:
        self.close_idle()
        self.health.close()

    async def _connect(self, message: M, listener: Callable[[M, Report], None], ticket: int | None) -> None:
        try:
            async with asyncio.timeout(self.app.timeout_ms / 1000):
                _, connection = await self._loop.create_connection(
                    lambda: Connection(self), "127.0.0.1", self.app.port
                )
        except OSError:
            connection = None
        if connection and not connection.is_closed:
            self._start(connection, message, listener, ticket)
        else:
            self._gate.leave()
            self.health.doubt(must_answer=False)
            self.running -= 1
            listener(message, UNTRIED)
            self.on_room()

    def _start(
        self, connection: Connection, message: M, listener: Callable[[M, Report], None], ticket: int | None
    ) -> None:
        connection.case, connection.listener, connection.ticket = message, listener, ticket
        connection.message_id = message.id
        connection.send(*self._encode(message))

    def on_ended(self, connection: Connection, report: Report, reusable: bool) -> None:
        gate = self._gate
        gate.leave()
        self.running -= 1
        if report.event not in _NOT_AN_ERROR_REPLY:
            gate.last_failure = self._loop.time()
        if connection.overdue:
            gate.overdue.remove(connection.message_id)
            self.on_room()
            return
        if report.event is Event.DONE:
            gate.last_success = self._loop.time()
            if connection.sent_at > gate.last_success_sent:
                gate.last_success_sent = connection.sent_at
        elif report.event is Event.CUT:
            self._doubt_app()
        if reusable:
            self._idle.append(connection)
        self._report(connection, report)
        self.on_room()

    def on_overdue(self, connection: Connection) -> None:
        gate, timeout = self._gate, self.app.timeout_ms / 1000
        gate.overdue.append(connection.message_id)
        # An early success proves nothing, as the app may have hung right after it. Nor does that of an
        # earlier request: this one may only have been queueing behind it, for one of too few workers.
        others_succeeded = (
            gate.last_success > connection.sent_at + timeout / 2
            and gate.last_success_sent > connection.sent_at + timeout / 4
        )
        if not others_succeeded:
            self._doubt_app()
        summary = f"no reply within {format_duration(self.app.timeout_ms)}"
        alone = self._gate.was_alone(connection.ticket)
        self._report(
            connection, Report(Event.TIMED_OUT, summary, alone=alone, others_succeeded=others_succeeded)
        )

    def on_closed(self, connection: Connection) -> None:
        if connection in self._idle:
            self._idle.remove(connection)

    def _doubt_app(self) -> None:
        self.close_idle()
        self.health.doubt(must_answer=True)

    def _report(self, connection: Connection, report: Report) -> None:
        message, connection.case = connection.case, None
        connection.listener(message, report)
