"""The Secret that a policy's sidecars mount, and the broker user whose password is in it."""

import secrets
from dataclasses import dataclass

from poisonpolicy.api.consumer import Consumer
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import CA_KEY, PASSWORD_KEY, USERNAME_KEY, secret_name
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.controllers.credentials import read_credentials, read_identity
from poisonpolicy.kube.client import MANAGER, Kube, Object, encoded, secret_data
from poisonpolicy.kube.store import Stored
from poisonpolicy.topology import resolve
from poisonpolicy.topology.objects import Step
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.users import Users

# A Secret's type cannot be edited, so it marks ours for good, whatever becomes of labels and owners.
SECRET_TYPE = "poisonpolicy.dev/sidecar"

_MANAGED_BY = {"app.kubernetes.io/managed-by": MANAGER}


@dataclass(frozen=True, slots=True)
class SecretPlan:
    username: str
    # To take first, so that the Secret never holds a password that the broker does not know.
    user_steps: list[Step]
    data: dict[str, bytes]
    # None when the Secret is right as it is.
    to_write: Object | None


async def plan_secret(
    kube: Kube, item: Stored[PoisonPolicy], consumer: Consumer, login: Login, users: Users, observed: Observed
) -> SecretPlan:
    policy, (namespace, name) = item.model, item.key
    existing = await kube.secret(namespace, secret_name(name))
    if existing and existing["type"] != SECRET_TYPE:
        raise NotReadyError(
            Reason.SECRET_CONFLICT,
            f"Secret {secret_name(name)} was not made by poisonpolicy. Remove it, or rename the policy.",
        )
    stored = secret_data(existing or {})

    user_steps = []
    if consumer.credentials_secret:
        username, password = await read_credentials(kube, namespace, consumer.credentials_secret)
    else:
        username = users.name(namespace, name)
        kept = _kept_password(stored, username)
        password = kept or secrets.token_urlsafe(32)
        user_steps = users.plan(policy, password, observed, new_password=not kept)

    data = resolve.secret_data(policy, consumer, login.spec, username, password)
    data |= await read_identity(kube, namespace, consumer.client_certificate_secret)
    if login.ca and login.spec.tls:
        data[CA_KEY] = login.ca
    secret = _secret(item, existing, data)
    return SecretPlan(username, user_steps, data, None if secret == existing else secret)


async def restore_user(kube: Kube, policy: PoisonPolicy, users: Users, observed: Observed) -> list[Step]:
    """The steps that make the login in the Secret work again, if it is of a user that we made."""
    namespace, name = policy.metadata.namespace, policy.metadata.name
    existing = await kube.secret(namespace, secret_name(name))
    if existing is None or existing["type"] != SECRET_TYPE:
        return []
    password = _kept_password(secret_data(existing), users.name(namespace, name))
    return users.plan(policy, password, observed, new_password=False) if password else []


async def remove_secret(kube: Kube, item: Stored[PoisonPolicy]) -> None:
    namespace, name = item.key
    existing = await kube.secret(namespace, secret_name(name))
    if existing and existing["type"] == SECRET_TYPE:
        await kube.delete_secret(existing)


def _kept_password(stored: dict[str, bytes], username: str) -> str | None:
    """The Secret is the password's only home, so editing it there changes it on the broker."""
    password = stored.get(PASSWORD_KEY, b"").decode(errors="replace")
    usable = stored.get(USERNAME_KEY) == username.encode() and password.isascii() and password.isprintable()
    return password if usable else None


def _secret(item: Stored[PoisonPolicy], existing: Object | None, data: dict[str, bytes]) -> Object:
    namespace, name = item.key
    secret = existing or {
        "metadata": {"namespace": namespace, "name": secret_name(name)},
        "type": SECRET_TYPE,
    }
    owner = {key: value for key, value in item.reference.items() if key != "namespace"} | {"controller": True}
    metadata = {"labels": secret["metadata"].get("labels", {}) | _MANAGED_BY, "ownerReferences": [owner]}
    return secret | {"metadata": secret["metadata"] | metadata, "data": encoded(data)}
