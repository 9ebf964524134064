"""Whether the app can take a message. Nothing is sent, and so nothing is charged, until it can."""

import asyncio
from collections.abc import Callable
from enum import Enum, auto

from poisonpolicy.api.pauses import PauseCause

_FIRST_WAIT, _LONGEST_WAIT = 0.02, 0.5
_PING_SECONDS = 2
_MOST_HANG_UPS = 3


class _Ping(Enum):
    ANSWERED = auto()
    REFUSED = auto()
    SILENT = auto()
    HUNG_UP = auto()


class Health:
    """An app that is starting only has to listen. One that cut a request or hung must answer a ping."""

    def __init__(self, port: int, timeout: float) -> None:
        self._port = port
        self._longest_ping = max(timeout, _PING_SECONDS)
        self._up = asyncio.Event()
        self._must_answer = False
        self._hang_ups = 0
        self._watching: asyncio.Task[None] | None = None
        self._down_since = 0.0
        self.is_up = False
        self.cause: PauseCause | None = None
        self.on_up: set[Callable[[], None]] = set()
        self.doubt(must_answer=False)

    def doubt(self, must_answer: bool) -> None:
        self._must_answer |= must_answer
        if self._watching is None:
            self.is_up = False
            self._up.clear()
            self._down_since = asyncio.get_running_loop().time()
            self._watching = asyncio.create_task(self._watch())

    @property
    def seconds_down(self) -> float:
        return 0 if self.is_up else asyncio.get_running_loop().time() - self._down_since

    async def until_up(self) -> None:
        while not self.is_up:
            await self._up.wait()

    async def answers(self) -> bool:
        """Ask now: a process that is dying, or hung, still accepts connections."""
        if await self._ping(must_answer=True, seconds=_PING_SECONDS) is not _Ping.ANSWERED:
            self.doubt(must_answer=True)
        return self.is_up

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _watch(self) -> None:
        wait, patience = _FIRST_WAIT, float(_PING_SECONDS)
        while (result := await self._ping(self._must_answer, patience)) is not _Ping.ANSWERED:
            if result is _Ping.SILENT:
                # The ping may be queueing behind another policy's requests.
                patience = min(2 * patience, self._longest_ping)
            self.cause = PauseCause.APP_NOT_UP if result is _Ping.REFUSED else PauseCause.APP_NOT_ANSWERING
            await asyncio.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT)
        self._watching, self._must_answer, self.cause, self.is_up = None, False, None, True
        self._up.set()
        for resume in list(self.on_up):
            resume()

    async def _ping(self, must_answer: bool, seconds: float) -> _Ping:
        writer = None
        try:
            async with asyncio.timeout(seconds):
                reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
                # Some apps hang up on a ping, or even die of it. For those, listening has to do.
                if not must_answer or self._hang_ups >= _MOST_HANG_UPS:
                    return _Ping.ANSWERED
                writer.write(
                    b"OPTIONS * HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nConnection: close\r\n\r\n" % self._port
                )
                if await reader.read(4096):
                    self._hang_ups = 0
                    return _Ping.ANSWERED
        except TimeoutError:
            return _Ping.SILENT
        except OSError:
            if writer is None:
                return _Ping.REFUSED
        finally:
            if writer:
                writer.close()
        self._hang_ups += 1
        return _Ping.HUNG_UP
