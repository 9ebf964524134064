"""Everything that writes, to brokers or to our resources, as one unit that can be cancelled and run again."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import REGISTRY

from poisonpolicy.controllers.actions import ActionController
from poisonpolicy.controllers.conditions import Counts
from poisonpolicy.controllers.metrics import StateMetrics
from poisonpolicy.controllers.outcome import Outcome
from poisonpolicy.controllers.sharing import rest_after
from poisonpolicy.controllers.status import StatusController
from poisonpolicy.controllers.tenants import broker_key
from poisonpolicy.controllers.topology import TopologyController
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Key
from poisonpolicy.topology.names import digest
from poisonpolicy.triage.rewinds import requested

_RESTART_SECONDS = 5

log = logging.getLogger(__name__)


class Writers:
    def __init__(self, resources: Resources, namespace: str) -> None:
        self._resources = resources
        self._namespace = namespace
        self._brokers: dict[Key, tuple[TopologyController, StatusController]] = {}
        self._actions = ActionController(resources, self._topology_of)

    async def run(self) -> None:
        """Keep a pair of controllers for each broker that exists or that a policy refers to."""
        resources = self._resources
        await resources.loaded.wait()
        installation = digest(resources.cluster_id, self._namespace)
        metrics = StateMetrics(self._policies, self._broker_outcomes)
        REGISTRY.register(metrics)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._actions.run())
                while True:
                    resources.changed.clear()
                    assigned = defaultdict(list)
                    for item in resources.policies:
                        assigned[broker_key(item)].append(item)
                    for key in {
                        *assigned,
                        *(broker.key for broker in resources.brokers),
                    } - self._brokers.keys():
                        topology = TopologyController(resources, key, installation)
                        status = StatusController(resources, topology, self._actions)
                        self._brokers[key] = topology, status
                        tasks.create_task(self._serve(key))
                    rewinds = requested((it.spec, it.status) for it in resources.actions)
                    for key, (topology, _) in self._brokers.items():
                        topology.assign(assigned[key], rewinds)
                    await rest_after(sum(map(len, assigned.values())))
                    await resources.changed.wait()
        finally:
            REGISTRY.unregister(metrics)
            self._brokers.clear()

    async def _serve(self, key: Key) -> None:
        topology, status = self._brokers[key]
        try:
            async with asyncio.TaskGroup() as tasks:
                writing = tasks.create_task(status.run())
                await topology.run()
                writing.cancel()
        except Exception:
            # Whatever one broker answers, the others carry on.
            log.exception("The controllers of MessageBroker %s failed, and will restart", "/".join(key))
            await asyncio.sleep(_RESTART_SECONDS)
        del self._brokers[key]
        self._resources.changed.set()

    def _topology_of(self, broker: Key) -> TopologyController | None:
        return self._brokers[broker][0] if broker in self._brokers else None

    def _policies(self) -> Iterator[tuple[Key, Outcome, Counts]]:
        for topology, status in self._brokers.values():
            for key, outcome in topology.outcomes.items():
                yield key, outcome, status.counts(outcome)

    def _broker_outcomes(self) -> Iterator[tuple[Key, Outcome]]:
        for key, (topology, _) in self._brokers.items():
            if topology.broker_outcome and self._resources.brokers.get(key):
                yield key, topology.broker_outcome
