"""The merchant's checkout, in the shape that UCP gives it, and the JWT that carries it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self

from pydantic import Field

from ferrum.services.payments.ap2.es256 import Jwt, PrivateKey
from ferrum.services.payments.ap2.model import IsoTime, Item, Merchant, Model
from ferrum.services.payments.ap2.money import Amount, Whole, in_money
from ferrum.services.payments.ap2.refusal import UNRESOLVED, RefusedError

MAX_LINES = 200
Quantity = Annotated[Whole, Field(gt=0)]


class Product(Item):
    price: Annotated[Whole, Field(ge=0)]
    """Of one, in minor units."""


class Total(Model):
    type: str
    amount: Whole


class Line(Model):
    id: str
    item: Product
    quantity: Quantity
    totals: list[Total]


class Checkout(Model):
    id: str
    merchant: Merchant | None = None
    line_items: Annotated[list[Line], Field(max_length=MAX_LINES)]
    status: str = "ready_for_complete"
    currency: str
    totals: list[Total]
    links: list[dict[str, Any]] = Field(default_factory=list)
    expires_at: IsoTime | None = None

    @classmethod
    def of(
        cls, id: str, merchant: Merchant, currency: str, cart: Iterable[tuple[Product, int]]
    ) -> Self:
        """A checkout of products and their quantities, with no tax or shipping."""
        lines = [
            Line(id=str(number), item=item, quantity=count, totals=_totals(item.price * count))
            for number, (item, count) in enumerate(cart, start=1)
        ]
        totals = _totals(sum(line.item.price * line.quantity for line in lines))
        return cls(id=id, merchant=merchant, line_items=lines, currency=currency, totals=totals)

    @classmethod
    def in_jwt(cls, checkout_jwt: str, reason: str = "schema") -> Self:
        """Without checking who signed it. AP2 allows other shapes, which can't be judged."""
        claims = Jwt.parse(checkout_jwt).unverified_claims()
        try:
            return cls.read(claims)
        except RefusedError as error:
            message = f"the checkout isn't in UCP's shape: {error}"
            raise RefusedError(reason, message, UNRESOLVED) from error

    def sign(self, merchant_key: PrivateKey) -> str:
        return merchant_key.sign(self.claims())

    @property
    def total(self) -> Amount:
        amounts = [total.amount for total in self.totals if total.type == "total"]
        if len(amounts) != 1:
            raise RefusedError("schema", "a checkout has exactly one total", UNRESOLVED)
        return Amount(amount=amounts[0], currency=self.currency)

    @property
    def quantities(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for line in self.line_items:
            counts[line.item.id] += line.quantity
        return counts

    def describe(self) -> Iterator[str]:
        yield f"From {self.merchant or 'a merchant that it does not name'}:"
        for line in self.line_items:
            yield f"  {line.quantity} of {line.item} at {in_money(line.item.price, self.currency)}"
        yield f"In all, {self.total}."


def _totals(amount: int) -> list[Total]:
    return [Total(type=kind, amount=amount) for kind in ("subtotal", "total")]
