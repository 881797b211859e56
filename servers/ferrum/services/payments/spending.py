"""The agent's side: it signs only what is within a mandate, and counts all that it has signed."""

import json
import time
from typing import Any

from sqlalchemy import Row, select

from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.core.database import Transaction
from ferrum.services.payments.ap2.chain import read_chain, read_unverified
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.encoding import digest
from ferrum.services.payments.ap2.es256 import Jwt
from ferrum.services.payments.ap2.issuing import close_checkout, close_payment
from ferrum.services.payments.ap2.judging import judge_checkout, judge_payment, recurrence_of
from ferrum.services.payments.ap2.mandates import ClosedPayment
from ferrum.services.payments.ap2.model import Instrument, Pisp
from ferrum.services.payments.ap2.receipts import check_answerer, verify_receipt
from ferrum.services.payments.ap2.refusal import RefusedError, quoted
from ferrum.services.payments.ap2.sdjwt import Challenge
from ferrum.services.payments.keyring import Keyring
from ferrum.services.payments.ledger import ACCEPTED, AS_AGENT, CLOSED, CONFIRMED, RELEASED, Books
from ferrum.services.payments.terms import check_time, stated
from ferrum.services.payments.wallet import check_state


def close(
    transaction: Transaction, mandate: pb.Mandate, request: pb.CloseMandateRequest
) -> pb.CloseMandateResponse:
    """Raises RefusedError."""
    check_state(mandate, pb.MANDATE_STATE_APPROVED)
    if mandate.proposal.checkout_jwt:
        raise PreconditionError(
            f"the person closed {mandate.id} already; payments_mandates gives its tokens, by id"
        )
    books, keyring = Books(transaction), Keyring(transaction)
    clock, trust = Clock(time.time()), keyring.trust()
    key = keyring.own_key(json.loads(mandate.holder_jwk)["kid"])
    offer, opened = request.checkout_jwt.strip(), digest(mandate.checkout)
    merchant, processor = (Challenge(**stated(c)) for c in (request.merchant, request.processor))
    keyring.screen_checkout(offer, clock)
    whole, paying = not request.withhold_choices, _payment(mandate, offer, request)
    checkout, payment = (
        read_chain(token, trust.issuers, clock, None)
        for token in (
            close_checkout(mandate.checkout, offer, key, merchant, clock, whole=whole),
            close_payment(mandate.payment, paying, key, processor, clock),
        )
    )
    books.check_unrevoked(checkout, payment)
    used = books.usages(payment, AS_AGENT)
    judge_payment(payment, clock.now, used, open_checkout_hashes=[opened], checkout=checkout)
    judge_checkout(checkout, clock.now, books.usages(checkout, AS_AGENT), recurrence_of(payment))
    books.check_new_order(payment, AS_AGENT)
    purchase = books.record(checkout, CLOSED, clock.now, None)
    books.record(payment, CLOSED, clock.now, paying.payment_amount, purchase)
    return pb.CloseMandateResponse(
        verdict=pb.VERDICT_ACCEPT,
        checkout=str(checkout),
        payment=str(payment),
        transaction_id=paying.transaction_id,
        open_checkout_hash=opened,
    )


def file_receipt(transaction: Transaction, token: str) -> pb.FileReceiptResponse:
    """Only a refusal of the payment frees it: after the checkout's, it could still be presented.

    Raises RefusedError.
    """
    entries, books = transaction.tables["entries"], Books(transaction)

    def find(**match: object) -> list[Row[Any]]:
        return list(transaction.sql.execute(select(entries).filter_by(**match)))

    named = str(Jwt.parse(token).unverified_claims().get("reference")).replace("\0", "")
    found = (*find(reference=named), *find(spec_reference=named))
    if not (entry := next((one for one in found if one.state != ACCEPTED), None)):
        raise RefusedError("receipt_reference", "the receipt is for no chain that was closed here")
    trust = Keyring(transaction).trust()
    receipt = verify_receipt(entry.family, token, entry.chain, trust.verifiers, Clock(time.time()))
    check_answerer(token, read_unverified(entry.chain), trust)
    chains = {one.id: read_unverified(one.chain) for one in find(purchase=entry.purchase)}
    if receipt.status == "Success":
        books.amend(entry.id, state=CONFIRMED, receipt=token)
        return pb.FileReceiptResponse(verdict=pb.VERDICT_ACCEPT, detail="its verifier accepted")
    unanswered = find(purchase=entry.purchase, state=CLOSED)
    unspent = [one.id for one in unanswered if not books.has(chains[one.id], ACCEPTED)]
    if entry.id in unspent:
        for id in unspent if entry.family == "payment" else [entry.id]:
            books.amend(id, state=RELEASED, receipt=token)
    return pb.FileReceiptResponse(
        verdict=pb.VERDICT_ACCEPT,
        detail=f"its verifier refused, with {quoted(receipt.error_description)}",
        released=bool(find(id=entry.id, state=RELEASED)),
    )


def _payment(mandate: pb.Mandate, offer: str, request: pb.CloseMandateRequest) -> ClosedPayment:
    terms = mandate.proposal
    instruments = [request.instrument] if request.HasField("instrument") else terms.instruments
    pisps = [request.pisp] if request.HasField("pisp") else terms.pisps
    if not instruments:
        raise InvalidArgumentError("the mandate lists no instrument; give one", field="instrument")
    if request.execution_date:
        check_time(request.execution_date, "execution_date")
    return ClosedPayment.of(
        offer,
        Instrument(**stated(instruments[0])),
        pisp=Pisp(**stated(pisps[0])) if pisps else None,
        execution_date=request.execution_date or None,
    )
