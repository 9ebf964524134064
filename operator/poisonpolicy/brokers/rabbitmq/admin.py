"""Looks at one virtual host, and applies the planner's steps to it.

Objects go through the management API, which takes every name that the broker does.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from poisonpolicy.api.pauses import CAUSE_PROPERTY, QUEUE_PROPERTY, RELEASE_PROPERTY, PauseCause
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.gauge import Gauge
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.brokers.rabbitmq.management import Management, NotFoundError
from poisonpolicy.brokers.rabbitmq.window import Window
from poisonpolicy.topology.objects import (
    Binding,
    BrokerObject,
    BrokerPolicy,
    Claim,
    Exchange,
    HandBack,
    Permissions,
    Put,
    Queue,
    Remove,
    RemoveIfIdle,
    Step,
    User,
)
from poisonpolicy.topology.observed import Named, Observed
from poisonpolicy.topology.tenancy import claim_parameter

_COUNTS_QUERY = "disable_stats=true&enable_queue_totals=true&columns=name,state,messages"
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
        """Those of the named objects that exist, with all claims and broker policies, and nothing else.

        It costs the broker next to nothing, where a listing of thousands of queues takes it seconds.
        """

        async def existing(*path: str, names: Iterable[str]) -> list[Any]:
            found = []
            for name in names:
                with suppress(NotFoundError):
                    found.append(await self._api.call("GET", *path, name, query="disable_stats=true"))
            return found

        with self._expecting_rabbitmq():
            return await self._observed(
                queues={
                    it["name"]: _queue(it) for it in await existing("queues", self._vhost, names=named.queues)
                },
                exchanges=await existing("exchanges", self._vhost, names=named.exchanges),
                users=await existing("users", names=named.users) if self._is_administrator else None,
            )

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
                await self._api.call(method, *self._path(target), body=self._body(target))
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
        return replace(
            await self._observed(queues, exchanges, await get("users") if self._is_administrator else None),
            bindings=frozenset(_binding(it) for it in await get("bindings", vhost) if it["source"]),
            permissions={
                it["user"]: Permissions(it["user"], it["configure"], it["write"], it["read"])
                for it in (await get("vhosts", vhost, "permissions") if self._is_administrator else [])
            },
        )

    async def _queues(self, query: str) -> dict[str, Queue]:
        return {
            it["name"]: _queue(it) for it in await self._api.call("GET", "queues", self._vhost, query=query)
        }

    async def _observed(
        self, queues: Mapping[str, Queue], exchanges: list[Any], users: list[Any] | None
    ) -> Observed:
        claims = filter(None, map(self._claim, await self._get("global-parameters")))
        return Observed(
            major_version=int((self.version or "4").partition(".")[0]),
            exchanges={it["name"]: Exchange(it["name"], it["type"]) for it in exchanges},
            queues=queues,
            policies=[_policy(it) for it in await self._get("policies", self._vhost)],
            operator_policies=[_policy(it) for it in await self._get("operator-policies", self._vhost)],
            claims={claim.queue: claim for claim in claims},
            users=None if users is None else {it["name"]: _user(it) for it in users},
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
            await self._api.call("DELETE", *self._path(target), *handle)

    async def _hand_back(self, queue: Queue) -> None:
        """Reject each message inside the broker, so that none is decoded, copied or altered here."""
        request = {
            "count": _HAND_BACK_BATCH,
            "ackmode": "reject_requeue_false",
            "encoding": "base64",
            "truncate": 1,
        }
        for _ in range(_HAND_BACK_BATCHES):
            if len(await self._api.call("POST", *self._path(queue), "get", body=request)) < _HAND_BACK_BATCH:
                return

    def _path(self, target: BrokerObject) -> tuple[str, ...]:
        match target:
            case Exchange():
                return "exchanges", self._vhost, target.name
            case Queue():
                return "queues", self._vhost, target.name
            case Binding():
                kind = "e" if target.to_exchange else "q"
                return "bindings", self._vhost, "e", target.source, kind, target.destination
            case BrokerPolicy():
                return "policies", self._vhost, target.name
            case User():
                return "users", target.name
            case Permissions():
                return "permissions", self._vhost, target.user
            case Claim():
                return "global-parameters", claim_parameter(self._vhost, target.queue)

    def _body(self, target: BrokerObject) -> dict[str, Any]:
        match target:
            case Exchange():
                return {"type": target.type, "durable": True, "arguments": target.arguments}
            case Queue():
                return {"durable": True, "arguments": target.arguments}
            case Binding():
                return {"routing_key": target.key}
            case BrokerPolicy():
                return {
                    "pattern": target.pattern,
                    "definition": target.definition,
                    "priority": target.priority,
                    "apply-to": target.apply_to,
                }
            case User():
                return {"password": target.password, "tags": ",".join(target.tags)}
            case Permissions():
                return {"configure": target.configure, "write": target.write, "read": target.read}
            case Claim():
                value = {
                    "vhost": self._vhost,
                    "queue": target.queue,
                    "deadLetterQueue": target.dead_letter_queue,
                    "namespace": target.namespace,
                    "policy": target.policy,
                    "bindings": sorted(target.bindings),
                    "created": sorted(target.created),
                    "shape": target.shape,
                }
                return {"value": value}

    def _claim(self, parameter: dict[str, Any]) -> Claim | None:
        """Return None for any other global parameter."""
        value = parameter["value"]
        with suppress(KeyError, TypeError, ValueError):
            if parameter["name"] == claim_parameter(self._vhost, value["queue"]):
                return Claim(
                    value["queue"],
                    value["deadLetterQueue"],
                    value["namespace"],
                    value["policy"],
                    frozenset((exchange, key) for exchange, key in value["bindings"]),
                    frozenset(value["created"]),
                    value.get("shape", ""),
                )
        return None


def _queue(listed: dict[str, Any]) -> Queue:
    # Nothing that is listed of a queue that is down can be trusted.
    up = listed.get("state") in ("running", "idle", "flow")
    return Queue(
        listed["name"],
        listed.get("type", "classic"),
        listed.get("arguments") or {},
        permanent=listed.get("durable", True) and not (listed.get("auto_delete") or listed.get("exclusive")),
        messages=listed.get("messages") if up else None,
        policy=(listed.get("policy") or "") if up else None,
    )


def _binding(listed: dict[str, Any]) -> Binding:
    return Binding(
        listed["source"],
        listed["routing_key"],
        listed["destination"],
        to_exchange=listed["destination_type"] == "exchange",
        handle=listed["properties_key"],
    )


def _policy(listed: dict[str, Any]) -> BrokerPolicy:
    return BrokerPolicy(
        listed["name"], listed["pattern"], listed["definition"], listed["priority"], listed["apply-to"]
    )


def _user(listed: dict[str, Any]) -> User:
    return User(
        listed["name"],
        tuple(listed["tags"]),
        password_hash=listed.get("password_hash"),
        hash_algorithm=listed.get("hashing_algorithm", ""),
    )
