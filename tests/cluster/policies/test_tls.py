"""A broker behind TLS, with a private authority and client certificates."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from poisonpolicy.api.settings import Settings
from tests.support.policies import SIDECAR, message, secret
from tests.support.relay import Relay
from tests.support.waiting import eventually


def self_signed(name):
    """The keys of a TLS Secret. The certificate is its own authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {"tls.crt": certificate.public_bytes(pem).decode(), "tls.key": private.decode()}


def test_mutual_tls_works_and_the_operators_key_stays_out_of_the_sidecars_secret(bare_team, tmp_path):
    team, rabbitmq = bare_team, bare_team.vhost.rabbitmq
    server, operator, sidecar = map(self_signed, ("server", "operator", "sidecar"))
    (tmp_path / "server.pem").write_text("".join(server.values()))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=operator["tls.crt"])
    context.load_cert_chain(tmp_path / "server.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    team.kubectl.apply(
        secret("ca", **{"ca.crt": server["tls.crt"]}),
        secret("garbage", **{"ca.crt": "not PEM"}),
        secret("operator", **operator),
        secret("sidecar", **sidecar),
    )
    with (
        Relay(rabbitmq.amqp_port, context) as amqp,
        Relay(rabbitmq.management_port, context) as management,
        Relay(rabbitmq.amqp_port) as dead,
    ):
        dead.refuse()
        fields = {
            "addresses": [f"127.0.0.1:{dead.port}", f"127.0.0.1:{amqp.port}"],
            "managementUrl": f"https://127.0.0.1:{management.port}",
            "tls": True,
        }
        team.kubectl.apply(*team.broker(**fields))
        assert "not trusted" in message(team.wait("rabbitmq", "BrokerUnreachable", kind="mb"))
        team.kubectl.apply(*team.broker(**fields, caSecret={"name": "garbage"}))
        team.wait("rabbitmq", "InvalidSecret", kind="mb")
        fields["caSecret"] = {"name": "ca"}
        team.kubectl.apply(*team.broker(**fields))
        team.wait("rabbitmq", "BrokerUnreachable", kind="mb")

        team.kubectl.apply(*team.broker(**fields, clientCertificateSecret={"name": "operator"}))
        team.apply("orders", consumer=SIDECAR)
        team.wait("orders", deadLetters=0)
        keys = team.secret("orders")
        assert (keys["ca.crt"], "tls.key" in keys) == (server["tls.crt"], False)
        assert Settings.from_json(keys["settings.json"]).rabbitmq.tls
        team.apply("orders", consumer=SIDECAR | {"clientCertificateSecret": {"name": "sidecar"}})
        eventually(lambda: sidecar.items() <= team.secret("orders").items())
