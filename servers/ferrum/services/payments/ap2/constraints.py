"""The limits in an open mandate. Each can judge a deal, and say in plain words what it allows."""

from calendar import monthrange
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NoReturn, Protocol, Self, TypeVar

from pydantic import BeforeValidator, Field, SerializeAsAny

from ferrum.services.payments.ap2.checkout import MAX_LINES, Checkout, Quantity
from ferrum.services.payments.ap2.clock import in_words, instant
from ferrum.services.payments.ap2.filling import fills
from ferrum.services.payments.ap2.model import Instrument, IsoTime, Item, Merchant, Model, Pisp
from ferrum.services.payments.ap2.money import Amount, Whole, in_money, whole_minor_units
from ferrum.services.payments.ap2.refusal import INVALID_MANDATE, UNRESOLVED, RefusedError, quoted
from ferrum.services.payments.ap2.sdjwt import Path

Frequency = Literal["ON_DEMAND", "DAILY", "WEEKLY", "BIWEEKLY", "MONTHLY", "QUARTERLY", "ANNUALLY"]
_DAYS = {"DAILY": 1, "WEEKLY": 7, "BIWEEKLY": 14}
_MONTHS = {"MONTHLY": 1, "QUARTERLY": 3, "ANNUALLY": 12}


@dataclass(frozen=True)
class Usage:
    """What a mandate has been used for already."""

    total_amount: int = 0
    """In minor units."""
    total_uses: int = 0
    last_used_date: float | None = None


@dataclass(frozen=True, kw_only=True)
class Payment:
    """A payment, and what its verifier knows."""

    payee: Merchant
    amount: Amount
    instrument: Instrument
    pisp: Pisp | None
    executes_at: float
    now: float
    open_checkout_hashes: Collection[str]
    usage: Usage | None


class Constraint(Model):
    """As it is, one of an unknown type. No deal meets that, nor one of the other family."""

    type: str

    def check_checkout(self, checkout_jwt: str) -> None:
        self._unknown("checkout")

    def check_payment(self, payment: Payment) -> None:
        self._unknown("payment")

    def needless(self, deal: Checkout | Payment) -> Iterable[Path]:
        """Its elements that a verifier of this deal needn't see."""
        return ()

    def __str__(self) -> str:
        return f"A limit of the unknown type {quoted(self.type)}, which nothing can meet."

    @property
    def reason(self) -> str:
        return self.type.partition(".")[2]

    def _refuse(self, problem: str, code: str = INVALID_MANDATE) -> NoReturn:
        raise RefusedError(self.reason, problem, code)

    def _unknown(self, family: str) -> NoReturn:
        message = f"{quoted(self.type)} is no known constraint on a {family}"
        raise RefusedError("unknown_constraint", message, UNRESOLVED)


class AllowedMerchants(Constraint):
    type: Literal["checkout.allowed_merchants"] = "checkout.allowed_merchants"
    allowed: list[Merchant]

    def check_checkout(self, checkout_jwt: str) -> None:
        if (merchant := Checkout.in_jwt(checkout_jwt, self.reason).merchant) is None:
            self._refuse("the checkout names no merchant")
        if not any(map(merchant.same_as, self.allowed)):
            self._refuse(f"the merchant {merchant} isn't among those allowed")

    def needless(self, deal: Checkout | Payment) -> Iterable[Path]:
        return _all_but(deal.merchant, self.allowed) if isinstance(deal, Checkout) else ()

    def __str__(self) -> str:
        return f"Only from {_any_of(self.allowed)}."


class Requirement(Model):
    id: str
    acceptable_items: list[Item]
    quantity: Quantity


class LineItems(Constraint):
    type: Literal["checkout.line_items"] = "checkout.line_items"
    items: Annotated[list[Requirement], Field(min_length=1, max_length=MAX_LINES)]

    def check_checkout(self, checkout_jwt: str) -> None:
        cart = Checkout.in_jwt(checkout_jwt, self.reason).quantities
        wanted = [({item.id for item in one.acceptable_items}, one.quantity) for one in self.items]
        if unlisted := set(cart).difference(*(accepted for accepted, _ in wanted)):
            self._refuse(f"the item {quoted(min(unlisted))} isn't among those allowed")
        if not fills(wanted, cart):
            self._refuse("the cart has more or less of something than the mandate asks for")

    def needless(self, deal: Checkout | Payment) -> Iterator[Path]:
        cart = deal.quantities if isinstance(deal, Checkout) else ()
        for line, requirement in enumerate(self.items):
            for choice, item in enumerate(requirement.acceptable_items):
                if item.id not in cart:
                    yield "items", line, "acceptable_items", choice

    def __str__(self) -> str:
        lines = (f"  {one.quantity} of {_any_of(one.acceptable_items)}" for one in self.items)
        return "\n".join(["Exactly these items:", *lines])


