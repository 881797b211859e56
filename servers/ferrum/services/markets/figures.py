"""Numbers and names as the sources give them."""

from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, Field

_LONGEST_NAME = 80


def tidy(text: str) -> str:
    return "".join(filter(str.isprintable, text[:_LONGEST_NAME]))


Name = Annotated[str, AfterValidator(tidy)]
Figure = Annotated[float, Field(allow_inf_nan=False)]
Seconds = Annotated[float, Field(ge=0, le=2e11)]


def plain(number: float) -> str:
    """Its shortest digits, with no exponent."""
    return f"{Decimal(repr(number)).normalize():f}"


def scaled(units: int, decimals: int) -> str:
    """Exactly, though it has 78 digits."""
    whole, part = divmod(units, 10**decimals)
    return f"{whole}.{part:0{decimals}}".rstrip("0").removesuffix(".")
