"""The rows of task_performance."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import RowMapping

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.client.fields import enum_names
from ferrum.core import times
from ferrum.core.database import Transaction
from ferrum.services.evals import costs

OUTCOMES = enum_names(pb.Outcome.DESCRIPTOR)

_NUMBERS = {name: number for number, name in OUTCOMES.items()}
_REWARDS = {pb.OUTCOME_VERIFIED: 1, pb.OUTCOME_SUSPECT: 0, pb.OUTCOME_FAILED: 0}
_PLAIN = (
    *("id", "run", "task", "fingerprint", "domain", "attempt", "agent", "model"),
    *("infrastructure_failed", "probe", "experiment", "arm", "seconds"),
)
_OPTIONAL = ("reward", "tokens", "trajectory_score")
_LISTS = ("breaches", "lessons")


def record(transaction: Transaction, repository: str, attempts: Iterable[pb.Attempt]) -> None:
    insert = transaction.backend.insert(transaction.tables["task_performance"])
    for attempt in attempts:
        row = _to_row(attempt) | {"repository": repository}
        kept = () if attempt.HasField("occurred_at") else ("time_us", "day")
        changes = {name: insert.excluded[name] for name in row if name not in kept}
        upsert = insert.on_conflict_do_update(index_elements=["repository", "id"], set_=changes)
        transaction.sql.execute(upsert, row)


def from_row(row: RowMapping) -> pb.Attempt:
    fields: dict[str, Any] = {name: row[name] for name in (*_PLAIN, *_OPTIONAL, "repository")}
    fields |= {name: row[name].split() for name in _LISTS}
    fields |= {"outcome": _NUMBERS[row["outcome"]], "occurred_at": times.timestamp(row["time_us"])}
    cost = row["cost_nanodollars"]
    return pb.Attempt(**fields, cost=None if cost is None else costs.show(cost))


def _to_row(attempt: pb.Attempt) -> dict[str, Any]:
    _check(attempt)
    time_us = (
        times.microseconds(attempt.occurred_at, "occurred_at")
        if attempt.HasField("occurred_at")
        else times.now()
    )
    given = {field.name: value for field, value in attempt.ListFields()}
    return {
        **{name: getattr(attempt, name) for name in _PLAIN},
        **{name: given.get(name) for name in _OPTIONAL},
        **{name: " ".join(getattr(attempt, name)) for name in _LISTS},
        "breach_count": len(attempt.breaches),
        "outcome": OUTCOMES[attempt.outcome],
        "cost_nanodollars": costs.parse(attempt.cost) if "cost" in given else None,
        "time_us": time_us,
        "day": times.timestamp(time_us).ToDatetime().date().isoformat(),
    }


def _check(attempt: pb.Attempt) -> None:
    due = None if attempt.infrastructure_failed else _REWARDS.get(attempt.outcome)
    if attempt.HasField("reward") and attempt.reward != due:
        raise InvalidArgumentError(
            f"the attempt {attempt.id!r} can't have the reward {attempt.reward:g}: it is 1 if "
            "verified, 0 if suspect or failed, and left out if blocked, interrupted or the "
            "infrastructure failed",
            field="reward",
        )
    for name in _LISTS:
        for word in getattr(attempt, name):
            if word.split() != [word]:
                raise InvalidArgumentError(
                    f"`{name}` holds {word!r}; each must be one word", field=name
                )
