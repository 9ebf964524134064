"""Leader election on a Lease, so that one replica writes at a time.

There are never two leaders, because:
- each write names the version that it read, so one of two racing candidates gets a conflict;
- a leader counts from before it sent its last renewal, and gives up after `deadline`, whatever became of the
  request. A candidate counts from after it saw that renewal, and takes over after the longer `duration`;
- both count on their own monotonic clocks, so skew between machines plays no part;
- work that has not stopped shortly before `duration` is aborted.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from typing import Any

from kubernetes.aio.client import ApiClient

from poisonpolicy.kube.client import Kube, KubernetesError, Object

NAME = "poisonpolicy-operator"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Timing:
    """In seconds. A leader that dies is replaced within `duration + interval`."""

    duration: float = 15
    deadline: float = 10
    interval: float = 2

    @property
    def abort_after(self) -> float:
        return self.duration - self.interval / 2


class _LeaseKube(Kube):
    async def read(self, namespace: str) -> Object:
        blank = {"metadata": {"name": NAME, "namespace": namespace}, "spec": {}}
        return await self._request("GET", f"{_leases(namespace)}/{NAME}", may_be_missing=True) or blank

    async def write(self, lease: Object, changes: Object) -> None:
        path, body = _leases(lease["metadata"]["namespace"]), lease | {"spec": lease["spec"] | changes}
        if "resourceVersion" in lease["metadata"]:
            await self._request("PUT", f"{path}/{NAME}", body=body)
        else:
            await self._request("POST", path, body=body)


class Lease:
    """No two live processes may share an `identity`. One that restarts under its own resumes at once."""

    def __init__(self, api_client: ApiClient, namespace: str, identity: str, timing: Timing) -> None:
        self.leading = False
        self._kube = _LeaseKube(api_client)
        self._namespace = namespace
        self._identity = identity
        self._timing = timing
        self._renewed_at = -math.inf
        # Another replica's claim as we last saw it, and when that runs out.
        self._rival: Object = {}
        self._rival_until = -math.inf

    async def lead(self, work: Callable[[], Coroutine[Any, Any, None]], abort: Callable[[], None]) -> None:
        """Run `work` whenever we hold the Lease, until cancelled or it ends. `abort` ends the process."""
        try:
            while True:
                await self._acquire()
                log.info("Leading, as %s", self._identity)
                self.leading = True
                working = asyncio.create_task(work())
                try:
                    await self._keep(working)
                finally:
                    await self._stop(working, abort)
                if not working.cancelled():
                    return working.result()
                log.warning("Could not renew the Lease %s. Standing by.", NAME)
        finally:
            if not self.leading:
                await self._release()

    async def _acquire(self) -> None:
        while not await self._claim(within=self._timing.deadline / 2):
            left = self._rival_until - monotonic()
            await asyncio.sleep(left if 0 < left < self._timing.interval else self._timing.interval)

    async def _keep(self, working: asyncio.Task[None]) -> None:
        """Renew until the work ends, a rival has the Lease, or the deadline passes."""
        while True:
            await asyncio.wait([working], timeout=min(self._timing.interval, self._time_to_deadline()))
            if working.done() or not self._time_to_deadline():
                return
            # Half, so that one silent connection leaves time to try another.
            await self._claim(within=min(self._timing.deadline / 2, self._time_to_deadline()))
            if self._rival:
                return

    def _time_to_deadline(self) -> float:
        return max(0, self._renewed_at + self._timing.deadline - monotonic())

    async def _stop(self, working: asyncio.Task[None], abort: Callable[[], None]) -> None:
        working.cancel()
        await asyncio.wait([working], timeout=self._renewed_at + self._timing.abort_after - monotonic())
        if not working.done():
            log.critical("The controllers have not stopped, and the Lease %s is running out.", NAME)
            abort()
            await asyncio.wait([working])
        self.leading = False

    async def _claim(self, within: float) -> bool:
        """Take or renew the Lease, unless it is a rival's."""
        started = monotonic()
        try:
            async with asyncio.timeout(within):
                lease = await self._kube.read(self._namespace)
                if self._is_rivals(lease["spec"]):
                    return False
                await self._kube.write(lease, self._our_claim(lease["spec"]))
        except (KubernetesError, TimeoutError) as error:
            log.warning("Cannot claim the Lease %s. %s", NAME, str(error) or "No answer came in time.")
            return False
        self._renewed_at, self._rival = started, {}
        return True

    def _is_rivals(self, spec: Object) -> bool:
        holder = spec.get("holderIdentity")
        if holder and holder != self._identity:
            if spec != self._rival:
                seconds = spec.get("leaseDurationSeconds", self._timing.duration)
                self._rival, self._rival_until = spec, monotonic() + seconds
        elif spec:
            self._rival, self._rival_until = {}, -math.inf
        # A Lease that was deleted was not released: the rival may still be at work.
        return monotonic() < self._rival_until

    def _our_claim(self, spec: Object) -> Object:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = {"leaseDurationSeconds": math.ceil(self._timing.duration), "renewTime": now}
        if spec.get("holderIdentity") != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            claim |= {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        return claim

    async def _release(self) -> None:
        """Spare the next leader the wait. If this fails, the Lease runs out by itself."""
        # Twice, since a renewal that was cancelled in flight may land between our read and our write.
        for _ in range(2):
            with suppress(KubernetesError, TimeoutError):
                async with asyncio.timeout(self._timing.deadline / 4):
                    lease = await self._kube.read(self._namespace)
                    if lease["spec"].get("holderIdentity") == self._identity:
                        await self._kube.write(lease, {"holderIdentity": ""})
                    return


def _leases(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
