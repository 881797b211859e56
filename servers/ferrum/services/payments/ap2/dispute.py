"""Whether a finished purchase was authorised, from the strings that were kept of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ferrum.services.payments.ap2.chain import Chain, read_chain, split
from ferrum.services.payments.ap2.clock import SKEW_SECONDS, Clock
from ferrum.services.payments.ap2.encoding import digest
from ferrum.services.payments.ap2.judging import judge_checkout, judge_payment, unused
from ferrum.services.payments.ap2.mandates import ClosedCheckout, Family
from ferrum.services.payments.ap2.receipts import check_answerer, verify_receipt
from ferrum.services.payments.ap2.refusal import INVALID_MANDATE, RefusedError, quoted
from ferrum.services.payments.ap2.trust import Trust
from ferrum.services.payments.ap2.verifying import check_offer


@dataclass(frozen=True, kw_only=True)
class Evidence:
    checkout: str
    checkout_receipt: str
    payment: str
    payment_receipt: str
    open_checkout: str = ""
    """The open checkout mandate with every disclosure, if `checkout` withholds some."""


def check_dispute(evidence: Evidence, trust: Trust, skew: float = SKEW_SECONDS) -> None:
    """Each chain is judged at its receipt's time, and as a first use. Raises RefusedError."""
    checkout, clock = _answered(
        "checkout", evidence.checkout, evidence.checkout_receipt, trust, skew
    )
    assert isinstance(checkout.last, ClosedCheckout)
    with _about("the checkout chain"):
        check_offer(checkout, checkout.last.checkout_jwt, trust, clock)
        judge_checkout(checkout, clock.now, {})
    payment, clock = _answered("payment", evidence.payment, evidence.payment_receipt, trust, skew)
    with _about("the payment chain"):
        hashes = _hashes_of(evidence.open_checkout, checkout)
        judge_payment(
            payment, clock.now, unused(payment), open_checkout_hashes=hashes, checkout=checkout
        )


def _answered(
    family: Family, token: str, receipt_jwt: str, trust: Trust, skew: float
) -> tuple[Chain, Clock]:
    with _about(f"the {family} receipt"):
        receipt = verify_receipt(family, receipt_jwt, token, trust.verifiers, None)
        if receipt.status != "Success":
            problem = f"its verifier refused, with {quoted(receipt.error_description)}"
            raise RefusedError("receipt_status", problem, INVALID_MANDATE)
    clock = Clock(receipt.iat, skew)
    with _about(f"the {family} chain"):
        chain = read_chain(token, trust.issuers, clock, None, family=family)
    with _about(f"the {family} receipt"):
        check_answerer(receipt_jwt, chain, trust)
    return chain, clock


def _hashes_of(whole: str, checkout: Chain) -> list[str]:
    signed = [segment.token.jwt for segment, _ in checkout.open]
    return [digest(str(part)) for part in split(whole) if part.jwt in signed] if whole else []


@contextmanager
def _about(part: str) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise RefusedError(error.reason, f"{part}: {error}", error.code) from error
