"""The HTTP half of a consumer written by hand: aiohttp, with one pool of keep-alive connections.

It gives the app what the sidecar does: the body, an id, the attempt and the message's headers.
"""

import asyncio
import base64
import json
from contextlib import asynccontextmanager

import aiohttp


def add_arguments(parser):
    parser.add_argument("--app-port", type=int, required=True)
    parser.add_argument("--path", default="/")
    parser.add_argument("--in-flight", type=int, default=32)
    parser.add_argument("--envelope", action="store_true", help="post a structured CloudEvent, as Dapr does")


class Poster:
    def __init__(self, options, session):
        self._envelope = options.envelope
        self._session = session
        self._url = f"http://127.0.0.1:{options.app_port}{options.path}"

    async def post(self, message, attempt):
        """Whether the app took it. `message` has a body, headers, a message_id and a content_type."""
        headers = {f"X-Message-{name}": str(value) for name, value in message.headers.items()}
        headers["X-Poison-Attempt"] = str(attempt)
        event = {"specversion": "1.0", "id": message.message_id or "", "source": "shop", "type": "message"}
        if self._envelope:
            headers["Content-Type"] = "application/cloudevents+json"
            body = json.dumps(event | {"data_base64": base64.b64encode(message.body).decode()}).encode()
        else:
            headers["Content-Type"] = message.content_type or "application/octet-stream"
            headers |= {f"ce-{name}": value for name, value in event.items()}
            body = message.body
        try:
            async with self._session.post(self._url, data=body, headers=headers) as response:
                await response.read()
                return response.ok
        except (aiohttp.ClientError, TimeoutError):
            return False


@asynccontextmanager
async def open_poster(options):
    """Waits until the app listens."""
    while True:
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", options.app_port)
        except OSError:
            await asyncio.sleep(0.02)
        else:
            writer.close()
            break
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=options.in_flight)) as session:
        yield Poster(options, session)
