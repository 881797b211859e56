"""Amounts, which are whole numbers of a currency's minor unit."""

import math
import re
from decimal import Decimal
from functools import cache
from typing import Annotated, Self

from pydantic import Field

from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2.model import Model
from ferrum.services.payments.ap2.refusal import quoted

_LARGEST = 2**53 - 1
Whole = Annotated[int, Field(ge=-_LARGEST, le=_LARGEST)]
"""An integer that every reader of JSON holds exactly."""


class Amount(Model):
    amount: Whole
    """In minor units, such as cents."""
    currency: str

    @classmethod
    def of(cls, major: str | Decimal, currency: str) -> Self:
        """From "19.99" and "USD". Raises InvalidArgumentError rather than round."""
        currency = currency.strip().upper()
        if (places := decimals(currency)) is None:
            message = f"{quoted(currency)} is no ISO 4217 currency, such as USD"
            raise InvalidArgumentError(message, field="currency")
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(major).strip()):
            raise InvalidArgumentError(f"{quoted(major)} is no amount, such as 19.99")
        if (number := Decimal(major)) > Decimal(_LARGEST).scaleb(-places):
            raise InvalidArgumentError(f"the amount {quoted(major)} is too large")
        if number != round(number, places):
            raise InvalidArgumentError(f"{currency} has {places} decimals, and {major} has more")
        return cls(amount=int(number.scaleb(places)), currency=currency)

    @property
    def major(self) -> Decimal:
        """Of an unknown currency, the minor units as they are."""
        return Decimal(self.amount).scaleb(-(decimals(self.currency) or 0))

    def __str__(self) -> str:
        return in_money(self.amount, self.currency)


def in_money(minor: int, currency: str) -> str:
    if (places := decimals(currency)) is None:
        return f"{minor:,} minor units of {quoted(currency)}"
    return f"{Decimal(minor).scaleb(-places):,f} {currency}"


def whole_minor_units(major: float, currency: str) -> int | None:
    """The most that fits in a number as JSON wrote it. None for an unknown currency."""
    places = decimals(currency)
    return None if places is None else math.floor(Decimal(repr(major)).scaleb(places))


def decimals(currency: str) -> int | None:
    return _exponents().get(currency)


@cache
def _exponents() -> dict[str, int | None]:
    from iso4217 import Currency

    return {currency.code: currency.exponent for currency in Currency}
