"""What each mandate has been used for. A use is checked and recorded in one transaction."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sqlalchemy import select

from ferrum.core.database import Database, Transaction
from ferrum.core.database.sqlite import Sqlite
from ferrum.engines.approvals import digest_of
from ferrum.services.payments.ap2.chain import Chain
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.constraints import Usage
from ferrum.services.payments.ap2.judging import Usages
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.receipts import reference_to
from ferrum.services.payments.ap2.refusal import INVALID_MANDATE, RefusedError
from ferrum.services.payments.ap2.trust import Trust
from ferrum.services.payments.ap2.verifying import Examined, Presentation
from ferrum.services.payments.migrations import MIGRATIONS

ACCEPTED, CLOSED, CONFIRMED, RELEASED = "accepted", "closed", "confirmed", "released"
AS_VERIFIER, AS_AGENT = (ACCEPTED,), (CLOSED, CONFIRMED)
"""The entries that count in each role. One Ferrum may have both roles in one purchase."""
_ORDER = {"checkout": "checkout_hash", "payment": "transaction_id"}


@dataclass(frozen=True)
class Accepted:
    id: str
    """Of the ledger's entry."""
    chain: Chain


class Books:
    """The ledger, within a transaction."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._sql = transaction, transaction.sql
        self._entries, self._uses = transaction.tables["entries"], transaction.tables["uses"]

    def accept(self, examined: Examined, now: Callable[[], float]) -> Accepted:
        """Raises RefusedError, after which the transaction must be rolled back."""
        chain = examined.chain
        self.check_unrevoked(*filter(None, (chain, examined.companion)))
        if challenge := chain.challenge:
            nonce = digest_of("nonce", chain.family, challenge.audience, challenge.nonce)
            nonces = self._transaction.tables["nonces"]
            fresh = self._transaction.backend.insert(nonces).on_conflict_do_nothing()
            if not self._sql.execute(fresh.values(id=nonce).returning(nonces.c.id)).first():
                raise RefusedError("nonce", "this nonce has been used")
        if self.has(chain, RELEASED):
            raise RefusedError("revoked", "the agent has withdrawn this chain, after a refusal")
        at = now()
        examined.judge(at, self.usages(chain, AS_VERIFIER))
        self.check_new_order(chain, AS_VERIFIER)
        return Accepted(self.record(chain, ACCEPTED, at, examined.amount), chain)

    def has(self, chain: Chain, state: str) -> bool:
        return bool(self.usage(chain.segments[-1].id, (state,)).total_uses)

    def check_new_order(self, chain: Chain, states: tuple[str, ...]) -> None:
        if self.usage(_order(chain), states).total_uses:
            problem = "the mandate has been used for this very checkout"
            raise RefusedError("already_used", problem, INVALID_MANDATE)

    def usages(self, chain: Chain, states: tuple[str, ...]) -> Usages:
        return {segment.id: self.usage(segment.id, states) for segment in chain.segments}

    def usage(self, mandate: str, states: tuple[str, ...]) -> Usage:
        entries, uses = self._entries, self._uses
        rows = self._sql.execute(
            select(entries.c.amount, entries.c.at_us)
            .join(uses, uses.c.entry == entries.c.id)
            .where(uses.c.mandate == mandate, entries.c.state.in_(states))
        ).all()
        last = max((row.at_us / 1e6 for row in rows), default=None)
        return Usage(sum(row.amount for row in rows), len(rows), last)

    def record(
        self, chain: Chain, state: str, now: float, paid: Amount | None, purchase: str = ""
    ) -> str:
        id, text = secrets.token_hex(12), str(chain)
        entry = self._entries.insert().values(
            id=id,
            purchase=purchase or id,
            state=state,
            family=chain.family,
            amount=paid.amount if paid else 0,
            currency=paid.currency.replace("\0", "") if paid else "",
            at_us=round(now * 1e6),
            chain=text,
            reference=reference_to(text),
            spec_reference=reference_to(text, spec=True),
            receipt="",
        )
        self._sql.execute(entry)
        used = {*(segment.id for segment in chain.segments), _order(chain)}
        self._sql.execute(self._uses.insert(), [{"mandate": one, "entry": id} for one in used])
        return id

    def amend(self, id: str, **values: str) -> None:
        self._sql.execute(self._entries.update().filter_by(id=id).values(**values))

    def revoke(self, name: str) -> None:
        """A mandate's id, or a key's thumbprint."""
        self._transaction.insert_if_new(self._transaction.tables["revoked"], id=name)

    def is_revoked(self, *names: str) -> bool:
        revoked = self._transaction.tables["revoked"]
        return bool(self._sql.execute(select(revoked).where(revoked.c.id.in_(names))).first())

    def check_unrevoked(self, *chains: Chain) -> None:
        segments = [segment for chain in chains for segment in chain.segments]
        keys = (segment.signer.thumbprint for segment in segments if segment.signer)
        if self.is_revoked(*(segment.id for segment in segments), *keys):
            raise RefusedError("revoked", "the mandate, or a key that signed it, is revoked")


def _order(chain: Chain) -> str:
    """A name for one checkout under one root mandate."""
    last = chain.last.claims()
    return digest_of("order", chain.segments[0].id, last[_ORDER[chain.family]])


class Ledger:
    """A verifier's ledger in a SQLite file, which any number of processes may share."""

    def __init__(self, file: Path | str, now: Callable[[], float] = time.time) -> None:
        self._database, self._now = Database(Sqlite(Path(file)), "payments", MIGRATIONS), now

    def accept(self, presented: Presentation, trust: Trust) -> Accepted:
        """Verify a chain and record its use. Raises RefusedError, and then records nothing."""
        examined = Examined.of(presented, trust, Clock(self._now()))
        return self._database.write_blocking(lambda t: Books(t).accept(examined, self._now))

    def usage(self, mandate: str) -> Usage:
        """By the `id` of a chain's segment."""
        return self._database.read_blocking(lambda t: Books(t).usage(mandate, AS_VERIFIER))

    def revoke(self, name: str) -> None:
        """By the `id` of a chain's segment, or the `thumbprint` of a key."""
        self._database.write_blocking(lambda transaction: Books(transaction).revoke(name))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
