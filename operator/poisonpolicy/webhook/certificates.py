"""The webhook's own certificate authority. No I/O and no clock.

The API server must trust an authority before any replica presents a certificate signed by it. So a new
authority joins the bundle first, signs only after `SETTLING_TIME`, and the old one stays until it expires.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFETIME = timedelta(days=3650)
SERVER_LIFETIME = timedelta(days=365)
SETTLING_TIME = timedelta(minutes=10)
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, certificate: bytes, key: bytes) -> Self:
        loaded = x509.load_pem_x509_certificate(certificate)
        private = serialization.load_pem_private_key(key, password=None)
        if not isinstance(private, ec.EllipticCurvePrivateKey) or private.public_key() != loaded.public_key():
            raise ValueError("the key is not the certificate's")
        return cls(loaded, private)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


@dataclass(frozen=True, slots=True)
class Certificates:
    authority: Identity
    retired: tuple[x509.Certificate, ...]
    server: Identity

    @classmethod
    def issue(cls, names: Collection[str], now: datetime) -> Self:
        authority = _issue_authority(now)
        return cls(authority, (), _issue_server(authority, {_general_name(name) for name in names}, now))

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self | None:
        """None if they are missing or damaged."""
        try:
            bundle = x509.load_pem_x509_certificates(files["ca.crt"])
            server = Identity.from_pem(files["tls.crt"], files["tls.key"])
            _names(server.certificate)
            return cls(Identity.from_pem(_pem(bundle[0]), files["ca.key"]), tuple(bundle[1:]), server)
        except (KeyError, ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
            return None

    def to_files(self) -> dict[str, bytes]:
        return {
            "ca.crt": b"".join(map(_pem, (self.authority.certificate, *self.retired))),
            "ca.key": self.authority.key_pem,
            "tls.crt": _pem(self.server.certificate),
            "tls.key": self.server.key_pem,
        }

    def renewed(self, names: Collection[str], now: datetime) -> Self:
        """These certificates, with whatever is due at `now` replaced."""
        authority, retired = self.authority, self.retired
        if _is_due(authority.certificate, now):
            authority, retired = _issue_authority(now), (authority.certificate, *retired)
        retired = tuple(each for each in retired if now < each.not_valid_after_utc)
        renewed = replace(self, authority=authority, retired=retired)

        server = self.server.certificate
        # Names are only ever added, so replicas that were given different ones do not undo each other.
        wanted = _names(server) | {_general_name(name) for name in names}
        if wanted == _names(server):
            if _signed(server, authority.certificate) and not _is_due(server, now):
                return renewed
            settling = now < authority.certificate.not_valid_before_utc + _CLOCK_SKEW + SETTLING_TIME
            valid = server.not_valid_before_utc <= now < server.not_valid_after_utc
            if settling and valid and any(_signed(server, old) for old in retired):
                return renewed
        return replace(renewed, server=_issue_server(authority, wanted, now))


def _is_due(certificate: x509.Certificate, now: datetime) -> bool:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return not start <= now < start + (end - start) * 2 / 3


def _signed(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, InvalidSignature):
        return False
    return True


def _names(certificate: x509.Certificate) -> set[x509.GeneralName]:
    return set(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def _issue_authority(now: datetime) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _subject(f"poisonpolicy webhook CA {now:%Y-%m-%dT%H:%M:%SZ}")
    signs_certificates = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        _draft(subject, key, now, AUTHORITY_LIFETIME)
        .issuer_name(subject)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .sign(key, hashes.SHA256())
    )
    return Identity(certificate, key)


def _issue_server(authority: Identity, names: set[x509.GeneralName], now: datetime) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    certificate = (
        _draft(_subject("poisonpolicy webhook"), key, now, SERVER_LIFETIME)
        .issuer_name(authority.certificate.subject)
        .add_extension(signer, critical=False)
        .add_extension(x509.SubjectAlternativeName(sorted(names, key=repr)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority.key, hashes.SHA256())
    )
    return Identity(certificate, key)


def _subject(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