class AmountRange(Constraint):
    type: Literal["payment.amount_range"] = "payment.amount_range"
    currency: str
    max: Whole
    """In minor units, as `min` is."""
    min: Whole | None = None

    def check_payment(self, payment: Payment) -> None:
        paid = payment.amount
        if paid.currency != self.currency or paid.amount > self.max:
            self._refuse(f"the payment is {paid}, and may be {self._most} at most")
        if self.min is not None and paid.amount < self.min:
            self._refuse(f"the payment is {paid}, and must be {self._least} at least")

    @property
    def _most(self) -> str:
        return in_money(self.max, self.currency)

    @property
    def _least(self) -> str:
        return in_money(self.min or 0, self.currency)

    def __str__(self) -> str:
        least = f", and at least {self._least}," if self.min else ""
        return f"At most {self._most}{least} a payment."


class AllowedPayees(Constraint):
    type: Literal["payment.allowed_payees"] = "payment.allowed_payees"
    allowed: list[Merchant]

    def check_payment(self, payment: Payment) -> None:
        if not any(map(payment.payee.same_as, self.allowed)):
            self._refuse(f"the payee {payment.payee} isn't among those allowed")

    def needless(self, deal: Checkout | Payment) -> Iterable[Path]:
        return _all_but(deal.payee, self.allowed) if isinstance(deal, Payment) else ()

    def __str__(self) -> str:
        return f"Only to {_any_of(self.allowed)}."


class AllowedInstruments(Constraint):
    type: Literal["payment.allowed_payment_instruments"] = "payment.allowed_payment_instruments"
    allowed: list[Instrument]

    def check_payment(self, payment: Payment) -> None:
        if not any(map(payment.instrument.same_as, self.allowed)):
            self._refuse(f"the instrument {payment.instrument} isn't among those allowed")

    def needless(self, deal: Checkout | Payment) -> Iterable[Path]:
        return _all_but(deal.instrument, self.allowed) if isinstance(deal, Payment) else ()

    def __str__(self) -> str:
        return f"Only with {_any_of(self.allowed)}."


class AllowedPisps(Constraint):
    type: Literal["payment.allowed_pisps"] = "payment.allowed_pisps"
    allowed: list[Pisp]

    def check_payment(self, payment: Payment) -> None:
        if not (payment.pisp and any(map(payment.pisp.same_as, self.allowed))):
            self._refuse("the payment must name one of the allowed providers as its pisp")

    def __str__(self) -> str:
        return f"Only through {_any_of(self.allowed)}."


class Reference(Constraint):
    type: Literal["payment.reference"] = "payment.reference"
    conditional_transaction_id: str

    def check_payment(self, payment: Payment) -> None:
        if not payment.open_checkout_hashes:
            self._refuse("the verifier has no open checkout mandate, nor its hash", UNRESOLVED)
        if self.conditional_transaction_id not in payment.open_checkout_hashes:
            self._refuse("the payment mandate goes with another open checkout mandate")

    def __str__(self) -> str:
        return f"Only under the open checkout mandate {quoted(self.conditional_transaction_id)}."


class ExecutionDate(Constraint):
    type: Literal["payment.execution_date"] = "payment.execution_date"
    not_before: IsoTime | None = None
    not_after: IsoTime | None = None

    def check_payment(self, payment: Payment) -> None:
        if self.not_before and payment.executes_at < (first := instant(self.not_before)):
            self._refuse(f"the payment can't be made before {in_words(first)}")
        # Dating a payment back doesn't open the window again.
        executes_at = max(payment.executes_at, payment.now)
        if self.not_after and executes_at > (last := instant(self.not_after)):
            self._refuse(f"the payment can't be made after {in_words(last)}")

    def __str__(self) -> str:
        ends = {"before": self.not_before, "after": self.not_after}
        said = [f"not {side} {in_words(instant(end))}" for side, end in ends.items() if end]
        return f"To be paid {' and '.join(said) or 'at any time'}."


