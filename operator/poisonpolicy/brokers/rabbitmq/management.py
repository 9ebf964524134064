"""Requests to RabbitMQ's management API, with each failure as a reason that a condition can show."""

import json
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.login import Login, unreachable

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5, sock_read=15)
# About a million bindings. Anyone who can create a MessageBroker chooses the server that answers.
_LARGEST_REPLY = 128 * 2**20


class NotFoundError(NotReadyError):
    """The object, or one that it needs, does not exist."""


class Management:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._url = login.spec.management_url.rstrip("/")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=login.tls, keepalive_timeout=3),
            headers={"Authorization": aiohttp.encode_basic_auth(login.username, login.password)},
            timeout=_TIMEOUT,
        )

    async def close(self) -> None:
        await self._session.close()

    async def call(self, method: str, *path: str, query: str = "", body: Any = None) -> Any:
        """Return the decoded reply, if any. Each part of `path` is one segment, whatever it holds."""
        url = (
            f"{self._url}/api/{'/'.join(quote(part, safe='') for part in path)}{'?' if query else ''}{query}"
        )
        try:
            if self._session.closed:
                raise ConnectionAbortedError
            async with self._session.request(
                method, URL(url, encoded=True), json=body, allow_redirects=False
            ) as response:
                text = bytearray()
                async for chunk in response.content.iter_any():
                    text += chunk
                    if len(text) > _LARGEST_REPLY:
                        raise self.not_rabbitmq()
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(f"the management API at {self._url}", error) from error
        if response.status >= 300:
            raise self._refusal(f"{method} /api/{'/'.join(path)}", response.status, text)
        try:
            return json.loads(text) if text else None
        except ValueError as error:
            raise self.not_rabbitmq() from error

    def not_rabbitmq(self) -> NotReadyError:
        return NotReadyError(
            Reason.BROKER_UNREACHABLE,
            f"{self._url} does not answer like RabbitMQ's management API. Check spec.rabbitmq.managementUrl.",
        )

    def _refusal(self, request: str, status: int, text: bytearray) -> NotReadyError:
        try:
            reason = " ".join(str(json.loads(text)["reason"]).split())[:300]
        except (ValueError, KeyError, TypeError):
            reason = f"status {status}"
        if status in (401, 403):
            return NotReadyError(
                Reason.PERMISSION_DENIED,
                f"The broker does not let the MessageBroker's user {request} ({reason}). Give the user the "
                f"administrator tag, and all permissions in virtual host {self._login.spec.vhost}.",
            )
        kind = NotFoundError if status == 404 else NotReadyError
        return kind(Reason.BROKER_REFUSED, f"The broker refused {request}: {reason}")
