"""The verifier's side: a verdict on a presented chain, and a signed receipt either way."""

import secrets
import time

from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1.keys_pb2 import ROLE_VERIFIER
from ferrum.core.database import Transaction
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.mandates import Family
from ferrum.services.payments.ap2.receipts import receipt_for
from ferrum.services.payments.ap2.refusal import RefusedError
from ferrum.services.payments.ap2.verifying import Examined, Presentation
from ferrum.services.payments.keyring import Keyring
from ferrum.services.payments.ledger import Books


def accept(transaction: Transaction, request: pb.VerifyMandateRequest) -> pb.VerifyMandateResponse:
    """Raises RefusedError."""
    keyring, books = Keyring(transaction), Books(transaction)
    presented = Presentation(
        family=_family(request),
        token=request.token.strip(),
        audience=keyring.audience(),
        nonce=request.nonce,
        checkout_jwt=request.checkout_jwt.strip(),
        transaction_id=request.transaction_id,
        open_checkout_hash=request.open_checkout_hash,
        companion=request.companion.strip(),
    )
    accepted = books.accept(Examined.of(presented, keyring.trust(), Clock(time.time())), time.time)
    receipt = _receipt(keyring, request, accepted.id, None)
    books.amend(accepted.id, receipt=receipt)
    summary = accepted.chain.last.describe()[:-1]
    return pb.VerifyMandateResponse(verdict=pb.VERDICT_ACCEPT, receipt=receipt, summary=summary)


def refuse(
    transaction: Transaction, request: pb.VerifyMandateRequest, refusal: RefusedError
) -> pb.VerifyMandateResponse:
    return pb.VerifyMandateResponse(
        verdict=pb.VERDICT_REJECT,
        reason=refusal.reason,
        detail=str(refusal),
        error=refusal.code,
        receipt=_receipt(Keyring(transaction), request, secrets.token_hex(12), refusal),
    )


def _receipt(
    keyring: Keyring, request: pb.VerifyMandateRequest, id: str, refusal: RefusedError | None
) -> str:
    receipt = receipt_for(
        _family(request),
        request.token.strip(),
        issuer=keyring.audience(),
        now=time.time(),
        id=request.confirmation_id or id,
        refusal=refusal,
        spec_reference=request.spec_reference,
    )
    return receipt.sign(keyring.current(ROLE_VERIFIER))


def _family(request: pb.VerifyMandateRequest) -> Family:
    return "checkout" if request.family == pb.FAMILY_CHECKOUT else "payment"
