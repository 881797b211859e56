"""The four mandates. An open one sets limits for a key's holder, and a closed one is one deal."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field

from ferrum.services.payments.ap2 import constraints as limits
from ferrum.services.payments.ap2.checkout import Checkout
from ferrum.services.payments.ap2.clock import in_words, instant
from ferrum.services.payments.ap2.encoding import digest
from ferrum.services.payments.ap2.model import Instrument, IsoTime, Merchant, Model, Pisp
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.refusal import INVALID_MANDATE, UNRESOLVED, RefusedError, quoted
from ferrum.services.payments.ap2.sdjwt import Disclosable, holder_of

Family = Literal["checkout", "payment"]
MAX_CONSTRAINTS = 32
_NOT_PRESET = frozenset({"vct", "constraints", "cnf", "iat", "exp", "nbf"})
_Limit = TypeVar("_Limit", bound=limits.Constraint)


class Mandate(Model):
    family: ClassVar[Family]

    vct: str
    iat: int | None = None
    exp: int | None = None

    def concealed(self) -> dict[str, Any]:
        """Its claims, with those marked that a holder may withhold."""
        return self.claims()

    def describe(self) -> list[str]:
        """Its terms in plain words."""
        expiry = "It sets NO expiry." if self.exp is None else f"Valid until {in_words(self.exp)}."
        heading, *terms = self._terms()
        return [heading, *(f"  {line}" for term in (*terms, expiry) for line in term.split("\n"))]

    def _terms(self) -> Iterator[str]:
        raise NotImplementedError


class OpenMandate(Mandate):
    required: ClassVar[type[limits.Constraint]]

    constraints: Annotated[list[limits.AnyConstraint], Field(max_length=MAX_CONSTRAINTS)]
    cnf: dict[str, Any]
    """`{"jwk": ...}`, the public key of whoever may close it."""

    def limit(self, kind: type[_Limit]) -> _Limit | None:
        return next((one for one in self.constraints if isinstance(one, kind)), None)

    def presets(self) -> dict[str, Any]:
        """What the closed mandate must repeat."""
        names = self.model_fields_set - _NOT_PRESET
        return self.model_dump(include=names, exclude_none=True) if names else {}

    def concealed(self) -> dict[str, Any]:
        claims = self.claims()
        for limit, stated in zip(self.constraints, claims["constraints"], strict=True):
            match limit:
                case (
                    limits.AllowedMerchants() | limits.AllowedPayees() | limits.AllowedInstruments()
                ):
                    stated["allowed"] = list(map(Disclosable, stated["allowed"]))
                case limits.LineItems():
                    for line in stated["items"]:
                        line["acceptable_items"] = list(map(Disclosable, line["acceptable_items"]))
        return claims

    def _terms(self) -> Iterator[str]:
        holder = holder_of({"cnf": self.cnf})
        act = "buy" if self.family == "checkout" else "pay"
        yield f"The holder of the key {quoted(holder.kid or holder.thumbprint)} may {act} unasked:"
        yield from map(str, self.constraints)
        for name, value in self.presets().items():
            yield f"With {quoted(name)} fixed at {quoted(value)}."
        yield from self._left_open()

    def _left_open(self) -> Iterator[str]:
        raise NotImplementedError


class OpenCheckout(OpenMandate):
    family = "checkout"
    required = limits.LineItems

    vct: Literal["mandate.checkout.open.1"] = "mandate.checkout.open.1"

    def _left_open(self) -> Iterator[str]:
        if not self.limit(limits.AllowedMerchants):
            yield "From ANY merchant."


class OpenPayment(OpenMandate):
    family = "payment"
    required = limits.Reference

    vct: Literal["mandate.payment.open.1"] = "mandate.payment.open.1"
    payee: Merchant | None = None
    payment_amount: Amount | None = None
    payment_instrument: Instrument | None = None
    pisp: Pisp | None = None
    execution_date: IsoTime | None = None
    risk_data: dict[str, Any] | None = None

    def _left_open(self) -> Iterator[str]:
        if not (self.limit(limits.AmountRange) or self.limit(limits.Budget) or self.payment_amount):
            yield "ANY amount."
        if not (self.limit(limits.AllowedPayees) or self.payee):
            yield "To ANY payee."
        if not (self.limit(limits.AllowedInstruments) or self.payment_instrument):
            yield "With ANY of your cards or accounts."
        window = self.limit(limits.ExecutionDate)
        if not ((window and window.not_after) or self.execution_date):
            yield "A payment may be dated ANY time ahead."
        if not self.limit(limits.Recurrence):
            yield "Once."


class ClosedCheckout(Mandate):
    family = "checkout"

    vct: Literal["mandate.checkout.1"] = "mandate.checkout.1"
    checkout_jwt: str
    checkout_hash: str

    @classmethod
    def of(cls, checkout_jwt: str, **more: Any) -> Self:
        return cls(checkout_jwt=checkout_jwt, checkout_hash=digest(checkout_jwt), **more)

    def concealed(self) -> dict[str, Any]:
        return self.claims() | {"checkout_jwt": Disclosable(self.checkout_jwt)}

    def _terms(self) -> Iterator[str]:
        yield "Buy this, once:"
        try:
            yield from list(Checkout.in_jwt(self.checkout_jwt).describe())
        except RefusedError as error:
            yield f"The checkout {quoted(self.checkout_hash)}, which can't be shown: {error}"


class ClosedPayment(Mandate):
    family = "payment"

    vct: Literal["mandate.payment.1"] = "mandate.payment.1"
    transaction_id: str
    payee: Merchant
    payment_amount: Amount
    payment_instrument: Instrument
    pisp: Pisp | None = None
    execution_date: IsoTime | None = None
    risk_data: dict[str, Any] | None = None

    @classmethod
    def of(cls, checkout_jwt: str, instrument: Instrument, **more: Any) -> Self:
        """The payment of a checkout's total to its merchant."""
        checkout = Checkout.in_jwt(checkout_jwt)
        if checkout.merchant is None:
            raise RefusedError("schema", "the checkout names no merchant to pay", UNRESOLVED)
        if checkout.total.amount <= 0:
            raise RefusedError(
                "schema", f"the checkout's total is {checkout.total}", INVALID_MANDATE
            )
        return cls(
            transaction_id=digest(checkout_jwt),
            payee=checkout.merchant,
            payment_amount=checkout.total,
            payment_instrument=instrument,
            **more,
        )

    def _terms(self) -> Iterator[str]:
        yield f"Pay {self.payment_amount}, once:"
        yield f"To {self.payee}."
        yield f"With {self.payment_instrument}."
        if self.pisp:
            yield f"Through {self.pisp}."
        if self.execution_date:
            yield f"At {in_words(instant(self.execution_date))}."


_KINDS: dict[str, type[Mandate]] = {
    kind.model_fields["vct"].default: kind
    for kind in (OpenCheckout, OpenPayment, ClosedCheckout, ClosedPayment)
}


def kind_of(claims: dict[str, Any]) -> type[Mandate]:
    if isinstance(vct := claims.get("vct"), str) and vct in _KINDS:
        return _KINDS[vct]
    raise RefusedError("vct", f"the vct {quoted(vct)} is that of no AP2 v0.2 mandate")
