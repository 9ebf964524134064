"""A loopback TCP proxy that can cut, stall, refuse or record the connections through it."""

import asyncio
import contextlib
import re
import threading

CHUNK_BYTES = 256 * 1024


class Proxy:
    """Forwards `port` to `target_port`, which may be changed for new connections."""

    def __init__(self, target_port, *, recording=False):
        self._sent = bytearray() if recording else None
        self._refusing = False
        self.target_port = target_port
        self.port = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._flowing = asyncio.Event()
        self._writers = set()
        self._relays = set()

    def __enter__(self):
        self._thread.start()
        self._run(self._listen())
        return self

    def __exit__(self, *_):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Drop every open connection and the bytes in transit. New connections are accepted."""
        self._run(self._cut())

    def refuse(self, refusing=True):
        """Cut every connection, and close new ones at once."""
        self._refusing = refusing
        if refusing:
            self.cut()

    def requests(self):
        """The method and path of each HTTP request so far, stalled ones too. It needs `recording`."""
        return re.findall(r"(GET|PUT|POST|DELETE) (/\S*) HTTP/1.1", bytes(self._sent).decode("latin-1"))

    def stall(self):
        """Pass nothing on, not even a close, on open and new connections alike."""
        self._run(self._set_flowing(False))

    def resume(self):
        """End a stall, and deliver what it held back."""
        self._run(self._set_flowing(True))

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self):
        self._flowing.set()
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]

    async def _close(self):
        self._server.close()
        self._refusing = True
        await self._cut()
        self._flowing.set()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def _cut(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _set_flowing(self, flowing):
        if flowing:
            self._flowing.set()
        else:
            self._flowing.clear()

    async def _relay(self, from_client, to_client):
        relay = asyncio.current_task()
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            stack.enter_context(self._tracked(to_client))
            if self._refusing:
                return
            from_target, to_target = await asyncio.open_connection("127.0.0.1", self.target_port)
            stack.enter_context(self._tracked(to_target))
            if self._refusing:
                return
            await asyncio.gather(
                self._pump(from_client, to_target, self._sent), self._pump(from_target, to_client)
            )

    @contextlib.contextmanager
    def _tracked(self, writer):
        self._writers.add(writer)
        try:
            yield
        finally:
            self._writers.discard(writer)
            writer.close()

    async def _pump(self, reader, writer, record=None):
        with contextlib.suppress(OSError):
            while chunk := await reader.read(CHUNK_BYTES):
                if record is not None:
                    record += chunk
                await self._flowing.wait()
                if writer.is_closing():
                    break
                writer.write(chunk)
                await writer.drain()
        await self._flowing.wait()
        writer.close()
