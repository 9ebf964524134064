"""The operator's admin client as coroutines, and what its failures mean for a resource's status."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.kafka.endpoint import Endpoint

TIMEOUT = 10
_GLANCE_SECONDS = 2
# More than any request's own timeout.
_LONGEST_WAIT_SECONDS = 3 * TIMEOUT
# librdkafka matches replies to requests by searching lists, so a request's cost grows as its size squared.
_BATCH = 250
# It reports a connection error that repeats only twice a minute.
_ERROR_MEMORY_SECONDS = 45
_NO_ANSWER = (KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE, KafkaError._TRANSPORT, KafkaError._DESTROY)

_T = TypeVar("_T")
Request = Callable[[Any, list[_T]], Mapping[Any, Future[Any]]]


def operator_settings(endpoint: Endpoint) -> dict[str, Any]:
    # Its failures become conditions, and its own log lines can quote the user's name.
    return endpoint.client_settings("poisonpolicy-operator") | {
        "log_level": 0,
        "reconnect.backoff.max.ms": 2000,
    }


class Client:
    """librdkafka's own threads do the waiting, so a dead cluster holds up nothing else."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._admin: AdminClient | None = None
        self._opening = asyncio.Lock()
        self._closed = False
        self._patience = TIMEOUT
        # When each kind of trouble with a connection was last reported.
        self._troubles: dict[tuple[Reason, str], float] = {}

    async def ask(self, request: Request[_T], items: Sequence[_T]) -> dict[Any, Any]:
        """Send `items` in batches. Return each answer, or its KafkaError, by the keys of `request`."""
        answers: dict[Any, Any] = {}
        async for batch in self._send(request, items, _LONGEST_WAIT_SECONDS):
            if _is_silence(batch):
                raise self.unreachable()
            answers |= batch
        return answers

    async def ask_around(self, request: Request[_T], items: Sequence[_T], timeout: float) -> dict[Any, Any]:
        """As `ask`, of leaders or coordinators. That one is silent says nothing of the cluster."""
        answers: dict[Any, Any] = {}
        async for batch in self._send(request, items, timeout + _GLANCE_SECONDS):
            if _is_silence(batch):
                await self.brokers()
            answers |= batch
        return answers

    async def brokers(self) -> int:
        """How many are up. This is the request that shows whether the cluster can be used."""
        admin = await self._open()
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        answer = await _answer(admin.describe_cluster(request_timeout=self._patience), deadline)
        if isinstance(answer, KafkaError):
            # Connecting goes on between requests, so from now on they need not wait for it.
            self._patience = _GLANCE_SECONDS
            raise self.unreachable()
        admin.poll(0)
        self._troubles.clear()
        self._patience = TIMEOUT
        return len(answer.nodes)

    async def close(self) -> None:
        self._closed = True
        async with self._opening:
            admin, self._admin = self._admin, None
        if admin is not None:
            await asyncio.to_thread(admin.__exit__, None, None, None)

    def unreachable(self) -> NotReadyError:
        """The wording stays the same from one try to the next, since each change is a write to status."""
        if self._admin is not None:
            self._admin.poll(0)
        recent = time.monotonic() - _ERROR_MEMORY_SECONDS
        reason, detail = min(
            (trouble for trouble, at in self._troubles.items() if at > recent),
            default=(
                Reason.BROKER_UNREACHABLE,
                "it does not answer. Check the addresses, the listeners that it advertises, and that "
                "spec.kafka.tls and saslMechanism are those of the listener",
            ),
        )
        where = self.endpoint.client_settings("")["bootstrap.servers"]
        return NotReadyError(reason, f"Cannot use Kafka at {where}: {detail}.")

    async def _open(self) -> AdminClient:
        async with self._opening:
            if self._closed:
                raise self.unreachable()
            if self._admin is None:
                settings: dict[str, Any] = {**operator_settings(self.endpoint), "error_cb": self._note}
                try:
                    self._admin = await asyncio.to_thread(AdminClient, settings)
                except KafkaException:
                    raise NotReadyError(
                        Reason.INVALID_SECRET,
                        "The MessageBroker's caSecret or clientCertificateSecret does not hold valid PEM, "
                        "or its key is encrypted or belongs to another certificate.",
                    ) from None
            return self._admin

    async def _send(
        self, request: Request[_T], items: Sequence[_T], seconds: float
    ) -> AsyncIterator[dict[Any, Any]]:
        for start in range(0, len(items), _BATCH):
            futures = request(await self._open(), list(items[start : start + _BATCH]))
            deadline = time.monotonic() + seconds
            # Once the last has come, the others seldom need a wait.
            yield {key: await _answer(future, deadline) for key, future in reversed([*futures.items()])}

    def _note(self, error: KafkaError) -> None:
        if error.code() == KafkaError._AUTHENTICATION:
            trouble = (
                Reason.AUTHENTICATION_FAILED,
                "it refuses the login. Check the username and password in spec.kafka.credentialsSecret, "
                "and spec.kafka.saslMechanism",
            )
        elif error.code() != KafkaError._SSL:
            return
        elif "certificate verify failed" in error.str():
            trouble = (
                Reason.BROKER_UNREACHABLE,
                "its certificate is not trusted, or is for another host. Check spec.kafka.caSecret",
            )
        else:
            trouble = (
                Reason.BROKER_UNREACHABLE,
                "the TLS handshake failed. Check spec.kafka.tls and clientCertificateSecret",
            )
        self._troubles[trouble] = time.monotonic()


async def _answer(future: Future[Any], deadline: float) -> Any:
    """The client's own timeout will not do: it never answers if it is closed, or if a coordinator dies."""
    if not future.done():
        with suppress(Exception):
            await asyncio.wait_for(asyncio.wrap_future(future), deadline - time.monotonic())
    try:
        return future.result(0)
    except TimeoutError:
        return KafkaError(KafkaError._TIMED_OUT)
    except KafkaException as error:
        return error.args[0]


def _is_silence(answers: Mapping[Any, Any]) -> bool:
    return all(isinstance(it, KafkaError) and it.code() in _NO_ANSWER for it in answers.values())


def refused(error: KafkaError, what: str, operation: str) -> NotReadyError:
    """`what` is as in "create topic orders", and `operation` is the ACL that it takes."""
    match error.code():
        case (
            KafkaError.TOPIC_AUTHORIZATION_FAILED
            | KafkaError.GROUP_AUTHORIZATION_FAILED
            | KafkaError.CLUSTER_AUTHORIZATION_FAILED
        ):
            message = f"The MessageBroker's user may not {what}. Allow it {operation} there."
            return NotReadyError(Reason.PERMISSION_DENIED, message)
        case KafkaError.TOPIC_EXCEPTION:
            reason = Reason.TOPIC_CONFLICT
        case KafkaError.INVALID_CONFIG | KafkaError.POLICY_VIOLATION:
            reason = Reason.INVALID_SPEC
        case _:
            reason = Reason.BROKER_REFUSED
    return NotReadyError(reason, f"Kafka does not {what}: {error.str()[:300].rstrip('.')}.")
