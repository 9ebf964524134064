"""The Secret that a policy's sidecars mount."""

from dataclasses import dataclass

from poisonpolicy.api.consumer import Consumer
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import CA_KEY, secret_name
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.controllers.credentials import read_identity
from poisonpolicy.kube.client import MANAGER, Kube, Object, encoded
from poisonpolicy.kube.store import Stored
from poisonpolicy.topology.names import digest

# A Secret's type cannot be edited, so it marks ours for good, whatever becomes of labels and owners.
SECRET_TYPE = "poisonpolicy.dev/sidecar"

_MANAGED_BY = {"app.kubernetes.io/managed-by": MANAGER}


@dataclass(frozen=True, slots=True)
class Written:
    """What became of a Secret."""

    fingerprint: str
    changed: bool

    def is_repair_of(self, earlier: "Written | None") -> bool:
        """Otherwise a write follows a change to the broker's address, say, or to a certificate."""
        return self.changed and earlier is not None and earlier.fingerprint == self.fingerprint


async def own_secret(kube: Kube, item: Stored[PoisonPolicy]) -> Object | None:
    namespace, name = item.key
    existing = await kube.secret(namespace, secret_name(name))
    if existing and existing["type"] != SECRET_TYPE:
        raise NotReadyError(
            Reason.SECRET_CONFLICT,
            f"Secret {secret_name(name)} was not made by poisonpolicy. Remove it, or rename the policy.",
        )
    return existing


async def certificates(kube: Kube, namespace: str, consumer: Consumer, ca: bytes | None) -> dict[str, bytes]:
    """The sidecar's own identity, and the authority to trust."""
    identity = await read_identity(kube, namespace, consumer.client_certificate_secret)
    return identity | ({CA_KEY: ca} if ca else {})


async def ensure_secret(
    kube: Kube, item: Stored[PoisonPolicy], existing: Object | None, data: dict[str, bytes]
) -> Written:
    secret = _secret(item, existing, data)
    if changed := secret != existing:
        await kube.put_secret(secret)
    return Written(digest(repr(data)), changed)


async def remove_secret(kube: Kube, item: Stored[PoisonPolicy]) -> None:
    namespace, name = item.key
    existing = await kube.secret(namespace, secret_name(name))
    if existing and existing["type"] == SECRET_TYPE:
        await kube.delete_secret(existing)


def _secret(item: Stored[PoisonPolicy], existing: Object | None, data: dict[str, bytes]) -> Object:
    namespace, name = item.key
    secret = existing or {
        "metadata": {"namespace": namespace, "name": secret_name(name)},
        "type": SECRET_TYPE,
    }
    owner = {key: value for key, value in item.reference.items() if key != "namespace"} | {"controller": True}
    metadata = {"labels": secret["metadata"].get("labels", {}) | _MANAGED_BY, "ownerReferences": [owner]}
    return secret | {"metadata": secret["metadata"] | metadata, "data": encoded(data)}
