"""How to reach a Kafka cluster, as the settings that every kind of client shares."""

from dataclasses import dataclass, field
from typing import Any

from poisonpolicy.api.settings import SaslMechanism


@dataclass(frozen=True, slots=True)
class Endpoint:
    addresses: tuple[tuple[str, int], ...]
    tls: bool = False
    sasl: SaslMechanism | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    # In PEM. With no `ca`, the system's authorities are trusted.
    ca: str | None = field(default=None, repr=False)
    certificate: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)

    def client_settings(self, client_id: str) -> dict[str, Any]:
        protocol = "ssl" if self.tls else "plaintext"
        settings = {
            "bootstrap.servers": ",".join(
                f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.addresses
            ),
            "client.id": client_id,
            "security.protocol": f"sasl_{protocol}" if self.sasl else protocol,
            "sasl.mechanism": self.sasl,
            "sasl.username": self.username,
            "sasl.password": self.password,
            "ssl.ca.pem": self.ca,
            "ssl.certificate.pem": self.certificate,
            "ssl.key.pem": self.private_key,
            "allow.auto.create.topics": False,
        }
        return {name: value for name, value in settings.items() if value is not None}
