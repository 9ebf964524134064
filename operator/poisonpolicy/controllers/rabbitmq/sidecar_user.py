"""The broker user of a policy's sidecars, and the keys of the Secret that holds its password."""

import secrets
from dataclasses import dataclass

from poisonpolicy.api.consumer import Consumer
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import PASSWORD_KEY, USERNAME_KEY, secret_name
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.controllers.credentials import read_credentials
from poisonpolicy.controllers.sidecar_secret import SECRET_TYPE, certificates, own_secret
from poisonpolicy.kube.client import Kube, Object, secret_data
from poisonpolicy.kube.store import Stored
from poisonpolicy.topology import resolve
from poisonpolicy.topology.objects import Step
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.users import Users


@dataclass(frozen=True, slots=True)
class SecretPlan:
    username: str
    # To take first, so that the Secret never holds a password that the broker does not know.
    user_steps: list[Step]
    data: dict[str, bytes]
    existing: Object | None


async def plan_secret(
    kube: Kube, item: Stored[PoisonPolicy], consumer: Consumer, login: Login, users: Users, observed: Observed
) -> SecretPlan:
    policy, (namespace, name) = item.model, item.key
    existing = await own_secret(kube, item)
    stored = secret_data(existing or {})

    user_steps = []
    if consumer.credentials_secret:
        username, password = await read_credentials(kube, namespace, consumer.credentials_secret)
    else:
        username = users.name(namespace, name)
        kept = _kept_password(stored, username)
        password = kept or secrets.token_urlsafe(32)
        user_steps = users.plan(policy, password, observed, new_password=not kept)

    data = resolve.secret_data(policy, consumer, login.spec, (username, password), observed)
    data |= await certificates(kube, namespace, consumer, login.ca if login.spec.tls else None)
    return SecretPlan(username, user_steps, data, existing)


async def restore_user(kube: Kube, policy: PoisonPolicy, users: Users, observed: Observed) -> list[Step]:
    """The steps that make the login in the Secret work again, if it is of a user that we made."""
    namespace, name = policy.metadata.namespace, policy.metadata.name
    existing = await kube.secret(namespace, secret_name(name))
    if existing is None or existing["type"] != SECRET_TYPE:
        return []
    password = _kept_password(secret_data(existing), users.name(namespace, name))
    return users.plan(policy, password, observed, new_password=False) if password else []


def _kept_password(stored: dict[str, bytes], username: str) -> str | None:
    """The Secret is the password's only home, so editing it there changes it on the broker."""
    password = stored.get(PASSWORD_KEY, b"").decode(errors="replace")
    usable = stored.get(USERNAME_KEY) == username.encode() and password.isascii() and password.isprintable()
    return password if usable else None
