"""Proposals, and the person's answers to them."""

import json
import re
import secrets
import time
from typing import Any

from sqlalchemy import ColumnElement, Row, case, func, select

from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1.keys_pb2 import ROLE_AGENT
from ferrum.api.payments.v1.terms_pb2 import ProposeMandateRequest
from ferrum.client import CallContext, LimitExceededError, NotFoundError, PreconditionError
from ferrum.client.context import OPERATOR
from ferrum.core import times
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.engines import approvals
from ferrum.services.payments.ap2.chain import read_chain, read_unverified
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.mandates import ClosedPayment
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.refusal import RefusedError, quoted
from ferrum.services.payments.keyring import Keyring
from ferrum.services.payments.ledger import AS_AGENT, AS_VERIFIER, Books
from ferrum.services.payments.terms import Draft, check_feasible

_KIND = "payment mandate"
_MAX_WAITING = 100


class Wallet:
    def __init__(self, transaction: Transaction, context: CallContext) -> None:
        self._transaction, self._context, self._sql = transaction, context, transaction.sql
        self._mandates = mandates = transaction.tables["mandates"]
        self._books, self._keyring = Books(transaction), Keyring(transaction)
        lapsed = (mandates.c.state == pb.MANDATE_STATE_APPROVED) & (
            mandates.c.expires_at < int(time.time())
        )
        self._state: ColumnElement[Any] = case(
            (lapsed, pb.MANDATE_STATE_EXPIRED), else_=mandates.c.state
        )
        self._visible = select(mandates, self._state.label("standing"))
        if OPERATOR not in context.scopes:
            self._visible = self._visible.where(mandates.c.principal == context.principal)

    def propose(self, terms: ProposeMandateRequest) -> pb.Mandate:
        holder_jwk = json.dumps(self._keyring.current(ROLE_AGENT).public.jwk)
        now = int(time.time())
        check_feasible(terms, Draft.of(terms, holder_jwk, now), self._keyring, now)
        own = {"principal": self._context.principal, "state": pb.MANDATE_STATE_PROPOSED}
        waiting = select(func.count()).select_from(self._mandates).filter_by(**own)
        if self._sql.execute(waiting).scalar_one() >= _MAX_WAITING:
            raise LimitExceededError(
                f"{_MAX_WAITING} proposals wait already; the person must answer some first"
            )
        row = self._mandates.insert().values(
            id=(id := secrets.token_hex(6)),
            proposal=terms.SerializeToString(),
            holder_jwk=holder_jwk,
            proposed_at_us=times.now(),
            checkout="",
            payment="",
            **own,
        )
        self._sql.execute(row)
        return self.get(id)

    def get(self, id: str) -> pb.Mandate:
        row = self._sql.execute(self._visible.where(self._mandates.c.id == id.lower())).first()
        if row is None:
            raise NotFoundError(f"there is no mandate {quoted(id)}; see `ferrum payments list`")
        mandate = self._mandate(row)
        mandate.checkout, mandate.payment = row.checkout, row.payment
        return mandate

    def page(self, request: pb.ListMandatesRequest) -> pb.ListMandatesResponse:
        if request.id:
            return pb.ListMandatesResponse(mandates=[self.get(request.id)])
        query = (
            self._visible.where(self._state == request.state) if request.state else self._visible
        )
        page = Page.of(request)
        found = self._sql.execute(page.of_numbered(query, self._mandates.c.number)).all()
        rows, token = page.cut(found, lambda row: row.number)
        return pb.ListMandatesResponse(mandates=map(self._mandate, rows), next_page_token=token)

    def decide(self, answer: pb.DecideMandateRequest) -> pb.Mandate:
        mandate = self.get(answer.id)
        check_state(mandate, pb.MANDATE_STATE_PROPOSED)
        changes: dict[str, object] = {"state": pb.MANDATE_STATE_REJECTED}
        digest = _digest(mandate.id, "", "")
        if answer.approve:
            changes = {
                "state": pb.MANDATE_STATE_APPROVED,
                "checkout": answer.checkout,
                "payment": answer.payment,
                "expires_at": self._signed(mandate, answer),
            }
            digest = _digest(mandate.id, answer.checkout, answer.payment)
        self._sql.execute(self._mandates.update().filter_by(id=mandate.id).values(changes))
        approvals.record(
            self._transaction,
            self._context,
            _KIND,
            digest,
            approved=answer.approve,
            reason=answer.reason,
        )
        return self.get(mandate.id)

    def revoke(self, id: str) -> str:
        """A key, a segment of any chain, or a mandate of this wallet. Says `key` or `mandate`."""
        if self._keyring.revoke(id):
            self._follow_revocations()
            return "key"
        if re.fullmatch("[0-9a-f]{32}", id.lower()):
            self._books.revoke(id.lower())
            self._follow_revocations()
            return "mandate"
        try:
            self._revoke_own(self.get(id))
        except NotFoundError:
            message = f"there is no mandate or key {quoted(id)}; see `ferrum payments list`"
            raise NotFoundError(message, field="id") from None
        return "mandate"

    def _follow_revocations(self) -> None:
        """A mandate ends with either of its roots, with their signer, and with its holder's key."""
        kids = {key.kid for key in self._keyring.all() if key.revoked}
        live = self._mandates.c.state.in_((pb.MANDATE_STATE_PROPOSED, pb.MANDATE_STATE_APPROVED))
        for row in self._sql.execute(self._visible.where(live)).all():
            roots = [read_unverified(one).segments[0] for one in (row.checkout, row.payment) if one]
            keys = {root.token.jwt.header.get("kid") for root in roots}
            if not ProposeMandateRequest.FromString(row.proposal).checkout_jwt:
                keys.add(json.loads(row.holder_jwk)["kid"])
            if keys & kids or self._books.is_revoked(*(root.id for root in roots)):
                self._revoke_own(self.get(row.id))

    def _revoke_own(self, mandate: pb.Mandate) -> None:
        for token in filter(None, (mandate.checkout, mandate.payment)):
            self._books.revoke(read_unverified(token).segments[0].id)
        revoked = self._mandates.update().filter_by(id=mandate.id)
        self._sql.execute(revoked.values(state=pb.MANDATE_STATE_REVOKED))

    def _signed(self, mandate: pb.Mandate, answer: pb.DecideMandateRequest) -> int | None:
        """When the tokens expire, if they are the proposal's terms under a trusted key."""
        issuers, clock = self._keyring.trust().issuers, Clock(time.time())
        closed = bool(mandate.proposal.checkout_jwt)
        checkout, payment = (
            read_chain(token, issuers, clock, None, closed=closed).segments
            for token in (answer.checkout, answer.payment)
        )
        draft = Draft.of(mandate.proposal, mandate.holder_jwk, checkout[0].mandate.iat or 0)
        proposed = [draft.checkout.claims(), draft.payment_after(answer.checkout).claims()]
        if [segment.mandate.claims() for segment in (*checkout, *payment)] != proposed:
            raise RefusedError("schema", "what was signed isn't what was proposed")
        return draft.checkout.exp

    def _mandate(self, row: Row[Any]) -> pb.Mandate:
        terms = ProposeMandateRequest.FromString(row.proposal)
        root = read_unverified(row.payment).segments[0] if row.payment else None
        draft = Draft.of(terms, row.holder_jwk, (root and root.mandate.iat) or int(time.time()))
        direct = draft.payment if isinstance(draft.payment, ClosedPayment) else None
        mandate = pb.Mandate(
            id=row.id,
            state=row.standing,
            purpose=terms.purpose,
            proposed_by=row.principal,
            summary=draft.describe(),
            currency=direct.payment_amount.currency if direct else terms.currency.strip().upper(),
            approval=approvals.latest(
                self._transaction, _KIND, _digest(row.id, row.checkout, row.payment)
            ),
            proposal=terms,
            holder_jwk=row.holder_jwk,
            spent="0",
        )
        mandate.proposed_at.FromMicroseconds(row.proposed_at_us)
        if root:
            used = self._books.usage(root.id, AS_VERIFIER if direct else AS_AGENT)
            mandate.uses = used.total_uses
            mandate.spent = f"{Amount(amount=used.total_amount, currency=mandate.currency).major:f}"
        return mandate


def check_state(mandate: pb.Mandate, wanted: pb.MandateState.ValueType) -> None:
    if mandate.state != wanted:
        state = pb.MandateState.Name(mandate.state).removeprefix("MANDATE_STATE_").lower()
        message = f"the mandate {mandate.id} is {state}"
        if mandate.state == pb.MANDATE_STATE_PROPOSED:
            message += f"; the person signs it with `ferrum payments approve {mandate.id}`"
        raise PreconditionError(message)


def _digest(id: str, checkout: str, payment: str) -> str:
    return approvals.digest_of(_KIND, id, checkout, payment)
