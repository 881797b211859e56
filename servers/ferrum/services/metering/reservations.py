"""What is held for calls under way. Each hold is a lease, so a dead caller's runs out."""

import secrets
from typing import Any

from sqlalchemy import Row, select

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.core.database import Transaction
from ferrum.services.metering import budgets, clock, prices
from ferrum.services.metering.budgets import Budget, Claim
from ferrum.services.metering.labels import Labels, digest, labels_of
from ferrum.services.metering.usage import Usage

_DEFAULT_LEASE_SECONDS = 600
# An expired reservation holds nothing, but still says whom a late report is charged to.
_KEPT = clock.DAY


def claim_for(transaction: Transaction, labels: Labels, request: pb.ReserveRequest) -> Claim | None:
    """The most that the call can take. None if no budget has anything to hold."""
    if not (covering := budgets.covering(transaction, labels, clock.now())):
        return None
    bound = Usage(
        input_tokens=request.input_tokens,
        output_tokens=request.output_tokens,
        web_searches=request.web_searches,
        speed=request.speed.lower(),
        service_tier=request.service_tier.lower(),
    )
    cost = prices.ceiling(transaction, request.provider, request.model, bound)
    if cost == 0 and all(budget.in_money for budget in covering):
        return None
    return Claim(labels, cost, bound.tokens)


def reserve(transaction: Transaction, claim: Claim, request: pb.ReserveRequest) -> str:
    table, now = transaction.tables["reservations"], clock.now()
    content = digest(claim.labels, claim.tokens, request.provider, request.model)
    live = _live(transaction, now)
    retry = (claim.labels.token, request.request_id)
    for row in live:
        if request.request_id and (row.token, row.request_id) == retry:
            if row.digest != content:
                raise InvalidArgumentError(
                    f"the `request_id` {request.request_id!r} holds a reservation for another "
                    "call; give each call its own",
                    field="request_id",
                )
            renew(transaction, row.id, row.token, request.lease_seconds)
            return str(row.id)
    others = [_claim(row) for row in live]
    for budget in budgets.covering(transaction, claim.labels, now):
        if budget.in_money and claim.cost is None:
            raise PreconditionError(
                f"{request.model} of {request.provider} has no price, so {budget} can't bound it; "
                + prices.how_to_price(request.provider, request.model)
            )
        if budget.part_of(claim) > budget.left(others):
            raise LimitExceededError(_refusal(budget, claim, others), reason="budget")
    new = {
        "id": secrets.token_hex(16),
        "provider": request.provider,
        "model": request.model,
        "cost": str(claim.cost or 0),
        "tokens": claim.tokens,
        "request_id": request.request_id,
        "digest": content,
        "expires_at_us": _expiry(now, request.lease_seconds),
    }
    transaction.sql.execute(table.delete().where(table.c.expires_at_us < now - _KEPT))
    transaction.sql.execute(table.insert(), new | claim.labels._asdict())
    return str(new["id"])


def renew(transaction: Transaction, id: str, principal: str, seconds: float) -> None:
    table, now = transaction.tables["reservations"], clock.now()
    row = _own(transaction, id, principal)
    # What an expired one held may have gone to another call since.
    if row is None or row.expires_at_us <= now:
        raise NotFoundError(
            f"the reservation {id} has ended or expired; reserve again", field="reservation_id"
        )
    transaction.sql.execute(
        table.update().filter_by(id=id).values(expires_at_us=_expiry(now, seconds))
    )


def end(transaction: Transaction, id: str, principal: str) -> Labels:
    """The labels that it had, if it was there."""
    if not id or (row := _own(transaction, id, principal)) is None:
        return Labels()
    transaction.sql.execute(transaction.tables["reservations"].delete().filter_by(id=id))
    return labels_of(row)


def model_of(transaction: Transaction, id: str, principal: str) -> tuple[str, str] | None:
    """The provider and model that it was made for."""
    row = _own(transaction, id, principal)
    return None if row is None else (row.provider, row.model)


def standings(transaction: Transaction, these: list[Budget]) -> list[pb.Budget]:
    claims = [_claim(row) for row in _live(transaction, clock.now())]
    return [budget.to_message(claims) for budget in these]


def _live(transaction: Transaction, now: int) -> list[Row[Any]]:
    table = transaction.tables["reservations"]
    return list(transaction.sql.execute(select(table).where(table.c.expires_at_us > now)))


def _own(transaction: Transaction, id: str, principal: str) -> Row[Any] | None:
    query = select(transaction.tables["reservations"]).filter_by(id=id)
    row = transaction.sql.execute(query).first()
    if row is not None and row.token != principal:
        raise PermissionDeniedError(
            f"the reservation {id} is another caller's; use the token that made it"
        )
    return row


def _claim(row: Row[Any]) -> Claim:
    return Claim(labels_of(row), int(row.cost), row.tokens)


def _expiry(now: int, seconds: float) -> int:
    return now + round((seconds or _DEFAULT_LEASE_SECONDS) * clock.SECOND)


def _refusal(budget: Budget, claim: Claim, others: list[Claim]) -> str:
    left = f"{budget.words(budget.left(others))} left"
    remedies = ["ask for fewer tokens"]
    if held := budget.held(others):
        left += f" beside {budget.words(held)} held for calls under way"
        remedies.append("try again when they end")
    if budget.period != pb.PERIOD_TOTAL and budget.part_of(claim) <= budget.allowed:
        remedies.append(
            f"wait for the next {'day' if budget.period == pb.PERIOD_DAY else 'month'} (UTC)"
        )
    return (
        f"{budget} has {left}, and this call may take {budget.words(budget.part_of(claim))}; "
        f"{', '.join(remedies)}, or have an operator raise it with {budget.command()}"
    )
