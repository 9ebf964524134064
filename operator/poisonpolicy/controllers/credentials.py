"""Secrets that users name. Each is read from the namespace of the resource that names it, and no other."""

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.model import SecretReference
from poisonpolicy.api.settings import CA_KEY, CERTIFICATE_KEY, PASSWORD_KEY, PRIVATE_KEY_KEY, USERNAME_KEY
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.kube.client import Kube, secret_data


async def broker_login(kube: Kube, broker: MessageBroker) -> Login:
    namespace, spec = broker.metadata.namespace, broker.spec.rabbitmq
    username, password = await read_credentials(kube, namespace, spec.credentials_secret)
    authority = await _read(kube, namespace, spec.ca_secret, CA_KEY)
    identity = await read_identity(kube, namespace, spec.client_certificate_secret)
    return Login(spec, username, password, authority.get(CA_KEY), b"\n".join(identity.values()) or None)


async def read_credentials(kube: Kube, namespace: str, reference: SecretReference) -> tuple[str, str]:
    data = await _read(kube, namespace, reference, USERNAME_KEY, PASSWORD_KEY)
    try:
        # A Secret made from a file, or with `echo | base64`, ends in a line break.
        username, password = (value.decode().rstrip("\r\n") for value in data.values())
    except UnicodeDecodeError:
        fault = "a username or password that is not UTF-8 text"
    else:
        if ":" not in username:
            return username, password
        fault = "a username with a colon, which HTTP's basic authentication cannot carry"
    raise NotReadyError(
        Reason.INVALID_SECRET, f"Secret {namespace}/{reference.name} has {fault}. Correct it."
    )


async def read_identity(kube: Kube, namespace: str, reference: SecretReference | None) -> dict[str, bytes]:
    return await _read(kube, namespace, reference, CERTIFICATE_KEY, PRIVATE_KEY_KEY)


async def _read(
    kube: Kube, namespace: str, reference: SecretReference | None, *keys: str
) -> dict[str, bytes]:
    if reference is None:
        return {}
    secret = await kube.secret(namespace, reference.name)
    if secret is None:
        raise NotReadyError(
            Reason.SECRET_NOT_FOUND,
            f"Secret {namespace}/{reference.name} does not exist. Create it with {' and '.join(keys)}.",
        )
    data = secret_data(secret)
    for key in keys:
        if not data.get(key):
            raise NotReadyError(
                Reason.INVALID_SECRET, f"Secret {namespace}/{reference.name} has no {key}. Add it."
            )
    return {key: data[key] for key in keys}
