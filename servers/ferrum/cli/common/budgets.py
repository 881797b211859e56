"""Budgets, as they are typed."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import TypedDict

from ferrum.api.agent.v1.agent_pb2 import Caps
from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import InvalidArgumentError

PERIODS = {"total": pb.PERIOD_TOTAL, "day": pb.PERIOD_DAY, "month": pb.PERIOD_MONTH}
_SCALES = {"": 1, "k": 10**3, "m": 10**6}
_LIMIT = re.compile(
    r"(?:\$?(?P<usd>[0-9]*\.?[0-9]+) ?(?:usd)?"
    r"|(?P<tokens>[0-9]*\.?[0-9]+) ?(?P<scale>[km]?) ?tokens?)"
    r"(?: ?/ ?(?P<period>total|day|month))?"
)
_MOST_TOKENS = 10**15


class Terms(TypedDict):
    limit: str
    unit: pb.Unit.ValueType
    period: pb.Period.ValueType


def terms_of(text: str) -> Terms:
    """A limit as it is typed: 15/day, or 2Mtokens/month."""
    if not (found := _LIMIT.fullmatch(text.strip().lower())):
        raise InvalidArgumentError(
            f"{text!r} is no limit; use dollars, as in 0.50 or 15/day, or tokens, as in "
            "500ktokens or 2Mtokens/month"
        )
    period = PERIODS[found["period"] or "total"]
    if found["usd"]:
        return Terms(limit=found["usd"], unit=pb.UNIT_USD, period=period)
    tokens = Decimal(found["tokens"]) * _SCALES[found["scale"]]
    return Terms(limit=f"{tokens:f}", unit=pb.UNIT_TOKENS, period=period)


def caps_of(budgets: Sequence[str], seconds: float | None = None) -> Caps:
    caps = Caps(seconds=seconds or 0)
    for text in budgets:
        terms = terms_of(text)
        if terms["period"] != pb.PERIOD_TOTAL:
            raise InvalidArgumentError(
                f"a run's budget has no period; use `ferrum budget set {text}`"
            )
        if terms["unit"] == pb.UNIT_USD:
            caps.usd = terms["limit"]
        elif 1 <= (tokens := int(Decimal(terms["limit"]))) <= _MOST_TOKENS:
            caps.tokens = tokens
        else:
            raise InvalidArgumentError(f"{text!r} must be from 1 to {_MOST_TOKENS:,} tokens")
    return caps
