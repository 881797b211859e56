"""The transfer figures that were last measured for a repository."""

from collections.abc import Sequence

from sqlalchemy import select

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.client import InvalidArgumentError, from_json, to_json
from ferrum.core import times
from ferrum.core.database import Transaction

_CLOCK_SKEW_US = 300 * 10**6
_UNITS = {"day": 86400, "hour": 3600, "minute": 60}
_SHOWN = {
    "accuracy": "accuracy",
    "bwt": "BWT",
    "fwt": "FWT",
    "forgetting": "forgetting",
    "plasticity": "plasticity",
}


def record(
    transaction: Transaction,
    repository: str,
    request: pb.RecordTransferRequest,
    figures: pb.ComputeTransferResponse,
) -> None:
    time_us = now = times.now()
    if request.HasField("measured_at"):
        time_us = times.microseconds(request.measured_at, "measured_at")
    # Nothing could take the place of figures from the future.
    if time_us > now + _CLOCK_SKEW_US:
        raise InvalidArgumentError(
            "`measured_at` is in the future; check the clock, or leave it out", field="measured_at"
        )
    table = transaction.tables["latest_transfer"]
    row = {"experiment": request.experiment, "time_us": time_us, "figures": to_json(figures)}
    insert = transaction.backend.insert(table).values(repository=repository, **row)
    transaction.sql.execute(
        insert.on_conflict_do_update(
            index_elements=["repository"], set_=row, where=table.c.time_us <= time_us
        )
    )


def get(transaction: Transaction, repository_keys: Sequence[str]) -> pb.GetTransferResponse:
    table = transaction.tables["latest_transfer"]
    query = select(table).where(table.c.repository.in_(repository_keys))
    if not (row := transaction.sql.execute(query.order_by(table.c.time_us.desc())).first()):
        return pb.GetTransferResponse(summary="Transfer hasn't been measured in this repository.")
    figures = from_json(row.figures, pb.ComputeTransferResponse)
    age = max(times.now() - row.time_us, 0) / 10**6
    shown = ", ".join(f"{word} {_figure(figures, name)}" for name, word in _SHOWN.items())
    return pb.GetTransferResponse(
        figures=figures,
        experiment=row.experiment,
        measured_at=times.timestamp(row.time_us),
        age_seconds=age,
        summary=f"Transfer, measured {_ago(age)}{'' if figures.intervals else ' with no intervals'}"
        f": {shown}.",
    )


def _figure(figures: pb.ComputeTransferResponse, name: str) -> str:
    value = f"{getattr(figures, name):z.2f}"
    interval = figures.intervals.get(name)
    return value if interval is None else f"{value} ({interval.low:.2f} to {interval.high:.2f})"


def _ago(seconds: float) -> str:
    for unit, length in _UNITS.items():
        if count := int(seconds // length):
            return f"1 {unit} ago" if count == 1 else f"{count} {unit}s ago"
    return "just now"
