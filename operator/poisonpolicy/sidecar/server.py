"""The sidecar's own port: `/healthz`, `/metrics`, and `/drain` for the pod itself."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest

from poisonpolicy.sidecar.pod import Pod

_REQUEST_SECONDS = 5
# Not all of 127.0.0.0/8: a service mesh hands on other pods' requests from 127.0.0.6.
_THIS_POD = ("127.0.0.1", "::1")


class Server:
    def __init__(self, pod: Pod) -> None:
        self._pod = pod
        self._registry = CollectorRegistry()
        self._registry.register(pod.tallies)
        ProcessCollector(registry=self._registry)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                method, target, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
                status, body = self._answer(
                    method, target.partition(b"?")[0], writer.get_extra_info("peername")
                )
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n"
                    f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
                )
                writer.write(head.encode() + body)
                await writer.drain()
        writer.close()

    def _answer(self, method: bytes, path: bytes, peer: tuple[str, int] | None) -> tuple[HTTPStatus, bytes]:
        match method, path:
            case b"GET", b"/healthz":
                return HTTPStatus.OK, b"ok\n"
            case b"GET", b"/metrics":
                return HTTPStatus.OK, generate_latest(self._registry)
            case b"POST", b"/drain" if peer and peer[0] in _THIS_POD:
                self._pod.stopping.set()
                return HTTPStatus.OK, b"draining\n"
            case b"POST", b"/drain":
                return HTTPStatus.FORBIDDEN, b"only this pod may stop its intake\n"
            case _:
                return HTTPStatus.NOT_FOUND, b"not found\n"
