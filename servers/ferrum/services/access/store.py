"""Tokens, by the hash of their secrets."""

import hashlib
import secrets

from sqlalchemy import RowMapping, select

from ferrum.api.access.v1.access_pb2 import CreateTokenRequest, Grant, Token
from ferrum.client import (
    NotFoundError,
    PreconditionError,
    UnauthenticatedError,
    from_json,
    to_json,
)
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.core.times import now
from ferrum.services.access.migrations import MIGRATIONS


class TokenStore:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "access", MIGRATIONS)
        self._seen: dict[str, tuple[int, Token]] = {}

    async def issue(self, wanted: CreateTokenRequest) -> tuple[Token, str]:
        """The new token and its secret. It takes the place of an expired one of the same name."""
        # The prefix lets logs and secret scanners know one when they see it.
        secret = f"ferrum_{secrets.token_hex(32)}"
        expiry = wanted.expires_at.ToMicroseconds() if wanted.HasField("expires_at") else None

        def insert(transaction: Transaction) -> Token:
            tokens = transaction.tables["tokens"]
            expired = tokens.delete().where(tokens.c.expires_at_us <= now())
            transaction.sql.execute(expired.filter_by(name=wanted.name))
            transaction.insert_if_new(
                tokens,
                name=wanted.name,
                digest=_digest(secret),
                grant=to_json(wanted.grant),
                created_at_us=now(),
                expires_at_us=expiry,
            )
            if (row := _find(transaction, secret)) is None:
                raise PreconditionError(
                    f"there is a token {wanted.name!r} already; revoke it, or choose another name",
                    field="name",
                )
            return _token(row)

        return await self._database.write(insert), secret

    async def all(self) -> list[Token]:
        def read(transaction: Transaction) -> list[Token]:
            rows = transaction.sql.execute(select(transaction.tables["tokens"])).mappings()
            return sorted(map(_token, rows), key=lambda token: token.name)

        return await self._database.read(read)

    async def revoke(self, name: str) -> None:
        def delete(transaction: Transaction) -> None:
            tokens = transaction.tables["tokens"]
            if not transaction.sql.execute(tokens.delete().filter_by(name=name)).rowcount:
                raise NotFoundError(
                    f"there is no token {name!r}; see `ferrum token list`", field="name"
                )

        await self._database.write(delete)

    async def check(self, secret: str) -> Token:
        """The token in force that has this secret. A revocation counts at once."""
        if (token := await self._look_up(secret)) is None:
            raise UnauthenticatedError(
                "the token is unknown or revoked; "
                "`ferrum token create NAME` on the server issues one"
            )
        if token.HasField("expires_at") and token.expires_at.ToMicroseconds() <= now():
            raise UnauthenticatedError(
                f"the token {token.name} expired at {token.expires_at.ToJsonString()}; "
                f"`ferrum token create {token.name}` on the server issues another"
            )
        return token

    def close(self) -> None:
        self._database.close()

    async def _look_up(self, secret: str) -> Token | None:
        digest = _digest(secret)
        stamp = self._database.stamp()
        if (seen := self._seen.get(digest)) and seen[0] == stamp:
            return seen[1]
        row = await self._database.read(lambda transaction: _find(transaction, secret))
        if row is None:
            return None
        token = _token(row)
        if stamp is not None:
            self._seen[digest] = stamp, token
        return token


def _find(transaction: Transaction, secret: str) -> RowMapping | None:
    query = select(transaction.tables["tokens"]).filter_by(digest=_digest(secret))
    return transaction.sql.execute(query).mappings().first()


def _digest(secret: str) -> str:
    """A secret has 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _token(row: RowMapping) -> Token:
    token = Token(name=row["name"], grant=from_json(row["grant"], Grant))
    token.created_at.FromMicroseconds(row["created_at_us"])
    if row["expires_at_us"] is not None:
        token.expires_at.FromMicroseconds(row["expires_at_us"])
    return token
