"""A Peek's result travels in status, sealed with HPKE (RFC 9180) to a key that only its asker has."""

import json
from base64 import b64decode, b64encode
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite

_SUITE = Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.CHACHA20_POLY1305)
_INFO = b"poisonpolicy.dev/peek"


def encoded(result: object) -> bytes:
    return json.dumps(result, separators=(",", ":")).encode()


def seal(result: object, public_key: str) -> str:
    """Raises ValueError for a key that nothing can be sealed to."""
    key = X25519PublicKey.from_public_bytes(b64decode(public_key))
    return b64encode(_SUITE.encrypt(encoded(result), key, info=_INFO)).decode()


class OneTimeKey:
    def __init__(self) -> None:
        self._private = X25519PrivateKey.generate()
        self.public = b64encode(self._private.public_key().public_bytes_raw()).decode()

    def unseal(self, sealed: str) -> dict[str, Any]:
        return dict(json.loads(_SUITE.decrypt(b64decode(sealed), self._private, info=_INFO)))
