"""The mandates that a proposal asks for. The signer and the server each work them out alike."""

import json
from dataclasses import dataclass
from typing import Any, Self

from google.protobuf.message import Message

from ferrum.api.payments.v1 import terms_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2 import constraints as limits
from ferrum.services.payments.ap2.clock import Clock, in_words, instant
from ferrum.services.payments.ap2.es256 import PrivateKey
from ferrum.services.payments.ap2.issuing import referring_to, sign_root
from ferrum.services.payments.ap2.mandates import (
    ClosedCheckout,
    ClosedPayment,
    Mandate,
    OpenCheckout,
    OpenPayment,
)
from ferrum.services.payments.ap2.model import Instrument, Item, Merchant, Pisp
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.refusal import RefusedError
from ferrum.services.payments.keyring import Keyring

_HOUR = 3600
_FOR_ONE_CHECKOUT = {"purpose", "checkout_jwt", "instruments", "valid_for_seconds", "request_id"}


@dataclass(frozen=True)
class Draft:
    checkout: Mandate
    payment: Mandate

    @classmethod
    def of(cls, terms: pb.ProposeMandateRequest, holder_jwk: str, signed_at: int) -> Self:
        """Raises InvalidArgumentError for terms that make no sense."""
        shared: dict[str, Any] = {
            "iat": signed_at,
            "exp": signed_at + (terms.valid_for_seconds or _HOUR),
        }
        if terms.checkout_jwt:
            return cls(*_closed(terms, shared))
        shared["cnf"] = {"jwk": json.loads(holder_jwk)}
        return cls(
            OpenCheckout(constraints=_buying(terms), **shared),
            OpenPayment(constraints=_paying(terms), **shared),
        )

    def describe(self) -> list[str]:
        return [*self.checkout.describe(), *self.payment.describe()]

    def payment_after(self, signed_checkout: str) -> Mandate:
        if isinstance(self.payment, OpenPayment):
            return referring_to(signed_checkout, self.payment)
        return self.payment

    def sign(self, person: PrivateKey) -> tuple[str, str]:
        checkout = sign_root(self.checkout, person)
        return checkout, sign_root(self.payment_after(checkout), person)


def check_feasible(
    terms: pb.ProposeMandateRequest, draft: Draft, keyring: Keyring, now: float
) -> None:
    """So that the person isn't asked for what no purchase could meet."""
    draft.sign(PrivateKey())
    if not isinstance(payment := draft.payment, OpenPayment):
        keyring.screen_checkout(terms.checkout_jwt.strip(), Clock(now))
        return
    if terms.not_after and instant(terms.not_after) < now:
        message = f"`not_after` is {in_words(instant(terms.not_after))}, which has passed"
        raise InvalidArgumentError(message, field="not_after")
    if terms.budget and _amount(terms, "budget").amount < _amount(terms, "min_amount").amount:
        raise InvalidArgumentError("`budget` is below `min_amount`", field="budget")
    if (pace := payment.limit(limits.Recurrence)) and pace.due_after(now) > (payment.exp or 0):
        message = "it would expire before a second purchase is due; raise `valid_for_seconds`"
        raise InvalidArgumentError(message, field="valid_for_seconds")


def stated(message: Message) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def check_time(text: str, field: str) -> float:
    try:
        return instant(text)
    except (ValueError, OverflowError):
        message = f"`{field}` must be an ISO 8601 time, such as 2030-01-31T12:00:00Z"
        raise InvalidArgumentError(message, field=field) from None


def _closed(terms: pb.ProposeMandateRequest, times: dict[str, Any]) -> tuple[Mandate, Mandate]:
    if limit := min(stated(terms).keys() - _FOR_ONE_CHECKOUT, default=""):
        raise InvalidArgumentError(f"`{limit}` can't go with a `checkout_jwt`", field=limit)
    if len(terms.instruments) != 1:
        raise InvalidArgumentError("a `checkout_jwt` needs one instrument", field="instruments")
    token, instrument = terms.checkout_jwt.strip(), Instrument(**stated(terms.instruments[0]))
    try:
        return ClosedCheckout.of(token, **times), ClosedPayment.of(token, instrument, **times)
    except RefusedError as error:
        raise InvalidArgumentError(f"`checkout_jwt`: {error}", field="checkout_jwt") from error


