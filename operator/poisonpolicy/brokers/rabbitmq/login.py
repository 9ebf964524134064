"""How the operator signs in to a broker."""

import ssl
import tempfile
from dataclasses import dataclass, field
from functools import cached_property

from poisonpolicy.api.broker import RabbitMQSpec
from poisonpolicy.api.status import NotReadyError, Reason


@dataclass(frozen=True)
class Login:
    spec: RabbitMQSpec
    username: str
    password: str = field(repr=False)
    ca: bytes | None = None
    # A certificate chain and its private key, as PEM.
    identity: bytes | None = field(default=None, repr=False)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=self.ca.decode() if self.ca else None)
            if self.identity:
                # The ssl module reads keys only from files.
                with tempfile.NamedTemporaryFile(buffering=0) as file:
                    file.write(self.identity)
                    context.load_cert_chain(file.name, password="")
        except (ssl.SSLError, ValueError, TypeError) as error:
            raise NotReadyError(
                Reason.INVALID_SECRET,
                "The MessageBroker's caSecret or clientCertificateSecret does not hold valid PEM, or its key "
                "is encrypted or belongs to another certificate.",
            ) from error
        return context


def unreachable(what: str, error: BaseException) -> NotReadyError:
    """The wording stays the same from one try to the next, since each change is a write to status."""
    cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", None) or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        detail = f"its certificate is not trusted ({cause.verify_message}). Check spec.rabbitmq.caSecret"
    elif isinstance(cause, ssl.SSLError):
        detail = "the TLS handshake failed. Check spec.rabbitmq.tls and clientCertificateSecret"
    else:
        detail = "it does not answer. Check the address, the network and the broker"
    return NotReadyError(Reason.BROKER_UNREACHABLE, f"Cannot use {what}: {detail}.")
