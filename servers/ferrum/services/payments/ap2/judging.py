"""Whether a sound chain authorises the deal that it closes on."""

from collections.abc import Collection, Mapping

from ferrum.services.payments.ap2.chain import Chain
from ferrum.services.payments.ap2.checkout import Checkout
from ferrum.services.payments.ap2.clock import instant
from ferrum.services.payments.ap2.constraints import Payment, Recurrence, Usage
from ferrum.services.payments.ap2.encoding import digest
from ferrum.services.payments.ap2.mandates import ClosedCheckout, ClosedPayment, OpenMandate
from ferrum.services.payments.ap2.refusal import INVALID_MANDATE, UNRESOLVED, RefusedError, quoted

Usages = Mapping[str, Usage]
"""By the id of each segment whose usage is known."""


def judge_checkout(
    chain: Chain, now: float, usages: Usages, recurrence: Recurrence | None = None
) -> None:
    """A checkout mandate can't say that it recurs. That of its payment does, in `recurrence`."""
    closed = chain.last
    assert isinstance(closed, ClosedCheckout)
    _check_presets(chain)
    for _, mandate in chain.open:
        for limit in mandate.constraints:
            limit.check_checkout(closed.checkout_jwt)
    for segment in chain.segments:
        if recurrence and isinstance(segment.mandate, OpenMandate):
            recurrence.check_use(usages.get(segment.id), now)
        else:
            _check_unused(usages.get(segment.id))


def judge_payment(
    chain: Chain,
    now: float,
    usages: Usages,
    *,
    transaction_id: str = "",
    open_checkout_hashes: Collection[str] = (),
    checkout_jwt: str = "",
    checkout: Chain | None = None,
) -> None:
    """The purchase's `checkout` chain gives all the others. Its JWT must agree with the payment."""
    closed = chain.last
    assert isinstance(closed, ClosedPayment)
    if checkout and isinstance(checkout.last, ClosedCheckout):
        checkout_jwt = checkout.last.checkout_jwt
    known = {transaction_id, checkout_jwt and digest(checkout_jwt)} - {""}
    if not known:
        problem = "the verifier has no checkout for this payment, nor its hash"
        raise RefusedError("transaction_id", problem, UNRESOLVED)
    if known != {closed.transaction_id}:
        raise RefusedError("transaction_id", "the payment is for another checkout", INVALID_MANDATE)
    _check_presets(chain)
    hashes = [*open_checkout_hashes, *(checkout.open_hashes if checkout else ())]
    for segment, mandate in chain.open:
        payment = payment_of(closed, now, hashes, usages.get(segment.id))
        for limit in mandate.constraints:
            limit.check_payment(payment)
    if closed.payment_amount.amount <= 0:
        raise RefusedError("schema", "a payment's amount must be positive", INVALID_MANDATE)
    if checkout_jwt:
        _check_agreement(closed, Checkout.in_jwt(checkout_jwt, "checkout_mismatch"))
    for segment in chain.segments:
        if not (isinstance(segment.mandate, OpenMandate) and segment.mandate.limit(Recurrence)):
            _check_unused(usages.get(segment.id))


def payment_of(
    closed: ClosedPayment, now: float, hashes: Collection[str] = (), usage: Usage | None = None
) -> Payment:
    return Payment(
        payee=closed.payee,
        amount=closed.payment_amount,
        instrument=closed.payment_instrument,
        pisp=closed.pisp,
        executes_at=instant(closed.execution_date) if closed.execution_date else now,
        now=now,
        open_checkout_hashes=hashes,
        usage=usage,
    )


def recurrence_of(payment: Chain) -> Recurrence | None:
    """What the person allowed, whatever later holders have added."""
    root = payment.segments[0].mandate
    return root.limit(Recurrence) if isinstance(root, OpenMandate) else None


def unused(chain: Chain) -> Usages:
    return {segment.id: Usage() for segment in chain.segments}


def _check_presets(chain: Chain) -> None:
    presets = [preset for _, mandate in chain.open for preset in mandate.presets().items()]
    stated = chain.last.claims() if presets else {}
    for name, value in presets:
        if stated.get(name) != value:
            problem = f"{quoted(name)} isn't as the open mandate fixed it"
            raise RefusedError("preset_claim", problem, INVALID_MANDATE)


def _check_agreement(payment: ClosedPayment, checkout: Checkout) -> None:
    paid, due = payment.payment_amount, checkout.total
    if (paid.amount, paid.currency) != (due.amount, due.currency):
        problem = f"the payment is {paid}, and the checkout's total {due}"
    elif checkout.merchant and not payment.payee.same_as(checkout.merchant):
        problem = f"the payee is {payment.payee}, and the merchant {checkout.merchant}"
    else:
        return
    raise RefusedError("checkout_mismatch", problem, INVALID_MANDATE)


def _check_unused(usage: Usage | None) -> None:
    if usage and usage.total_uses:
        raise RefusedError(
            "already_used", "the mandate is for one use, and has had it", INVALID_MANDATE
        )
