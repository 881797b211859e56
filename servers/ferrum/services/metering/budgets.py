"""Budgets, each with a running total of its period."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import InvalidArgumentError, NotFoundError, PermissionDeniedError
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.services.metering import clock, money, totals
from ferrum.services.metering.labels import Labels, digest, labels_of

_PERIODS = {pb.PERIOD_TOTAL: "", pb.PERIOD_DAY: "/day", pb.PERIOD_MONTH: "/month"}


@dataclass(frozen=True)
class Claim:
    """What a call takes, or may take, from the budgets that cover it."""

    labels: Labels
    cost: int | None
    tokens: int


@dataclass
class Budget:
    """Its amounts are picodollars or tokens."""

    labels: Labels
    period: pb.Period.ValueType
    unit: pb.Unit.ValueType
    allowed: int
    spent: int = 0
    unpriced_calls: int = 0
    counted_from: int | None = None
    """The first day of the period that `spent` is of. None if it has to be counted afresh."""

    @property
    def key(self) -> str:
        return digest(self.labels, self.period, self.unit)

    @property
    def in_money(self) -> bool:
        return self.unit == pb.UNIT_USD

    def part_of(self, claim: Claim) -> int:
        return (claim.cost or 0) if self.in_money else claim.tokens

    def held(self, claims: Iterable[Claim]) -> int:
        return sum(self.part_of(claim) for claim in claims if self.labels.covers(claim.labels))

    def left(self, claims: Iterable[Claim]) -> int:
        return max(0, self.allowed - self.spent - self.held(claims))

    def words(self, amount: int) -> str:
        return f"${money.show(amount)}" if self.in_money else f"{amount} tokens"

    def command(self) -> str:
        """What an operator types to change it."""
        options = [f"--{name}={value}" for name, value in self.labels.given().items()]
        limit = ("USD" if self.in_money else "Ntokens") + _PERIODS[self.period]
        return f"`ferrum budget set {shlex.join([limit, *options])}`"

    def __str__(self) -> str:
        whom = ", ".join(f"{name} {value}" for name, value in self.labels.given().items())
        whom = whom.replace("token token:", "token ") or "everything"
        return f"the budget of {self.words(self.allowed)}{_PERIODS[self.period]} for {whom}"

    def to_message(self, claims: list[Claim]) -> pb.Budget:
        places = money.PLACES if self.in_money else 0
        return pb.Budget(
            labels=pb.Labels(**self.labels._asdict()),
            period=self.period,
            unit=self.unit,
            limit=money.show(self.allowed, places),
            spent=money.show(self.spent, places),
            reserved=money.show(self.held(claims), places),
            left=money.show(self.left(claims), places),
            unpriced_calls=self.unpriced_calls,
        )


def wanted(labels: Labels, request: pb.SetBudgetRequest) -> Budget:
    if labels.task and not labels.run:
        raise InvalidArgumentError("a task's budget needs its run too", field="labels.run")
    period, unit = request.period or pb.PERIOD_TOTAL, request.unit or pb.UNIT_USD
    if period not in _PERIODS or unit not in pb.Unit.values():
        raise InvalidArgumentError("a budget is in usd or tokens, for a day, a month or in total")
    places = money.PLACES if unit == pb.UNIT_USD else 0
    return Budget(labels, period, unit, money.parse(request.limit, places, "limit"))


def covering(transaction: Transaction, call: Labels, now: int) -> list[Budget]:
    table = transaction.tables["budgets"]
    covers = [table.c[name].in_(["", value]) for name, value in call._asdict().items()]
    return _load(transaction, covers, now)


def listed(transaction: Transaction, only: Labels, page: Page) -> list[Budget]:
    return _load(transaction, only.filters(transaction.tables["budgets"]), clock.now(), page)


def spend(transaction: Transaction, claim: Claim, now: int) -> None:
    """Must come before the call is added to the totals, from which a new period is counted."""
    table = transaction.tables["budgets"]
    for budget in covering(transaction, claim.labels, now):
        budget.spent += budget.part_of(claim)
        if claim.cost is None:
            budget.unpriced_calls += 1
        transaction.sql.execute(table.update().filter_by(key=budget.key), _standing(budget))


def forget_counts(transaction: Transaction) -> None:
    """For when the past has changed."""
    transaction.sql.execute(transaction.tables["budgets"].update().values(counted_from=None))


def put(transaction: Transaction, budget: Budget, *, may_raise: bool) -> None:
    table, now = transaction.tables["budgets"], clock.now()
    for old in _load(transaction, [table.c.key == budget.key], now):
        if budget.allowed > old.allowed and not may_raise:
            raise PermissionDeniedError(f"only an operator can raise {old}, with {old.command()}")
        transaction.sql.execute(table.delete().filter_by(key=budget.key))
    _bring_up_to_date(transaction, budget, now)
    terms = {"period": budget.period, "unit": budget.unit, "allowed": str(budget.allowed)}
    transaction.sql.execute(
        table.insert(),
        {"key": budget.key, "set_at_us": now} | budget.labels._asdict() | terms | _standing(budget),
    )


def remove(transaction: Transaction, labels: Labels, period: int, unit: int) -> list[Budget]:
    """A period or unit of 0 is any."""
    table = transaction.tables["budgets"]
    terms = {name: value for name, value in (("period", period), ("unit", unit)) if value}
    same = [table.c[name] == value for name, value in (labels._asdict() | terms).items()]
    if not (found := _load(transaction, same, clock.now())):
        raise NotFoundError("there is no such budget; see `ferrum budget list`")
    transaction.sql.execute(table.delete().where(*same))
    return found


def _load(
    transaction: Transaction,
    where: Iterable[ColumnElement[bool]],
    now: int,
    page: Page | None = None,
) -> list[Budget]:
    table = transaction.tables["budgets"]
    order = table.c.run != "", table.c.set_at_us.desc(), table.c.key
    query = select(table).where(*where).order_by(*order)
    budgets = []
    for row in transaction.sql.execute(page.of_ordered(query) if page else query).all():
        standing = int(row.spent), row.unpriced_calls, row.counted_from
        budgets.append(Budget(labels_of(row), row.period, row.unit, int(row.allowed), *standing))
        _bring_up_to_date(transaction, budgets[-1], now)
    return budgets


def _bring_up_to_date(transaction: Transaction, budget: Budget, now: int) -> None:
    today = now // clock.DAY
    starts = {pb.PERIOD_DAY: today, pb.PERIOD_MONTH: clock.first_of_month(today)}
    first_day = starts.get(budget.period, 0)
    if budget.counted_from == first_day:
        return
    table = transaction.tables["totals"]
    query = select(*totals.sums(table)).where(*budget.labels.filters(table))
    if first_day:
        query = query.where(table.c.day >= first_day)
    sums = transaction.sql.execute(query).mappings().one()
    tokens = sum(int(sums[name]) for name in totals.TOKENS)
    budget.spent = totals.cost_of(sums) if budget.in_money else tokens
    budget.unpriced_calls = int(sums["unpriced_calls"])
    budget.counted_from = first_day


def _standing(budget: Budget) -> dict[str, object]:
    return {
        "spent": str(budget.spent),
        "unpriced_calls": budget.unpriced_calls,
        "counted_from": budget.counted_from,
    }
