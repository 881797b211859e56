"""The payments servicer."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Row, select

from ferrum.api.payments.v1 import keys_pb2 as keys
from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1.terms_pb2 import ProposeMandateRequest
from ferrum.client import (
    CallContext,
    Channel,
    InvalidArgumentError,
    NotFoundError,
    PreconditionError,
)
from ferrum.core.database import Database, Transaction
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.payments import accepting, spending
from ferrum.services.payments.ap2.checkout import Checkout
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.dispute import Evidence, check_dispute
from ferrum.services.payments.ap2.encoding import strict_json
from ferrum.services.payments.ap2.es256 import keys_in
from ferrum.services.payments.ap2.explaining import Part, explain
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.refusal import RefusedError, quoted
from ferrum.services.payments.ap2.trust import Trust
from ferrum.services.payments.keyring import Keyring
from ferrum.services.payments.ledger import Books
from ferrum.services.payments.migrations import MIGRATIONS
from ferrum.services.payments.retries import once
from ferrum.services.payments.terms import stated
from ferrum.services.payments.wallet import Wallet

_Verdict = TypeVar(
    "_Verdict", pb.CloseMandateResponse, pb.FileReceiptResponse, pb.CheckDisputeResponse
)


class PaymentsService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._database = Database(settings, "payments", MIGRATIONS)

    async def propose_mandate(
        self, request: ProposeMandateRequest, context: CallContext
    ) -> pb.ProposeMandateResponse:
        def propose(transaction: Transaction) -> pb.Mandate:
            work = partial(Wallet(transaction, context).propose, request)
            return once(transaction, context, request, pb.Mandate, work)

        return pb.ProposeMandateResponse(mandate=await self._database.write(propose))

    async def list_mandates(
        self, request: pb.ListMandatesRequest, context: CallContext
    ) -> pb.ListMandatesResponse:
        return await self._database.read(lambda t: Wallet(t, context).page(request))

    async def close_mandate(
        self, request: pb.CloseMandateRequest, context: CallContext
    ) -> pb.CloseMandateResponse:
        def close(transaction: Transaction) -> pb.CloseMandateResponse:
            mandate = Wallet(transaction, context).get(request.id)
            work = partial(spending.close, transaction, mandate, request)
            return once(transaction, context, request, pb.CloseMandateResponse, work)

        return await _or_refusal(pb.CloseMandateResponse, self._database.write(close))

    async def file_receipt(
        self, request: pb.FileReceiptRequest, context: CallContext
    ) -> pb.FileReceiptResponse:
        filing = self._database.write(lambda t: spending.file_receipt(t, request.receipt.strip()))
        return await _or_refusal(pb.FileReceiptResponse, filing)

    async def verify_mandate(
        self, request: pb.VerifyMandateRequest, context: CallContext
    ) -> pb.VerifyMandateResponse:
        def accept(transaction: Transaction) -> pb.VerifyMandateResponse:
            work = partial(accepting.accept, transaction, request)
            return once(transaction, context, request, pb.VerifyMandateResponse, work)

        try:
            return await self._database.write(accept)
        except RefusedError as refusal:
            return await self._database.write(
                partial(accepting.refuse, request=request, refusal=refusal)
            )

    async def check_dispute(
        self, request: pb.CheckDisputeRequest, context: CallContext
    ) -> pb.CheckDisputeResponse:
        async def check() -> pb.CheckDisputeResponse:
            evidence = Evidence(**{name: text.strip() for name, text in stated(request).items()})
            await asyncio.to_thread(check_dispute, evidence, await self._trust())
            return pb.CheckDisputeResponse(verdict=pb.VERDICT_ACCEPT)

        return await _or_refusal(pb.CheckDisputeResponse, check())

    async def inspect_token(
        self, request: pb.InspectTokenRequest, context: CallContext
    ) -> pb.InspectTokenResponse:
        def inspect(transaction: Transaction) -> list[Part]:
            parts = explain(request.token, Keyring(transaction).trust(), Clock(time.time()))
            for part in parts:
                part.problems += ["it is revoked"] * Books(transaction).is_revoked(part.id)
            return parts

        try:
            parts = await self._database.read(inspect)
        except RefusedError as error:
            raise InvalidArgumentError(f"this can't be read: {error}", field="token") from error
        return pb.InspectTokenResponse(
            parts=[
                pb.TokenPart(
                    kind=part.kind,
                    id=part.id,
                    summary=part.lines,
                    problems=part.problems,
                    claims=json.dumps(part.claims, ensure_ascii=False),
                )
                for part in parts
            ]
        )

    async def list_keys(
        self, request: keys.ListKeysRequest, context: CallContext
    ) -> keys.ListKeysResponse:
        def read(transaction: Transaction) -> keys.ListKeysResponse:
            keyring = Keyring(transaction)
            return keys.ListKeysResponse(keys=keyring.all(), audience=keyring.audience())

        return await self._database.read(read)

    async def decide_mandate(
        self, request: pb.DecideMandateRequest, context: CallContext
    ) -> pb.DecideMandateResponse:
        mandate = await self._database.write(lambda t: Wallet(t, context).decide(request))
        return pb.DecideMandateResponse(mandate=mandate)

    async def revoke(self, request: pb.RevokeRequest, context: CallContext) -> pb.RevokeResponse:
        def revoke(transaction: Transaction) -> str:
            if Keyring(transaction).revoke(request.id):
                return "key"
            if re.fullmatch("[0-9a-f]{32}", request.id.lower()):
                Books(transaction).revoke(request.id.lower())
                return "mandate"
            try:
                Wallet(transaction, context).revoke(request.id)
            except NotFoundError:
                raise NotFoundError(f"there is no mandate or key {quoted(request.id)}") from None
            return "mandate"

        return pb.RevokeResponse(kind=await self._database.write(revoke))

    async def make_key(
        self, request: keys.MakeKeyRequest, context: CallContext
    ) -> keys.MakeKeyResponse:
        key = await self._database.write(lambda t: Keyring(t).make(request.role, request.owner))
        return keys.MakeKeyResponse(key=key)

    async def trust_keys(
        self, request: keys.TrustKeysRequest, context: CallContext
    ) -> keys.TrustKeysResponse:
        given = keys_in(_json(request.jwks, "jwks"))
        added = await self._database.write(
            lambda t: Keyring(t).add(given, request.role, request.owner)
        )
        return keys.TrustKeysResponse(keys=added)

    async def distrust_key(
        self, request: keys.DistrustKeyRequest, context: CallContext
    ) -> keys.DistrustKeyResponse:
        await self._database.write(lambda transaction: Keyring(transaction).remove(request.kid))
        return keys.DistrustKeyResponse()

    async def sign_checkout(
        self, request: pb.SignCheckoutRequest, context: CallContext
    ) -> pb.SignCheckoutResponse:
        try:
            checkout = Checkout.read(_json(request.checkout, "checkout"))
        except RefusedError as error:
            raise InvalidArgumentError(f"this is no checkout: {error}", field="checkout") from error
        if not (checkout.merchant and (owner := checkout.merchant.id).isprintable()):
            raise InvalidArgumentError("the checkout must name its merchant", field="checkout")
        key = await self._database.read(
            lambda t: Keyring(t).own(role=keys.ROLE_MERCHANT, owner=owner)
        )
        if key is None:
            raise PreconditionError(
                f"the merchant {quoted(owner)} has no key here; "
                "`ferrum payments keys new merchant --owner ID` makes one"
            )
        return pb.SignCheckoutResponse(checkout_jwt=checkout.sign(key))

    async def list_entries(
        self, request: pb.ListEntriesRequest, context: CallContext
    ) -> pb.ListEntriesResponse:
        def read(transaction: Transaction) -> pb.ListEntriesResponse:
            entries, page = transaction.tables["entries"], Page.of(request)
            query = page.of_numbered(select(entries), entries.c.number)
            rows, token = page.cut(transaction.sql.execute(query).all(), lambda row: row.number)
            return pb.ListEntriesResponse(entries=map(_entry, rows), next_page_token=token)

        return await self._database.read(read)

    async def aclose(self) -> None:
        self._database.close()

    async def _trust(self) -> Trust:
        return await self._database.read(lambda transaction: Keyring(transaction).trust())


async def _or_refusal(kind: type[_Verdict], work: Awaitable[_Verdict]) -> _Verdict:
    try:
        return await work
    except RefusedError as refusal:
        return kind(verdict=pb.VERDICT_REJECT, reason=refusal.reason, detail=str(refusal))


def _json(text: str, field: str) -> Any:
    try:
        return strict_json(text)
    except ValueError as error:
        raise InvalidArgumentError(f"the {field} isn't JSON: {error}", field=field) from error


def _entry(row: Row[Any]) -> pb.Entry:
    entry = pb.Entry(id=row.id, state=row.state, chain=row.chain, receipt=row.receipt)
    entry.family = pb.FAMILY_CHECKOUT if row.family == "checkout" else pb.FAMILY_PAYMENT
    entry.recorded_at.FromMicroseconds(row.at_us)
    if row.family == "payment":
        entry.amount = f"{Amount(amount=row.amount, currency=row.currency).major:f}"
        entry.currency = row.currency
    return entry
