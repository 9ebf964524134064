"""One keep-alive HTTP connection to the app, carrying one request at a time."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol, cast

import httptools

from poisonpolicy.api.settings import App
from poisonpolicy.sidecar.responses import Response
from poisonpolicy.verdict.events import Event, Report

# Under the shortest keep-alive of common servers (gunicorn's 2 s), so that they seldom close as we send.
_IDLE_SECONDS = 1.0
_KEPT_REPLY_BYTES = 64 * 1024
_JOINED_BODY_BYTES = 16 * 1024

DONE = Report(Event.DONE)
CUT = Report(Event.CUT, "the app closed the connection before it had answered")
_MALFORMED = Report(Event.FAILED, "the app's reply is not valid HTTP")


class Pool(Protocol):
    app: App
    plainly_done: frozenset[int]

    def on_ended(self, connection: "Connection", report: Report, reusable: bool) -> None:
        """The app has stopped working on the request, as far as we can know."""

    def on_overdue(self, connection: "Connection") -> None: ...

    def on_closed(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    """After a timeout it stays open for as long again, since the app may still be working."""

    _transport: asyncio.Transport
    _timer: asyncio.TimerHandle

    # The request that it carries, as the pool knows it.
    case: Any
    listener: Callable[[Any, Report], None]
    ticket: int | None
    message_id: bytes
    sent_at: float

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._loop = asyncio.get_running_loop()
        self._timeout = pool.app.timeout_ms / 1000
        self._parser = httptools.HttpResponseParser(self)
        self._received = b""
        self._status = 0
        self._keep_alive = False
        self._busy = False
        self._reused = False
        self._deadline = self._loop.time() + _IDLE_SECONDS
        self.overdue = False
        self.is_closed = False

    def send(self, head: bytes, body: bytes) -> None:
        self._busy = True
        self.sent_at = self._loop.time()
        self._deadline = self.sent_at + self._timeout
        if len(body) < _JOINED_BODY_BYTES:
            self._transport.write(head + body)
        else:
            self._transport.writelines((head, body))

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._timer.cancel()
            self._transport.abort()
            self._pool.on_closed(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._watch()

    def data_received(self, data: bytes) -> None:
        if not self._busy:
            self.close()
            return
        was_short = len(self._received) < _KEPT_REPLY_BYTES
        if was_short:
            self._received += data
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._end(self._unfinished_report(malformed=True) if not self._status else self._report(), False)
            return
        if self._status:
            # An early reply leaves part of the request unsent, and the connection useless.
            self._end(self._report(), self._keep_alive and not self._transport.get_write_buffer_size())
        elif was_short and len(self._received) >= _KEPT_REPLY_BYTES:
            # A long success is read to its end, so that the app finishes undisturbed. Nothing else is.
            response = Response(self._received)
            report = response.report(self._pool.app) if response.status else _MALFORMED
            if report.event is not Event.DONE:
                self._end(report, False)

    def on_message_begin(self) -> None:
        # A reply beyond the one that was asked for must never be taken for the next request's.
        self._keep_alive = False

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200 and not self._status:
            self._status = status
            self._keep_alive = self._parser.should_keep_alive()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._busy:
            self._end(self._unfinished_report(malformed=False), False)
        self.close()

    def _report(self) -> Report:
        if self._status in self._pool.plainly_done:
            return DONE
        return Response(self._received).report(self._pool.app)

    def _unfinished_report(self, malformed: bool) -> Report:
        response = Response(self._received)
        if response.status:
            report = response.report(self._pool.app)
            # A success that breaks off may be an app that sent its status first and then died.
            if report.event is not Event.DONE or response.ends_with_connection:
                return report
        # On a connection used before, the stray bytes may belong to an earlier message's reply.
        return _MALFORMED if malformed and not self._reused else CUT

    def _end(self, report: Report, reusable: bool) -> None:
        self._busy = False
        self._reused = True
        self._received = b""
        self._status = 0
        self._deadline = self._loop.time() + _IDLE_SECONDS
        if self.overdue or not reusable:
            self.close()
        self._pool.on_ended(self, report, not self.is_closed)

    def _watch(self) -> None:
        """One slow timer a connection is far cheaper than one for each request."""
        if self._loop.time() >= self._deadline:
            if not self._busy:
                self.close()
                return
            if self.overdue:
                self._end(CUT, False)
                return
            self.overdue = True
            self._deadline += self._timeout
            self._pool.on_overdue(self)
        wait = min(self._deadline - self._loop.time(), self._timeout, _IDLE_SECONDS)
        self._timer = self._loop.call_later(max(wait, 0.001), self._watch)
