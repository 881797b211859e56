"""Selective disclosure for JWTs, with key binding (RFC 9901)."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.encoding import (
    MAX_DEPTH,
    b64,
    compact_json,
    digest,
    from_b64,
    strict_json,
)
from ferrum.services.payments.ap2.es256 import Jwt, PrivateKey, PublicKey, check_form
from ferrum.services.payments.ap2.refusal import RefusedError, quoted

Path = tuple[str | int, ...]
"""A place in the disclosed claims, such as `("address", "lines", 0)`."""

_HASH = "sha-256"
_RESERVED = ("_sd", "...")
_CONTAINERS = (dict, list)


@dataclass(frozen=True)
class Disclosable:
    """A member or an element that the holder may withhold."""

    value: Any


@dataclass(frozen=True)
class Disclosed:
    claims: dict[str, Any]
    sources: dict[Path, str]
    """The disclosure behind each place that has one."""
    gaps: set[Path]
    """The arrays of which some element is withheld."""


@dataclass(frozen=True)
class SdJwt:
    jwt: Jwt
    disclosures: tuple[str, ...]

    @classmethod
    def issue(cls, claims: Mapping[str, Any], key: PrivateKey, typ: str = "dc+sd-jwt") -> Self:
        disclosures: list[str] = []
        payload = _conceal(dict(claims), disclosures) | {"_sd_alg": _HASH}
        return cls(Jwt.parse(key.sign(payload, typ)), tuple(disclosures))

    @classmethod
    def parse(cls, text: str) -> Self:
        check_form(text)
        if not text.endswith("~"):
            raise RefusedError("malformed", "an SD-JWT ends in ~")
        jwt, *disclosures = text[:-1].split("~")
        return cls(Jwt.parse(jwt), tuple(disclosures))

    def __str__(self) -> str:
        return "~".join((self.jwt.text, *self.disclosures, ""))

    def verify(self, key: PublicKey) -> Disclosed:
        return _Resolver(self.disclosures).resolve(self.jwt.verified_claims(key))

    def unverified(self) -> Disclosed:
        return _Resolver(self.disclosures).resolve(self.jwt.unverified_claims())

    def withholding(self, paths: Iterable[Path]) -> Self:
        """This token without what can be withheld at and under these places."""
        hidden = set(paths)
        kept = {
            disclosure
            for path, disclosure in self.unverified().sources.items()
            if not any(path[:length] in hidden for length in range(len(path) + 1))
        }
        return replace(self, disclosures=tuple(one for one in self.disclosures if one in kept))

    def bound(self, holder: PrivateKey, *, audience: str, nonce: str, now: float) -> str:
        """A presentation that ends in a KB-JWT."""
        claims = {"iat": int(now), "aud": audience, "nonce": nonce, "sd_hash": digest(str(self))}
        return str(self) + holder.sign(claims, "kb+jwt")


@dataclass(frozen=True)
class Challenge:
    """Whom a presentation must be meant for, and on which occasion."""

    audience: str
    nonce: str

    def check(self, claims: Mapping[str, Any]) -> None:
        if not self.audience or claims.get("aud") != self.audience:
            meant, own = quoted(claims.get("aud")), quoted(self.audience)
            raise RefusedError("audience", f"it is meant for {meant}, and this verifier is {own}")
        if not self.nonce or claims.get("nonce") != self.nonce:
            problem = "its nonce isn't the one expected" if self.nonce else "no nonce was expected"
            raise RefusedError("nonce", problem)


def verify_presentation(
    token: str, issuer: PublicKey, clock: Clock, challenge: Challenge | None = None
) -> dict[str, Any]:
    """The disclosed claims. With a challenge, key binding is required. Raises RefusedError."""
    check_form(token)
    proof = token.rpartition("~")[2]
    presented = SdJwt.parse(token.removesuffix(proof))
    claims = presented.verify(issuer).claims
    clock.check(claims)
    if challenge and not proof:
        raise RefusedError("binding", "the presentation lacks its KB-JWT")
    if proof:
        jwt = Jwt.parse(proof)
        if jwt.header.get("typ") != "kb+jwt":
            raise RefusedError("typ", "a KB-JWT must have the typ kb+jwt")
        bound = jwt.verified_claims(holder_of(claims))
        if bound.get("sd_hash") != digest(str(presented)) or bound.get("iat") is None:
            raise RefusedError("binding", "the KB-JWT is for another presentation, or has no iat")
        if challenge:
            challenge.check(bound)
        clock.check(bound)
    return claims


def holder_of(claims: Mapping[str, Any]) -> PublicKey:
    if not (isinstance(confirmation := claims.get("cnf"), dict) and "jwk" in confirmation):
        raise RefusedError("schema", "cnf.jwk, the holder's key, is missing")
    try:
        return PublicKey(confirmation["jwk"])
    except InvalidArgumentError as error:
        raise RefusedError("schema", f"cnf.jwk: {error}") from error


def _conceal(value: Any, disclosures: list[str]) -> Any:
    def hide(part: Disclosable, *name: str) -> str:
        salted = [secrets.token_urlsafe(16), *name, _conceal(part.value, disclosures)]
        disclosures.append(b64(compact_json(salted)))
        return digest(disclosures[-1])

    if isinstance(value, list | tuple):
        return [
            {"...": hide(one)} if isinstance(one, Disclosable) else _conceal(one, disclosures)
            for one in value
        ]
    if not isinstance(value, dict):
        return value
    if any(name in value for name in _RESERVED):
        raise InvalidArgumentError("no claim can be called _sd or ...")
    hidden = sorted(hide(one, name) for name, one in value.items() if isinstance(one, Disclosable))
    plain = {
        name: _conceal(one, disclosures)
        for name, one in value.items()
        if not isinstance(one, Disclosable)
    }
    return plain | {"_sd": hidden} if hidden else plain


class _Resolver:
    def __init__(self, disclosures: tuple[str, ...]) -> None:
        self._unused = {digest(one): one for one in disclosures}
        if len(self._unused) < len(disclosures):
            _refuse("a disclosure is sent twice")
        self._seen: set[str] = set()
        self._sources: dict[Path, str] = {}
        self._gaps: set[Path] = set()

    def resolve(self, payload: dict[str, Any]) -> Disclosed:
        if (algorithm := payload.get("_sd_alg", _HASH)) != _HASH:
            _refuse(f"_sd_alg is {quoted(algorithm)}, not {_HASH}")
        claims = self._object(payload, ())
        if self._unused:
            _refuse("a disclosure was altered, or isn't part of what was signed")
        claims.pop("_sd_alg", None)
        return Disclosed(claims, self._sources, self._gaps)

    def _value(self, value: Any, path: Path) -> Any:
        if len(path) > MAX_DEPTH:
            _refuse(f"the claims are nested more than {MAX_DEPTH} deep")
        if isinstance(value, dict):
            return self._object(value, path)
        return self._array(value, path) if isinstance(value, list) else value

    def _object(self, members: dict[str, Any], path: Path) -> dict[str, Any]:
        if "..." in members or not isinstance(digests := members.get("_sd", []), list):
            _refuse("a digest is out of place")
        found = members.copy()
        found.pop("_sd", None)
        for name, value in found.items():
            if type(value) in _CONTAINERS:
                found[name] = self._value(value, (*path, name))
        for disclosure in filter(None, map(self._take, digests)) if digests else ():
            _, name, value = _opened(disclosure, 3)
            if not isinstance(name, str) or name in _RESERVED or name in found:
                _refuse(f"a disclosure can't add the claim {quoted(name)}")
            self._sources[*path, name] = disclosure
            found[name] = self._value(value, (*path, name))
        return found

    def _array(self, elements: list[Any], path: Path) -> list[Any]:
        found: list[Any] = []
        for element in elements:
            place = (*path, len(found))
            if isinstance(element, dict) and element.keys() == {"..."}:
                if (disclosure := self._take(element["..."])) is None:
                    self._gaps.add(path)
                    continue
                self._sources[place] = disclosure
                _, element = _opened(disclosure, 2)
            found.append(self._value(element, place))
        return found

    def _take(self, digest: object) -> str | None:
        if not isinstance(digest, str) or digest in self._seen:
            _refuse("a digest occurs twice, or isn't text")
        self._seen.add(digest)
        if (disclosure := self._unused.pop(digest, None)) == "":
            _refuse("a disclosure is empty")
        return disclosure


def _opened(disclosure: str, length: int) -> list[Any]:
    try:
        parts = strict_json(from_b64(disclosure).decode())
    except ValueError as error:
        _refuse(f"a disclosure can't be read: {error}")
    if not (isinstance(parts, list) and len(parts) == length and isinstance(parts[0], str)):
        _refuse(f"a disclosure in this place must be a list of {length} that starts with a salt")
    return parts


def _refuse(problem: str) -> NoReturn:
    raise RefusedError("disclosure", problem)
