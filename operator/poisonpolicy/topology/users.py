"""The broker user of a policy's sidecars, which can touch that policy's queues and nothing else."""

import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.topology.names import Names, digest
from poisonpolicy.topology.objects import Permissions, Put, Step, User
from poisonpolicy.topology.observed import Observed

_SALT_BYTES = 4


@dataclass(frozen=True, slots=True)
class Users:
    """The users that one installation makes for one virtual host. Others may share the broker."""

    installation: str
    vhost: str

    @property
    def tag(self) -> str:
        return f"poisonpolicy-{self.installation}"

    def name(self, namespace: str, policy: str) -> str:
        return f"{namespace}.{policy}.{digest(self.installation, self.vhost)}"

    def existing(self, observed: Observed) -> Iterator[tuple[str, str, User]]:
        """Yield the namespace and name of each user's policy, and the user."""
        for user in (observed.users or {}).values():
            namespace, _, rest = user.name.partition(".")
            policy = rest.rpartition(".")[0]
            if self.tag in user.tags and user.name == self.name(namespace, policy):
                yield namespace, policy, user

    def plan(
        self, policy: PoisonPolicy, password: str, observed: Observed, *, new_password: bool
    ) -> list[Step]:
        if observed.users is None:
            raise NotReadyError(
                Reason.PERMISSION_DENIED,
                "The MessageBroker's user may not create users. Give it the administrator tag, or name a "
                "user for the sidecar in spec.consumer.credentialsSecret.",
            )
        names = Names(policy.queue)
        name = self.name(policy.metadata.namespace, policy.metadata.name)
        user = User(name, (self.tag, policy_tag(policy.metadata.uid)), password)
        readable = "|".join(map(re.escape, (names.queue, names.due, names.suspects, names.head)))
        # The sidecar only counts the wait queues, but from RabbitMQ 4.3 that takes a permission too.
        readable += f"|{re.escape(names.wait_prefix)}[0-9hms]+"
        permissions = Permissions(user.name, "^$", f"^{re.escape(names.exchange)}$", f"^({readable})$")
        found = observed.users.get(user.name)
        if not found or set(found.tags) != set(user.tags):
            # An earlier policy's user of this name has been removed since the look, with its permissions.
            return [Put(user), Put(permissions)]
        steps: list[Step] = []
        if new_password or not _may_have(found, password):
            steps.append(Put(user))
        if observed.permissions.get(user.name) != permissions:
            steps.append(Put(permissions))
        return steps


def policy_tag(uid: str) -> str:
    """Tells a policy's user from that of a deleted policy of the same name."""
    return f"poisonpolicy-for-{digest(uid)}"


def _may_have(user: User, password: str) -> bool:
    """Check the password against the broker's hash, so that checking takes neither a write nor a login."""
    algorithm = user.hash_algorithm.removeprefix("rabbit_password_hashing_")
    if user.password_hash is None or algorithm not in hashlib.algorithms_guaranteed:
        return True
    stored = base64.b64decode(user.password_hash)
    salt = stored[:_SALT_BYTES]
    return stored == salt + hashlib.new(algorithm, salt + password.encode()).digest()
