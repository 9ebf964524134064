"""The policy that an action is on, and the way to its broker."""

import time
from collections.abc import Callable
from typing import Any

from poisonpolicy.api.action import DeadLetterAction
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.desk import QueueDesk
from poisonpolicy.brokers.rabbitmq.reading import DeadLetterQueue
from poisonpolicy.controllers.tenants import broker_key
from poisonpolicy.controllers.topology import TopologyController
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Key, Stored
from poisonpolicy.triage.desk import BlockedError, Desk

# A policy may be applied just after its action.
_POLICY_GRACE_SECONDS = 10


class Target:
    def __init__(
        self,
        resources: Resources,
        action: Stored[DeadLetterAction],
        topology_of: Callable[[Key], TopologyController | None],
    ) -> None:
        # Once it is known, a new policy of the same name will not do.
        self.uid: str | None = action.status.get("cursor", {}).get("policyUid")
        self.opened: Desk | None = None
        self._resources = resources
        self._action = action
        self._topology_of = topology_of
        self._noticed_at = time.monotonic()

    def desk(self) -> Desk:
        if self.opened is None:
            if self.ready()[1].spec.topic:
                # An operator with no Kafka policy never loads the client.
                from poisonpolicy.brokers.kafka.triage.desk import TopicDesk

                self.opened = TopicDesk(self.ready)
            else:
                self.opened = QueueDesk(lambda: DeadLetterQueue(*self.ready()), self._action.uid)
        return self.opened

    def on_kafka(self) -> tuple[Any, PoisonPolicy]:
        if "topic" not in (item := self._stored()).spec:
            raise BlockedError(
                f"PoisonPolicy {item.key[1]} is on RabbitMQ, which keeps no history to go back to. "
                "A Rewind is for Kafka."
            )
        return self.ready()

    def ready(self) -> tuple[Any, PoisonPolicy]:
        """Its broker's login, and the policy.

        Only if it is ready: then the dead letters are its own, and no delivery limit can eat what we read.
        """
        item = self._stored()
        name, topology = item.key[1], self._topology_of(broker_key(item))
        outcome = topology.outcomes.get(item.key) if topology else None
        if outcome and outcome.problem:
            raise NotReadyError(
                outcome.problem.reason, f"PoisonPolicy {name} is not ready. {outcome.problem.message}"
            )
        if not (topology and topology.backend and outcome and outcome.policy and outcome.uid == item.uid):
            raise NotReadyError(Reason.QUEUE_NOT_FOUND, f"PoisonPolicy {name} has not been reconciled yet")
        self.uid = item.uid
        return topology.backend.login, outcome.policy

    def _stored(self) -> Stored[PoisonPolicy]:
        name = self._action.spec["policy"]
        item = self._resources.policies.get((self._action.key[0], name))
        if self.uid and (item is None or item.uid != self.uid):
            raise BlockedError(f"PoisonPolicy {name} was deleted while the action ran.")
        if item is None:
            if time.monotonic() - self._noticed_at > _POLICY_GRACE_SECONDS:
                raise BlockedError(f"PoisonPolicy {name} does not exist in this namespace.")
            raise NotReadyError(Reason.QUEUE_NOT_FOUND, f"PoisonPolicy {name} does not exist")
        return item
