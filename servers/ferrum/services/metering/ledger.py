"""The ledger: a row for each call, with the rates that it was charged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import func, literal_column, select

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.services.metering import budgets, clock, money, prices, reservations, totals, usage
from ferrum.services.metering.budgets import Claim
from ferrum.services.metering.labels import Labels, digest, labels_of
from ferrum.services.metering.prices import Charge
from ferrum.services.metering.rates import Rates, names_of
from ferrum.services.metering.usage import Usage

_REPRICED_AT_ONCE = 200


@dataclass(frozen=True)
class Call:
    request: pb.RecordUsageRequest
    usage: Usage
    defaults: Labels
    """The labels that the caller's context gives."""

    def charge(self, transaction: Transaction) -> Charge | None:
        if self.request.failed and not self.usage.tokens and not self.usage.web_searches:
            return Charge(0)
        request, now = self.request, clock.now()
        if charge := prices.charge(transaction, request.provider, request.model, self.usage, now):
            return charge
        # A budget admitted the call at the price of the model asked for. Were it to count for
        # nothing when another name answers, that budget would admit calls without end.
        asked = reservations.model_of(transaction, request.reservation_id, self.defaults.token)
        if asked and (charge := prices.charge(transaction, *asked, self.usage, now)):
            return replace(charge, source=f"{charge.source}, as {asked[1]}", assumed=True)
        return None

    def content(self) -> str:
        """What a retry must repeat. Its context may differ, as after a restart."""
        request = self.request
        outcome = request.purpose, request.failed, request.estimated
        return digest(
            request.provider, request.model, vars(self.usage), labels_of(request), outcome
        )


def record(transaction: Transaction, call: Call, charge: Charge | None) -> pb.RecordUsageResponse:
    ledger, request, now = transaction.tables["ledger"], call.request, clock.now()
    reserved = reservations.end(transaction, request.reservation_id, call.defaults.token)
    if (earlier := _earlier(transaction, call)) is not None:
        return _receipt(earlier, replayed=True)
    labels = labels_of(request).over(reserved.over(call.defaults))
    row = {
        **labels._asdict(),
        **vars(call.usage),
        **_price_columns(charge),
        "time_us": now,
        "day": now // clock.DAY,
        "month": clock.first_of_month(now // clock.DAY),
        "provider": request.provider,
        "model": request.model,
        "purpose": request.purpose,
        "calls": 1,
        "failed_calls": int(request.failed),
        "estimated_calls": int(request.estimated or bool(charge and charge.assumed)),
        "request_id": request.request_id or None,
        "digest": call.content() if request.request_id else None,
    }
    cost = charge.cost if charge else None
    budgets.spend(transaction, Claim(labels, cost, call.usage.tokens), now)
    transaction.sql.execute(ledger.insert(), row)
    totals.add(transaction, row, {name: row[name] for name in totals.SUMS})
    return _receipt(row, replayed=False)


def reprice(transaction: Transaction, after: int) -> tuple[int, int | None]:
    """Price a few of the unpriced rows, so that other writers needn't wait for all.

    Returns how many got a price, and the id to go on after, if any.
    """
    ledger = transaction.tables["ledger"]
    # A partial index serves only a query that spells its condition out.
    query = select(ledger).where(
        ledger.c.unpriced_calls == literal_column("1"), ledger.c.id > after
    )
    rows = transaction.sql.execute(query.order_by(ledger.c.id).limit(_REPRICED_AT_ONCE)).all()
    priced = 0
    for row in rows:
        used = Usage(*(getattr(row, name) for name in usage.FIELDS))
        if charge := prices.charge(transaction, row.provider, row.model, used, row.time_us):
            transaction.sql.execute(ledger.update().filter_by(id=row.id), _price_columns(charge))
            change = totals.cost_columns(charge.cost) | {"unpriced_calls": -1}
            totals.add(transaction, row._asdict(), change)
            priced += 1
    if priced:
        budgets.forget_counts(transaction)
    return priced, rows[-1].id if rows else None


def count_unpriced(transaction: Transaction, price: pb.Price | None = None) -> int:
    """Of all calls, or of those that a price is for."""
    table = transaction.tables["totals"]
    query = select(table.c.provider, table.c.model, func.sum(table.c.unpriced_calls))
    query = query.where(table.c.unpriced_calls > 0).group_by(table.c.provider, table.c.model)
    return sum(
        int(calls)
        for provider, model, calls in transaction.sql.execute(query)
        if not price
        or (price.provider == provider and price.model in (*names_of(model), prices.ANY_MODEL))
    )


def to_message(row: Mapping[Any, Any]) -> pb.UsageRow:
    same = {name: row[name] for name in pb.UsageRow.DESCRIPTOR.fields_by_name if name in row}
    message = pb.UsageRow(
        **same | _price_fields(row),
        labels=pb.Labels(**{name: row[name] for name in Labels._fields}),
        failed=bool(row["failed_calls"]),
        estimated=bool(row["estimated_calls"]),
    )
    message.recorded_at.FromMicroseconds(row["time_us"])
    return message


def _earlier(transaction: Transaction, call: Call) -> Mapping[Any, Any] | None:
    if not (id := call.request.request_id):
        return None
    query = select(transaction.tables["ledger"]).filter_by(request_id=id, token=call.defaults.token)
    row = transaction.sql.execute(query).mappings().first()
    if row is not None and row["digest"] != call.content():
        raise InvalidArgumentError(
            f"the `request_id` {id!r} was recorded with other content; give each call its own",
            field="request_id",
        )
    return row


def _price_columns(charge: Charge | None) -> dict[str, Any]:
    return totals.cost_columns(charge.cost if charge else 0) | {
        "unpriced_calls": int(charge is None),
        "rates": vars(charge.rates) if charge and charge.rates else None,
        "price_source": charge.source if charge else "",
    }


def _price_fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        "cost": None if row["unpriced_calls"] else money.show(totals.cost_of(row)),
        "rates": row["rates"] and Rates(**row["rates"]).to_message(),
    }


def _receipt(row: Mapping[Any, Any], *, replayed: bool) -> pb.RecordUsageResponse:
    receipt = pb.RecordUsageResponse(**_price_fields(row), replayed=replayed)
    if row["unpriced_calls"]:
        receipt.note = (
            f"recorded without a cost: {row['model']} of {row['provider']} has no price for such "
            f"a call. {prices.how_to_price(row['provider'], row['model'])}, and "
            "`ferrum usage reprice` then prices this call"
        )
    return receipt
