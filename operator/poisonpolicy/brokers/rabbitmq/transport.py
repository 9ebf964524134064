"""pika's connection logic (login, channels, heartbeats) on the event loop's own transports.

pika's asyncio adapter does its socket and TLS work in Python, and cannot stop reading.
"""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import pika.connection
import pika.exceptions


class PikaConnection(pika.connection.Connection):
    def __init__(
        self,
        transport: asyncio.Transport,
        parameters: pika.ConnectionParameters,
        on_open: Callable[[Any], None],
        on_end: Callable[[Any, Exception], None],
    ) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        super().__init__(parameters, on_open, on_end, on_end, internal_connection_workflow=False)
        self._on_stream_connected()

    def receive(self, frame: bytes) -> None:
        self._on_data_available(frame)

    def lost(self, error: Exception | None) -> None:
        self._on_stream_terminated(
            self._error or pika.exceptions.StreamLostError(error or "connection closed")
        )

    def _close_channels(self, reply_code: int, reply_text: str) -> None:
        # pika would cancel each consumer first. A queue with a single active consumer then gives its next
        # message to another one, while the message before is still ours.
        for channel in self._channels.values():
            channel._consumers.clear()
        super()._close_channels(reply_code, reply_text)

    def _adapter_emit_data(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _adapter_disconnect_stream(self) -> None:
        self._transport.abort()

    def _adapter_call_later(self, delay: float, callback: Callable[[], None]) -> object:
        return self._loop.call_later(delay, callback)

    def _adapter_remove_timeout(self, timeout_id: object) -> None:
        cast(asyncio.TimerHandle, timeout_id).cancel()

    def _adapter_add_callback_threadsafe(self, callback: Callable[..., Any]) -> None:
        self._loop.call_soon_threadsafe(callback)

    def _adapter_connect_stream(self) -> None:
        """The transport is connected before this object exists."""
