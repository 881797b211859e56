"""Dollars as whole nanodollars, which SQL can sum without error."""

import re
from decimal import Decimal

from ferrum.client import InvalidArgumentError

_PLACES = 9


def parse(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]*)?|\.[0-9]+", text.strip()):
        raise InvalidArgumentError(
            f"the cost {text!r} is no amount of dollars under 100000, such as 0.50", field="cost"
        )
    return round(Decimal(text).scaleb(_PLACES))


def show(nanodollars: int) -> str:
    return f"{Decimal(nanodollars).scaleb(-_PLACES).normalize():f}"
