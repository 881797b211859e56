"""The payments servicer."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Any, TypeVar

from ferrum.api.payments.v1 import keys_pb2 as keys
from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1.terms_pb2 import ProposeMandateRequest
from ferrum.client import CallContext, Channel, InvalidArgumentError, PreconditionError
from ferrum.core.database import Database, Transaction
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.payments import accepting, inspecting, spending
from ferrum.services.payments.ap2.checkout import Checkout
from ferrum.services.payments.ap2.dispute import Evidence, check_dispute
from ferrum.services.payments.ap2.encoding import strict_json
from ferrum.services.payments.ap2.es256 import keys_in
from ferrum.services.payments.ap2.refusal import RefusedError, quoted
from ferrum.services.payments.ap2.trust import Trust
from ferrum.services.payments.keyring import Keyring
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
        return await self._database.read(lambda t: inspecting.token(t, request.token))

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
        kind = await self._database.write(lambda t: Wallet(t, context).revoke(request.id))
        return pb.RevokeResponse(kind=kind)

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
        return await self._database.read(lambda t: inspecting.entries(t, Page.of(request)))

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
        raise InvalidArgumentError(f"`{field}` isn't JSON: {error}", field=field) from error
