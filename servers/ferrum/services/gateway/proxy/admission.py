"""Who is calling, and whether they have called too often."""

import hashlib
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jwt
from multidict import MultiMapping

from ferrum.core.text import read_document
from ferrum.services.gateway.proxy import config
from ferrum.services.gateway.proxy.refusals import RefusalError

_MAX_CALLERS = 100_000
_LEEWAY_SECONDS = 30
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="gateway"'}


def digest_of(key: config.Key) -> bytes:
    return bytes.fromhex(key.sha256) if key.sha256 else _digest(key.secret or "")


class Verifier:
    """Of one issuer's tokens. Raises ValueError if its key doesn't suit its algorithms."""

    def __init__(self, settings: config.Jwt) -> None:
        self._settings = settings
        text = settings.secret or read_document(Path(settings.key_file or ""))
        self._keys: dict[str | None, Any] = {None: text}
        try:
            if settings.key_file and text.lstrip().startswith("{"):
                self._keys = {key.key_id: key for key in jwt.PyJWKSet.from_json(text).keys}
            for name in settings.algorithms:
                if name == "none" or name.startswith("HS") != bool(settings.secret):
                    raise ValueError(f"{name} doesn't go with this kind of key")
                algorithm = jwt.get_algorithm_by_name(name)
                if isinstance(self._keys.get(None), str):
                    algorithm.prepare_key(text)
        except (jwt.PyJWTError, NotImplementedError) as error:
            raise ValueError(str(error)) from None
        if settings.secret and len(settings.secret) < 32:
            raise ValueError("a `secret` needs at least 32 characters")

    def subject(self, token: str) -> str:
        settings = self._settings
        try:
            key = self._keys.get(jwt.get_unverified_header(token).get("kid"))
            if not key and len(self._keys) == 1:
                (key,) = self._keys.values()
            if not key:
                raise jwt.InvalidKeyError("its key is unknown")
            claims = jwt.decode(
                token,
                key,
                algorithms=settings.algorithms,
                issuer=settings.issuer,
                audience=settings.audience,
                leeway=_LEEWAY_SECONDS,
                options={"require": ["exp", "sub"]},
            )
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise RefusalError(401, f"the token is refused: {error}", _CHALLENGE) from None
        return str(claims["sub"])


class Door:
    def __init__(self, keys: Mapping[bytes, str], verifier: Verifier | None) -> None:
        self._keys, self._verifier = keys, verifier

    def admit(self, headers: MultiMapping[str]) -> tuple[str, list[str]]:
        """The caller's name, and the headers that held a key of the gateway's own."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        given = {"x-api-key": headers.get("x-api-key"), "authorization": token}
        if own := {h: n for h, key in given.items() if key and (n := self._keys.get(_digest(key)))}:
            return next(iter(own.values())), list(own)
        if token and self._verifier:
            return f"jwt:{self._verifier.subject(token)}", []
        raise RefusalError(
            401, "send a valid key, as `Authorization: Bearer` or `X-API-Key`", _CHALLENGE
        )


class Limiter:
    """A bucket of tokens for each caller. Past 100,000 callers, the quietest is forgotten."""

    def __init__(self, allowance: tuple[float, int]) -> None:
        self.allowance = allowance
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, caller: str) -> None:
        rate, burst = self.allowance
        buckets, now = self._buckets, time.monotonic()
        tokens, then = buckets.pop(caller, (burst, now))
        tokens = min(burst, tokens + (now - then) * rate)
        if len(buckets) >= _MAX_CALLERS:
            del buckets[next(iter(buckets))]
        buckets[caller] = (tokens - 1 if tokens >= 1 else tokens), now
        if tokens < 1:
            wait = {"Retry-After": str(math.ceil((1 - tokens) / rate))}
            raise RefusalError(429, "too many requests", wait)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()