class Budget(Constraint):
    type: Literal["payment.budget"] = "payment.budget"
    max: Whole | Annotated[float, Field(ge=-(2**53), le=2**53)]
    """In major units, unlike every other amount."""
    currency: str

    def check_payment(self, payment: Payment) -> None:
        if payment.amount.currency != self.currency:
            self._refuse(f"the payment is {payment.amount}, and the budget {self._words}")
        if (limit := self.limit) is None:
            self._refuse(f"{quoted(self.currency)} is no ISO 4217 currency", UNRESOLVED)
        if payment.usage is None:
            self._refuse("the verifier doesn't know what has been spent", UNRESOLVED)
        if payment.amount.amount > (left := limit - payment.usage.total_amount):
            rest = in_money(max(left, 0), self.currency)
            self._refuse(f"the payment is {payment.amount}, and {rest} of the budget is left")

    @property
    def limit(self) -> int | None:
        """In minor units."""
        return whole_minor_units(self.max, self.currency)

    @property
    def _words(self) -> str:
        if self.limit is None:
            return f"{self.max} {quoted(self.currency)}"
        return in_money(self.limit, self.currency)

    def __str__(self) -> str:
        return f"At most {self._words} in all."


class Recurrence(Constraint):
    type: Literal["payment.agent_recurrence"] = "payment.agent_recurrence"
    frequency: Frequency
    max_occurrences: Whole | None = None

    def check_payment(self, payment: Payment) -> None:
        self.check_use(payment.usage, payment.now)

    def check_use(self, usage: Usage | None, now: float) -> None:
        spaced = self.frequency != "ON_DEMAND"
        if self.max_occurrences is None and not spaced:
            return
        if usage is None or (spaced and usage.total_uses and usage.last_used_date is None):
            self._refuse("the verifier doesn't know the mandate's earlier uses", UNRESOLVED)
        if self.max_occurrences is not None and usage.total_uses >= self.max_occurrences:
            self._refuse(f"the mandate's {self.max_occurrences} uses are used up")
        if spaced and (last := usage.last_used_date) is not None and now < self.due_after(last):
            self._refuse(f"the mandate can't be used again before {in_words(self.due_after(last))}")

    def due_after(self, last: float) -> float:
        day = datetime.fromtimestamp(last, UTC) + timedelta(days=_DAYS.get(self.frequency, 0))
        year, month = divmod(day.year * 12 + day.month - 1 + _MONTHS.get(self.frequency, 0), 12)
        last_of_month = monthrange(year, month + 1)[1]
        return day.replace(year, month + 1, min(day.day, last_of_month)).timestamp()

    def __str__(self) -> str:
        most = self.max_occurrences
        times = "Any number of payments" if most is None else f"Up to {most} payments"
        if self.frequency == "ON_DEMAND":
            return f"{times}, at any pace."
        unit = "day" if self.frequency in _DAYS else "month"
        count = (_DAYS | _MONTHS)[self.frequency]
        return f"{times}, at least {count} {unit}{'s' if count > 1 else ''} apart."


_KNOWN = {kind.model_fields["type"].default: kind for kind in Constraint.__subclasses__()}


def _of_its_type(value: Any) -> Any:
    named = value.get("type") if isinstance(value, dict) else None
    if isinstance(named, str) and named in _KNOWN:
        return _KNOWN[named].model_validate(value)
    return value


AnyConstraint = Annotated[SerializeAsAny[Constraint], BeforeValidator(_of_its_type)]


class _Comparable(Protocol):
    def same_as(self, other: Self) -> bool: ...


_Party = TypeVar("_Party", bound=_Comparable)


def _all_but(needed: _Party | None, allowed: Sequence[_Party]) -> list[Path]:
    kept = next((at for at, one in enumerate(allowed) if needed and needed.same_as(one)), None)
    return [("allowed", at) for at in range(len(allowed)) if at != kept]


def _any_of(choices: Iterable[object]) -> str:
    return " or ".join(map(str, choices)) or "none that is disclosed"
