"""Looks at one virtual host, and applies the planner's steps to it.

Objects go through the management API, which takes every name that the broker does.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from poisonpolicy.api.pauses import CAUSE_PROPERTY, QUEUE_PROPERTY, RELEASE_PROPERTY, PauseCause
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.admin_forms import (
    body_of,
    path_of,
    read_binding,
    read_claim,
    read_policy,
    read_queue,
    read_user,
)
from poisonpolicy.brokers.rabbitmq.gauge import Gauge
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.brokers.rabbitmq.management import Management, NotFoundError
from poisonpolicy.brokers.rabbitmq.window import Window
from poisonpolicy.topology.objects import (
    Binding,
    BrokerObject,
    BrokerPolicy,
    Exchange,
    HandBack,
    Permissions,
    Put,
    Queue,
    Remove,
    RemoveIfIdle,
    Step,
)
from poisonpolicy.topology.observed import Named, Observed

_TOTALS_QUERY = "disable_stats=true&enable_queue_totals=true"
_COUNTS_QUERY = f"{_TOTALS_QUERY}&columns=name,state,messages"
_QUEUE_QUERY = f"{_COUNTS_QUERY},type,arguments,durable,auto_delete,exclusive,policy"
_CONNECTION_QUERY = "columns=user," + ",".join(
    f"client_properties.{name}" for name in (QUEUE_PROPERTY, CAUSE_PROPERTY, RELEASE_PROPERTY)
)
# The broker holds a batch in memory, bodies included. The rest of a long queue waits for the next pass.
_HAND_BACK_BATCH = 100
_HAND_BACK_BATCHES = 100


@dataclass(frozen=True, slots=True)
class Beacon:
    """One connection of a sidecar. It shows either a pause or a release."""

    user: str
    queue: str
    pause: PauseCause | None
    release: str | None


class Admin:
    def __init__(self, login: Login) -> None:
        self.login = login
        self.gauge = Gauge(login)
        self.version: str | None = None
        self._sees_connections = self._is_administrator = False
        self._vhost = login.spec.vhost
        self._api = Management(login)
        # Each change of a policy makes the broker match every queue anew, and two such runs can interleave.
        self._policy_turn = asyncio.Lock()
        self._declaring = Window()

    async def close(self) -> None:
        self.gauge.close()
        await self._api.close()

    async def observe(self) -> Observed:
        with self._expecting_rabbitmq():
            return await self._observe()

    async def observe_named(self, named: Named) -> Observed:
        """A narrow look. It costs the broker little, where listing thousands of queues takes it seconds."""
        with self._expecting_rabbitmq():
            return await self._observe_named(named)

    @contextmanager
    def _expecting_rabbitmq(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise self._api.not_rabbitmq() from error

    async def counted_queues(self) -> dict[str, Queue]:
        """With only their names and counts."""
        return await self._queues(_COUNTS_QUERY)

    async def beacons(self) -> list[Beacon] | None:
        """What sidecars say of themselves, or None if we cannot see others' connections.

        Any client can say such things, which is why its user matters.
        """
        if not self._sees_connections:
            return None
        try:
            listed = await self._api.call(
                "GET", "vhosts", self._vhost, "connections", query=_CONNECTION_QUERY
            )
        except NotReadyError as error:
            # A broker that collects no statistics has no such list.
            if error.reason is Reason.BROKER_UNREACHABLE:
                raise
            return None
        beacons = []
        for connection in listed:
            with suppress(KeyError, TypeError, ValueError):
                said = connection["client_properties"]
                queue, release = str(said[QUEUE_PROPERTY]), said.get(RELEASE_PROPERTY)
                pause = PauseCause(said[CAUSE_PROPERTY]) if said.get(CAUSE_PROPERTY) else None
                beacons.append(Beacon(connection["user"], queue, pause, str(release) if release else None))
        return beacons

    async def apply(self, steps: Iterable[Step]) -> None:
        """Take the steps in order, and stop at the first that fails."""
        for step in steps:
            async with self._turn_for(step.target):
                await self._take(step)

    def _turn_for(self, target: BrokerObject) -> AbstractAsyncContextManager[None]:
        if isinstance(target, BrokerPolicy):
            return self._policy_turn
        return self._declaring.turn() if isinstance(target, Queue) else nullcontext()

    async def _take(self, step: Step) -> None:
        match step:
            case Put(target):
                method = "POST" if isinstance(target, Binding) else "PUT"
                await self._api.call(method, *path_of(self._vhost, target), body=body_of(self._vhost, target))
            case Remove(target):
                await self._remove(target)
            case RemoveIfIdle(queue):
                reading = await self.gauge.read(queue.name)
                if reading and reading.ready == reading.consumers == 0:
                    await self._remove(queue)
            case HandBack(queue):
                await self._hand_back(queue)

    async def _observe(self) -> Observed:
        get, vhost = self._get, self._vhost
        await self._sign_in()
        try:
            queues = await self._queues(_QUEUE_QUERY)
        except NotFoundError as error:
            raise NotReadyError(
                Reason.VHOST_NOT_FOUND,
                f"Virtual host {vhost} does not exist. Create it, or change spec.rabbitmq.vhost.",
            ) from error
        await self.gauge.connect()
        exchanges = await self._api.call(
            "GET", "exchanges", vhost, query="disable_stats=true&columns=name,type"
        )
        users = await get("users") if self._is_administrator else None
        permissions = await get("vhosts", vhost, "permissions") if self._is_administrator else []
        return await self._observed(queues, exchanges, await get("bindings", vhost), users, permissions)

    async def _observe_named(self, named: Named) -> Observed:
        vhost = self._vhost

        async def each(names: Iterable[str], *path: str, then: str = "") -> list[Any]:
            """The objects of these names that exist or, with `then`, all that is listed under them."""
            found = []
            for name in names:
                with suppress(NotFoundError):
                    if then:
                        found += await self._get(*path, name, *then.split("/"))
                    else:
                        found.append(await self._api.call("GET", *path, name, query=_TOTALS_QUERY))
            return found

        bindings = await each(named.private_exchanges, "exchanges", vhost, then="bindings/source")
        bound = {it["destination"] for it in bindings if it["destination_type"] == "queue"}
        queues = {it["name"]: read_queue(it) for it in await each({*named.queues, *bound}, "queues", vhost)}
        bindings += await each(queues, "queues", vhost, then="bindings")
        exchanges, asked = [], {""}
        while upstream := {*named.exchanges, *(it["source"] for it in bindings)} - asked:
            asked |= upstream
            found = await each(upstream, "exchanges", vhost)
            exchanges += found
            bindings += await each(
                (it["name"] for it in found), "exchanges", vhost, then="bindings/destination"
            )
        users = await each(named.users, "users") if self._is_administrator else None
        permissions = await each((it["name"] for it in users or ()), "permissions", vhost)
        return await self._observed(queues, exchanges, bindings, users, permissions)

    async def _queues(self, query: str) -> dict[str, Queue]:
        return {
            it["name"]: read_queue(it)
            for it in await self._api.call("GET", "queues", self._vhost, query=query)
        }

    async def _observed(
        self,
        queues: Mapping[str, Queue],
        exchanges: list[Any],
        bindings: list[Any],
        users: list[Any] | None,
        permissions: list[Any],
    ) -> Observed:
        claims = filter(None, [read_claim(self._vhost, it) for it in await self._get("global-parameters")])
        return Observed(
            major_version=int((self.version or "4").partition(".")[0]),
            exchanges={it["name"]: Exchange(it["name"], it["type"]) for it in exchanges},
            queues=queues,
            bindings=frozenset(read_binding(it) for it in bindings if it["source"]),
            policies=[read_policy(it) for it in await self._get("policies", self._vhost)],
            operator_policies=[read_policy(it) for it in await self._get("operator-policies", self._vhost)],
            claims={claim.queue: claim for claim in claims},
            users=None if users is None else {it["name"]: read_user(it) for it in users},
            permissions={
                it["user"]: Permissions(it["user"], it["configure"], it["write"], it["read"])
                for it in permissions
            },
        )

    async def _sign_in(self) -> None:
        try:
            tags = (await self._get("whoami"))["tags"]
        except NotFoundError as error:
            raise self._api.not_rabbitmq() from error
        except NotReadyError as error:
            if error.reason is not Reason.PERMISSION_DENIED:
                raise
            raise NotReadyError(
                Reason.AUTHENTICATION_FAILED,
                f"The management API refuses the login in Secret {self.login.spec.credentials_secret.name}. "
                "Check its username and password, and that the user has the administrator tag.",
            ) from error
        overview = await self._api.call(
            "GET", "overview", query="disable_stats=true&columns=rabbitmq_version"
        )
        self.version = str(overview["rabbitmq_version"])[:64]
        self._sees_connections = "administrator" in tags or "monitoring" in tags
        self._is_administrator = "administrator" in tags

    async def _get(self, *path: str) -> Any:
        return await self._api.call("GET", *path)

    async def _remove(self, target: BrokerObject) -> None:
        handle = [target.handle] if isinstance(target, Binding) else []
        with suppress(NotFoundError):
            await self._api.call("DELETE", *path_of(self._vhost, target), *handle)

    async def _hand_back(self, queue: Queue) -> None:
        """Reject each message inside the broker, so that none is decoded, copied or altered here."""
        request = {
            "count": _HAND_BACK_BATCH,
            "ackmode": "reject_requeue_false",
            "encoding": "base64",
            "truncate": 1,
        }
        for _ in range(_HAND_BACK_BATCHES):
            if (
                len(await self._api.call("POST", *path_of(self._vhost, queue), "get", body=request))
                < _HAND_BACK_BATCH
            ):
                return
