"""Secrets that users name. Each is read from the namespace of the resource that names it, and no other."""

from poisonpolicy.api.broker import KafkaSpec, MessageBroker
from poisonpolicy.api.model import SecretReference
from poisonpolicy.api.settings import CA_KEY, CERTIFICATE_KEY, PASSWORD_KEY, PRIVATE_KEY_KEY, USERNAME_KEY
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.kafka.endpoint import Endpoint
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.kube.client import Kube, secret_data


async def broker_login(kube: Kube, broker: MessageBroker) -> Login | Endpoint:
    namespace, spec = broker.metadata.namespace, broker.spec.rabbitmq or broker.spec.kafka
    assert spec
    username = password = None
    if reference := spec.credentials_secret:
        username, password = await read_credentials(kube, namespace, reference)
    authority = (await _read(kube, namespace, spec.ca_secret, CA_KEY)).get(CA_KEY)
    identity = await read_identity(kube, namespace, spec.client_certificate_secret)
    if isinstance(spec, KafkaSpec):
        pems = (authority, identity.get(CERTIFICATE_KEY), identity.get(PRIVATE_KEY_KEY))
        texts = (pem.decode(errors="replace") if pem else None for pem in pems)
        return Endpoint(spec.endpoints, spec.tls, spec.sasl_mechanism, username, password, *texts)
    assert username is not None and password is not None
    if ":" in username:
        raise NotReadyError(
            Reason.INVALID_SECRET,
            f"Secret {namespace}/{spec.credentials_secret.name} has a username with a colon, which HTTP's "
            "basic authentication cannot carry. Correct it.",
        )
    return Login(spec, username, password, authority, b"\n".join(identity.values()) or None)


async def read_credentials(kube: Kube, namespace: str, reference: SecretReference) -> tuple[str, str]:
    data = await _read(kube, namespace, reference, USERNAME_KEY, PASSWORD_KEY)
    try:
        # A Secret made from a file, or with `echo | base64`, ends in a line break.
        username, password = (value.decode().rstrip("\r\n") for value in data.values())
    except UnicodeDecodeError:
        raise NotReadyError(
            Reason.INVALID_SECRET,
            f"Secret {namespace}/{reference.name} has a username or password that is not UTF-8 text. "
            "Correct it.",
        ) from None
    return username, password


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
