"""The operator's probes and metrics."""

import asyncio
from collections.abc import Sequence

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler


async def serve(host: str, port: int, ready_when: Sequence[asyncio.Event]) -> None:
    """No broker has a say in readiness: pods must be admitted while one is down."""

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        if not all(event.is_set() for event in ready_when):
            raise web.HTTPServiceUnavailable
        return await alive(request)

    application = web.Application()
    application.add_routes(
        [web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", make_aiohttp_handler())]
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        await asyncio.Future()
    finally:
        await runner.cleanup()
