"""The server's own keys, and the trust list."""

import json
import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, select

from ferrum.api.payments.v1 import keys_pb2 as pb
from ferrum.client import InvalidArgumentError, LimitExceededError, NotFoundError, PreconditionError
from ferrum.core import times
from ferrum.core.database import Transaction
from ferrum.services.payments.ap2.checkout import Checkout
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.es256 import PrivateKey, PublicKey
from ferrum.services.payments.ap2.refusal import RefusedError, quoted
from ferrum.services.payments.ap2.trust import Trust
from ferrum.services.payments.ledger import Books

_AUDIENCE = "ferrum"
_MAX_AT_ONCE, _MAX_KID = 100, 500
_OWNERS = {pb.ROLE_MERCHANT: "the merchant's id", pb.ROLE_VERIFIER: "the verifier's audience"}


def new_key(role: pb.Role.ValueType) -> PrivateKey:
    return PrivateKey(f"{role_name(role)}-{secrets.token_hex(6)}")


def role_name(role: pb.Role.ValueType) -> str:
    return pb.Role.Name(role).removeprefix("ROLE_").lower()


class Keyring:
    def __init__(self, transaction: Transaction) -> None:
        self._sql, self._keys = transaction.sql, transaction.tables["keys"]
        self._books = Books(transaction)

    def all(self) -> list[pb.Key]:
        return list(map(_key, self._rows()))

    def trust(self) -> Trust:
        rows = self._rows(revoked=False)

        def keys(role: int) -> list[PublicKey]:
            return [PublicKey(json.loads(row.jwk)) for row in rows if row.role == role]

        return Trust(
            issuers=keys(pb.ROLE_PERSON),
            merchants=keys(pb.ROLE_MERCHANT),
            verifiers=keys(pb.ROLE_VERIFIER),
            owners={row.kid: row.owner for row in rows if row.owner},
        )

    def screen_checkout(self, checkout_jwt: str, clock: Clock) -> None:
        """A merchant whose keys are all revoked is still known, and so must have signed."""
        trust, merchant = self.trust(), Checkout.in_jwt(checkout_jwt).merchant
        revoked = {row.owner for row in self._rows(role=pb.ROLE_MERCHANT, revoked=True)}
        if merchant and merchant.id in revoked:
            trust.check_checkout(checkout_jwt, clock)
        trust.screen_checkout(checkout_jwt, clock)

    def audience(self) -> str:
        return self._last_owner(pb.ROLE_VERIFIER) or _AUDIENCE

    def current(self, role: pb.Role.ValueType) -> PrivateKey:
        """The agent's or the verifier's, made on first use."""
        return self.own(role=role) or self.own_key(self.make(role).kid)

    def own(self, **match: object) -> PrivateKey | None:
        rows = [row for row in self._rows(revoked=False, **match) if row.secret]
        return PrivateKey(rows[-1].kid, rows[-1].secret) if rows else None

    def own_key(self, kid: str) -> PrivateKey:
        if key := self.own(kid=kid):
            return key
        raise RefusedError("revoked", f"the key {quoted(kid)} is revoked")

    def make(self, role: pb.Role.ValueType, owner: str = "") -> pb.Key:
        if role == pb.ROLE_PERSON:
            raise InvalidArgumentError(
                "a person's key is made by `ferrum payments keys new`", field="role"
            )
        owner = owner or (self.audience() if role == pb.ROLE_VERIFIER else self._last_owner(role))
        _check_owner(role, owner)
        key = new_key(role)
        return self._insert(key.public, role, owner, key.secret)

    def add(self, keys: Sequence[PublicKey], role: pb.Role.ValueType, owner: str) -> list[pb.Key]:
        if role == pb.ROLE_AGENT:
            raise InvalidArgumentError(
                "an agent's key needs no trust: each mandate names its own", field="role"
            )
        if not keys:
            raise InvalidArgumentError("`jwks` has no P-256 key for signatures", field="jwks")
        if len(keys) > _MAX_AT_ONCE:
            raise LimitExceededError(
                f"at most {_MAX_AT_ONCE} keys can be added at once", field="jwks"
            )
        _check_owner(role, owner)
        return [self._add(key, role, owner) for key in keys]

    def remove(self, kid: str) -> None:
        if not (rows := self._rows(kid=kid)):
            raise NotFoundError(
                f"there is no key {quoted(kid)}; see `ferrum payments keys list`", field="kid"
            )
        if rows[0].secret:
            raise PreconditionError(f"{kid} is Ferrum's own; `ferrum payments revoke` ends it")
        self._sql.execute(self._keys.delete().filter_by(kid=kid))

    def revoke(self, kid: str) -> bool:
        """Under every name that it has. False if there is no such key."""
        for row in (rows := self._rows(kid=kid)):
            self._books.revoke(row.thumbprint)
            same = self._keys.update().filter_by(thumbprint=row.thumbprint)
            self._sql.execute(same.values(revoked=True))
        return bool(rows)

    def _add(self, key: PublicKey, role: pb.Role.ValueType, owner: str) -> pb.Key:
        if not (0 < len(key.kid) <= _MAX_KID and key.kid.isprintable()):
            raise InvalidArgumentError("a trusted key needs a printable kid", field="jwks")
        if self._books.is_revoked(key.thumbprint):
            raise PreconditionError(f"the key {quoted(key.kid)} has been revoked")
        if any(row.secret for row in self._rows(thumbprint=key.thumbprint)):
            raise PreconditionError(f"{quoted(key.kid)} is Ferrum's own key, and has its one role")
        if not (rows := self._rows(kid=key.kid)):
            return self._insert(key, role, owner, None)
        if (rows[0].thumbprint, rows[0].role, rows[0].owner) != (key.thumbprint, role, owner):
            raise PreconditionError(
                f"{quoted(key.kid)} is listed as another key, or for something else; "
                "`ferrum payments trust remove` takes it off"
            )
        return _key(rows[0])

    def _insert(self, key: PublicKey, role: int, owner: str, secret: bytes | None) -> pb.Key:
        row = self._keys.insert().values(
            kid=key.kid,
            thumbprint=key.thumbprint,
            role=role,
            owner=owner,
            jwk=json.dumps(key.jwk),
            secret=secret,
            revoked=False,
            added_at_us=times.now(),
        )
        return _key(self._sql.execute(row.returning(self._keys)).one())

    def _last_owner(self, role: pb.Role.ValueType) -> str:
        return next((row.owner for row in reversed(self._rows(role=role)) if row.secret), "")

    def _rows(self, **match: object) -> Sequence[Row[Any]]:
        query = select(self._keys).filter_by(**match).order_by(self._keys.c.number)
        return self._sql.execute(query).all()


def _check_owner(role: pb.Role.ValueType, owner: str) -> None:
    """Without one, a merchant or a verifier could sign in any other's name."""
    if role in _OWNERS and not owner:
        raise InvalidArgumentError(f"give {_OWNERS[role]} as the key's owner", field="owner")
    if owner and role not in _OWNERS:
        raise InvalidArgumentError(
            "only a merchant's or a verifier's key has an owner", field="owner"
        )


def _key(row: Row[Any]) -> pb.Key:
    key = pb.Key(kid=row.kid, role=row.role, owner=row.owner, jwk=row.jwk, revoked=row.revoked)
    key.own = bool(row.secret)
    key.added_at.FromMicroseconds(row.added_at_us)
    return key
