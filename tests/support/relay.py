"""A TCP relay in front of a real server, which records requests and can refuse, stall or speak TLS."""

import asyncio
import re
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port, tls=None):
        self.stalled = False
        self._refusing = False
        self._target_port = target_port
        self._tls = tls
        self._sent = bytearray()
        self._writers = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls))
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def requests(self):
        """The method and path of each HTTP request so far."""
        return re.findall(r"(GET|PUT|POST|DELETE) (/\S*) HTTP/1.1", bytes(self._sent).decode("latin-1"))

    def refuse(self, refusing=True):
        self._refusing = refusing
        self._call(self._cut())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _cut(self):
        for writer in list(self._writers):
            writer.transport.abort()

    async def _stop(self):
        self._server.close()
        self._refusing = True
        await self._cut()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=5)

    async def _serve(self, reader, writer):
        ends = {writer}
        with suppress(OSError):
            if not self._refusing:
                upstream, onward = await asyncio.open_connection("127.0.0.1", self._target_port)
                ends.add(onward)
                self._writers |= ends
                await asyncio.gather(self._pump(reader, onward, self._sent), self._pump(upstream, writer))
        self._writers -= ends
        for end in ends:
            end.close()

    async def _pump(self, reader, writer, record=None):
        with suppress(OSError):
            while data := await reader.read(65536):
                if record is not None:
                    record += data
                if not self.stalled:
                    writer.write(data)
                    await writer.drain()
        writer.close()
