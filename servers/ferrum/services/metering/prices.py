"""What a call costs: by the operator's price, else nothing if it is local, else as published."""

import shlex
from dataclasses import dataclass

from sqlalchemy import select

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import NotFoundError, PreconditionError
from ferrum.core.database import Transaction
from ferrum.services.metering import clock
from ferrum.services.metering.rates import FREE, Rates, Tariff, names_of
from ferrum.services.metering.usage import Usage

ANY_MODEL = "*"
_HOUR = 3600 * clock.SECOND


@dataclass(frozen=True)
class Charge:
    cost: int
    rates: Rates | None = None
    source: str = ""
    assumed: bool = False
    """The rates are another model's."""


def charge(
    transaction: Transaction, provider: str, model: str, usage: Usage, time_us: int
) -> Charge | None:
    """None if the call is unpriced."""
    for tariff in _tariffs(transaction, provider, model, usage, [time_us]):
        rates = tariff.reachable(usage.prompt_tokens)[-1]
        if (cost := rates.cost(usage)) is not None:
            return Charge(cost, rates, tariff.source)
    return None


def ceiling(transaction: Transaction, provider: str, model: str, bound: Usage) -> int | None:
    """The most that a call within `bound` can cost. None if it would be unpriced."""
    # Some prices change with the time of day, and the call is charged when it has ended.
    now = clock.now()
    times = [now + hours * _HOUR for hours in range(25)]
    costs = [
        rates.ceiling(bound)
        for tariff in _tariffs(transaction, provider, model, bound, times)
        for rates in tariff.reachable(bound.input_tokens)
    ]
    return None if not costs or None in costs else max(cost or 0 for cost in costs)


def how_to_price(provider: str, model: str) -> str:
    return (
        f"`ferrum usage price set {shlex.join([provider, model])} --input USD --output USD` sets "
        "one, for a million tokens"
    )


def set_price(transaction: Transaction, price: pb.Price) -> pb.Price:
    table = transaction.tables["prices"]
    name = {"provider": price.provider.strip().lower(), "model": price.model.strip().lower()}
    rates = Rates.from_message(price.rates)
    if price.above_tokens and not transaction.sql.execute(select(table).filter_by(**name)).first():
        raise PreconditionError(
            f"set the price of {price.model} for short prompts before that for long ones",
            field="price.above_tokens",
        )
    transaction.sql.execute(table.delete().filter_by(**name, above_tokens=price.above_tokens))
    transaction.sql.execute(
        table.insert(), name | {"above_tokens": price.above_tokens, "rates": vars(rates)}
    )
    return pb.Price(**name, above_tokens=price.above_tokens, rates=rates.to_message())


def remove_price(transaction: Transaction, provider: str, model: str) -> None:
    name = {"provider": provider.strip().lower(), "model": model.strip().lower()}
    delete = transaction.tables["prices"].delete().filter_by(**name)
    if not transaction.sql.execute(delete).rowcount:
        raise NotFoundError(
            f"no price was set for {model} of {provider}; see `ferrum usage price list`"
        )


def list_prices(transaction: Transaction) -> list[pb.Price]:
    rows = transaction.sql.execute(select(transaction.tables["prices"]))
    return [
        pb.Price(
            provider=provider, model=model, above_tokens=above, rates=Rates(**rates).to_message()
        )
        for provider, model, above, rates in sorted(rows, key=lambda row: row[:3])
    ]


def _tariffs(
    transaction: Transaction, provider: str, model: str, usage: Usage, times: list[int]
) -> list[Tariff]:
    query = select(transaction.tables["prices"]).filter_by(provider=provider)
    rows = transaction.sql.execute(query).all()
    for name in (*names_of(model), ANY_MODEL):
        if tiers := {row.above_tokens: Rates(**row.rates) for row in rows if row.model == name}:
            return [Tariff("operator", tiers)]
    if provider == "local":
        return [Tariff("local", {0: FREE})]
    # Its data takes a third of a second to load, which a local call never needs.
    from ferrum.services.metering import published

    return published.tariffs(provider, model, usage, map(clock.moment, times))