def _buying(terms: pb.ProposeMandateRequest) -> list[limits.Constraint]:
    for name in ("items", "max_amount", "currency"):
        if not getattr(terms, name):
            raise InvalidArgumentError(f"give `{name}`, or else a `checkout_jwt`", field=name)
    wanted = [
        limits.Requirement(
            id=str(number),
            acceptable_items=[
                Item(id=item.id, title=item.title or item.id) for item in line.any_of
            ],
            quantity=line.quantity or 1,
        )
        for number, line in enumerate(terms.items, start=1)
    ]
    sellers = [limits.AllowedMerchants(allowed=_merchants(terms))] if terms.merchants else []
    return [limits.LineItems(items=wanted), *sellers]


def _paying(terms: pb.ProposeMandateRequest) -> list[limits.Constraint]:
    most, least = _amount(terms, "max_amount"), _amount(terms, "min_amount")
    if not most.amount or least.amount > most.amount:
        raise InvalidArgumentError(
            "`max_amount` must be above 0 and `min_amount`", field="max_amount"
        )
    found: list[limits.Constraint] = [
        limits.AmountRange(currency=most.currency, max=most.amount, min=least.amount or None),
        *_repeating(terms, most),
    ]
    if terms.merchants:
        found.append(limits.AllowedPayees(allowed=_merchants(terms)))
    if instruments := [Instrument(**stated(one)) for one in terms.instruments]:
        found.append(limits.AllowedInstruments(allowed=instruments))
    if pisps := [Pisp(**stated(one)) for one in terms.pisps]:
        found.append(limits.AllowedPisps(allowed=pisps))
    window = {end: text for end in ("not_before", "not_after") if (text := getattr(terms, end))}
    if window:
        ends = [check_time(text, end) for end, text in window.items()]
        if ends != sorted(ends):
            raise InvalidArgumentError("`not_after` is before `not_before`", field="not_after")
        found.append(limits.ExecutionDate.read(window))
    return found


def _repeating(terms: pb.ProposeMandateRequest, most: Amount) -> list[limits.Constraint]:
    """Google's SDK refuses a recurrence without a budget, so it always gets one."""
    if not terms.frequency:
        for name in ("max_uses", "budget"):
            if getattr(terms, name):
                message = f"`{name}` needs a `frequency`, such as on_demand"
                raise InvalidArgumentError(message, field=name)
        return []
    if not (terms.budget or terms.max_uses):
        raise InvalidArgumentError("a `frequency` needs a `budget` or `max_uses`", field="budget")
    total = _amount(terms, "budget").amount if terms.budget else most.amount * terms.max_uses
    # The protocol's budget is a JSON number, which is exact to 15 digits.
    if not 0 < total < 10**15:
        raise InvalidArgumentError("the budget is 0, or too large", field="budget")
    budget = float(Amount(amount=total, currency=most.currency).major)
    frequency = pb.Frequency.Name(terms.frequency).removeprefix("FREQUENCY_")
    return [
        limits.Recurrence.read({"frequency": frequency, "max_occurrences": terms.max_uses or None}),
        limits.Budget(max=budget, currency=most.currency),
    ]


def _amount(terms: pb.ProposeMandateRequest, field: str) -> Amount:
    try:
        return Amount.of(getattr(terms, field) or "0", terms.currency)
    except InvalidArgumentError as error:
        field = error.field or field
        raise InvalidArgumentError(f"`{field}`: {error}", field=field) from error


def _merchants(terms: pb.ProposeMandateRequest) -> list[Merchant]:
    return [Merchant(**{"name": one.id} | stated(one)) for one in terms.merchants]
