"""A private certificate authority, for the tests' servers and their clients."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string("CN=authority")
        signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, None), signs_certificates)

    def issue(self, name, address="127.0.0.1"):
        """The keys of a TLS Secret."""
        key = ec.generate_private_key(ec.SECP256R1())
        reached_at = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        return {"tls.crt": self._sign(subject, key, reached_at), "tls.key": private.decode()}

    def write_server_files(self, folder):
        """ca.crt, tls.crt and tls.key."""
        for name, text in (self.issue("server") | {"ca.crt": self.pem}).items():
            (folder / name).write_text(text)

    def _sign(self, subject, key, *extensions):
        now, day, serial = datetime.now(UTC), timedelta(1), x509.random_serial_number()
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(), serial, now - day, now + day)
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()
