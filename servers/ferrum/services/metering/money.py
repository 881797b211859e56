"""Money as whole picodollars, in which every rate of six decimal places prices a token exactly."""

import re

from ferrum.client import InvalidArgumentError

PLACES = 12
MILLI = 10**9
"""SQL sums a cost as millidollars and the rest. One 64-bit column would end at $9.2 million."""

_DECIMAL = re.compile(r"(?=\.?[0-9])([0-9]{0,15})(?:\.([0-9]*))?")


def parse(text: str, places: int, field: str) -> int:
    """A decimal number, times ten to the power of `places`."""
    number = _DECIMAL.fullmatch(text.strip())
    fraction = (number[2] or "").rstrip("0") if number else ""
    if not number or len(fraction) > places:
        kind = f"a number such as 0.50, with at most {places} decimal places"
        kind = kind if places else "a whole number"
        raise InvalidArgumentError(
            f"`{field}` is {text!r}; use {kind}, from 0 to under 10^15", field=field
        )
    return int("0" + number[1] + fraction.ljust(places, "0"))


def show(amount: int, places: int = PLACES) -> str:
    """The reverse of `parse`, with no exponent and no trailing zero."""
    whole, fraction = divmod(amount, 10**places)
    return f"{whole}.{fraction:0{places}}".rstrip("0") if fraction else str(whole)
