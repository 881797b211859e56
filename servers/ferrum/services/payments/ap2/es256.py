"""All signing and verifying, and the only module that uses python-jose.

That library ignores `crit`, takes padded signatures, and takes a P-384 key for ES256. So it gets
nothing but checked P-256 keys and checked tokens, and judges the signature alone.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jose import jws
from jose.backends.cryptography_backend import CryptographyECKey
from jose.exceptions import JOSEError

from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2.encoding import (
    b64,
    canonical_json,
    compact_json,
    digest,
    from_b64,
    strict_json,
)
from ferrum.services.payments.ap2.refusal import RefusedError, quoted

MAX_TOKEN_LENGTH = 128 * 1024
_ALGORITHM = "ES256"
_CURVE = ec.SECP256R1()
_MEMBERS = {"kty", "crv", "x", "y", "kid", "alg", "use", "key_ops", "x5u", "x5c", "x5t", "x5t#S256"}


class PublicKey:
    """A P-256 key, from its JWK. Raises InvalidArgumentError for any other, or a private one."""

    def __init__(self, jwk: Mapping[str, Any]) -> None:
        try:
            point = ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, _point(jwk))
        except ValueError as error:
            raise InvalidArgumentError(f"this is no public key for ES256: {error}") from error
        self.jwk = dict(jwk)
        self.kid: str = jwk.get("kid", "")
        self._key = CryptographyECKey(point, _ALGORITHM)

    @cached_property
    def thumbprint(self) -> str:
        """RFC 7638's: the same whatever the key is called."""
        required = {name: self.jwk[name] for name in ("crv", "kty", "x", "y")}
        return digest(canonical_json(required).decode())


class PrivateKey:
    """A new key, or with `secret` the one that had it."""

    def __init__(self, kid: str = "", secret: bytes | None = None) -> None:
        if secret is None:
            key = ec.generate_private_key(_CURVE)
        else:
            key = ec.derive_private_key(int.from_bytes(secret), _CURVE)
        point = key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        jwk = {"kty": "EC", "crv": "P-256", "x": b64(point[1:33]), "y": b64(point[33:])}
        self.public = PublicKey(jwk | {"kid": kid or PublicKey(jwk).thumbprint})
        self.secret = key.private_numbers().private_value.to_bytes(32)
        self._key = CryptographyECKey(key, _ALGORITHM)

    def sign(self, claims: Mapping[str, Any], typ: str = "JWT") -> str:
        """A compact JWS. Its signature is randomised, so nobody can guess its hash."""
        header = {"typ": typ, "kid": self.public.kid}
        return jws.sign(compact_json(claims), self._key, header, _ALGORITHM)


@dataclass(frozen=True)
class Jwt:
    text: str
    header: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> Self:
        check_form(text)
        if text.count(".") != 2:
            raise RefusedError("malformed", "a JWT has three parts, with dots between them")
        return cls(text, _object(text.partition(".")[0], "header"))

    @property
    def signed_part(self) -> str:
        """What names a token. Anyone can turn its signature into a second valid one."""
        return self.text.rpartition(".")[0]

    def signer_among(self, trusted: Iterable[PublicKey]) -> PublicKey:
        """By `kid` alone: a key that the token brings along is never used."""
        kid = self.header.get("kid", "")
        if key := next((key for key in trusted if key.kid == kid), None):
            return key
        raise RefusedError("untrusted_issuer", f"the key {quoted(kid)} isn't trusted for this")

    def check_header(self) -> None:
        if (algorithm := self.header.get("alg")) != _ALGORITHM:
            raise RefusedError("signature", f"the algorithm is {quoted(algorithm)}, not ES256")
        if "crit" in self.header or "b64" in self.header:
            raise RefusedError("signature", "the header asks for an extension, and none is known")

    def verified_claims(self, key: PublicKey) -> dict[str, Any]:
        self.check_header()
        try:
            from_b64(self.text.rpartition(".")[2])
            jws.verify(self.text, key._key, [_ALGORITHM])
        except (JOSEError, ValueError):
            signer = f"the key {quoted(key.kid)}" if key.kid else "the expected key"
            raise RefusedError("signature", f"the token isn't as {signer} signed it") from None
        return self.unverified_claims()

    def unverified_claims(self) -> dict[str, Any]:
        return _object(self.text.split(".")[1], "payload")


def check_form(token: str) -> None:
    if len(token) > MAX_TOKEN_LENGTH:
        raise RefusedError("too_large", f"a token may have {MAX_TOKEN_LENGTH:,} characters")
    if not token.isascii():
        raise RefusedError("malformed", "a token has only ASCII characters")


def keys_in(document: Any) -> list[PublicKey]:
    """Of a JWKS, a list of JWKs or a JWK. Keys of other kinds are passed over."""
    jwks = document.get("keys", [document]) if isinstance(document, dict) else document
    if not isinstance(jwks, list):
        raise InvalidArgumentError("keys must be a JWKS, a list of JWKs or a JWK")
    return [PublicKey(jwk) for jwk in jwks if not _is_of_another_kind(jwk)]


def _is_of_another_kind(jwk: Any) -> bool:
    if not (isinstance(jwk, dict) and "kty" in jwk):
        return False
    kind = (jwk.get("crv"), jwk.get("use", "sig"), jwk.get("alg", _ALGORITHM))
    return kind != ("P-256", "sig", _ALGORITHM)


def _point(jwk: Any) -> bytes:
    if not isinstance(jwk, Mapping):
        raise ValueError("a JWK is an object")
    if (jwk.get("kty"), jwk.get("crv"), jwk.get("alg", _ALGORITHM)) != ("EC", "P-256", _ALGORITHM):
        raise ValueError("it must have the kty EC, the crv P-256, and no other alg")
    if "d" in jwk:
        raise ValueError("it holds the private key too")
    if other := jwk.keys() - _MEMBERS:
        raise ValueError(f"it has the unknown member {quoted(min(other))}")
    operations = jwk.get("key_ops", ["verify"])
    if jwk.get("use", "sig") != "sig" or not isinstance(operations, list):
        raise ValueError("it isn't meant for signatures")
    if "verify" not in operations:
        raise ValueError("its key_ops lack verify")
    x, y, kid = jwk.get("x"), jwk.get("y"), jwk.get("kid", "")
    if not (isinstance(x, str) and isinstance(y, str) and len(x) == len(y) == 43):
        raise ValueError("x and y must have 43 characters each")
    if not isinstance(kid, str):
        raise ValueError("its kid must be text")
    return b"\x04" + from_b64(x) + from_b64(y)


def _object(part: str, name: str) -> dict[str, Any]:
    try:
        value = strict_json(from_b64(part).decode())
    except ValueError as error:
        raise RefusedError("malformed", f"a JWT's {name} can't be read: {error}") from error
    if not isinstance(value, dict):
        raise RefusedError("malformed", f"a JWT's {name} must be an object")
    return value
