"""Queries of task_performance. A trial is the attempts of one run at one task."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, func, literal, select

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.core import times
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.services.evals import attempts, costs
from ferrum.services.evals.slope import reward_slope

_GROUPS = (
    *("run", "task", "fingerprint", "domain", "attempt", "agent", "model", "outcome", "probe"),
    *("experiment", "arm", "day"),
)
_MAX_GROUPS = 20_000


@dataclass(frozen=True)
class Selected:
    """Some of a repository's rows."""

    transaction: Transaction
    repository_keys: Sequence[str]
    only: pb.Selection

    def page(self, request: pb.QueryPerformanceRequest) -> pb.QueryPerformanceResponse:
        page, response = Page.of(request), pb.QueryPerformanceResponse()
        if request.by:
            groups = self._groups(_names(request.by))
            shown, response.next_page_token = page.fill(groups[page.position :], sys.maxsize)
            response.groups.extend(shown)
        else:
            query, number = select(self._table).where(*self._conditions()), self._table.c.number
            found = self._read(page.of_numbered(query, number, oldest_first=request.oldest_first))
            rows, response.next_page_token = page.cut(found, lambda row: row["number"])
            response.rows.extend(map(attempts.from_row, rows))
        if not page.position:
            response.total.CopyFrom(self._groups([])[0])
            response.reward_slope.CopyFrom(reward_slope(self._rewards()))
        return response

    def trials(self) -> list[tuple[str, pb.Trial]]:
        """Oldest first, each with its task's fingerprint."""
        query = self._in_order(self._trials(["fingerprint"]))
        return [
            (
                row["fingerprint"],
                pb.Trial(
                    task=row["task"],
                    solved=row["reward"] == 1,
                    infrastructure_failed=row["reward"] is None,
                    cost=costs.show(int(row["cost"])) if row["priced"] == row["attempts"] else None,
                ),
            )
            for row in self._read(query)
        ]

    @property
    def _table(self) -> Table:
        return self.transaction.tables["task_performance"]

    def _read(self, query: Select[*tuple[Any, ...]]) -> Sequence[Any]:
        return self.transaction.sql.execute(query).mappings().all()

    def _rewards(self) -> list[float]:
        c = self._table.c
        query = select(func.max(c.reward)).where(*self._conditions()).group_by(c.run, c.task)
        query = query.where(c.reward.is_not(None), c.probe == self.only.probe)
        return list(self.transaction.sql.scalars(self._in_order(query)))

    def _in_order(self, trials: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
        return trials.order_by(func.min(self._table.c.time_us), func.min(self._table.c.number))

    def _trials(self, by: Sequence[str]) -> Select[*tuple[Any, ...]]:
        c = self._table.c
        keys = [c[name] for name in dict.fromkeys([*by, "run", "task"])]
        figures = {"reward": func.max(c.reward), **self._sums()}
        query = select(*keys, *(figure.label(name) for name, figure in figures.items()))
        return query.where(*self._conditions()).group_by(*keys)

    def _sums(self) -> dict[str, ColumnElement[Any]]:
        c = self._table.c
        return {
            "attempts": func.count(),
            "seconds": func.sum(c.seconds),
            "tokens": func.sum(c.tokens),
            "cost": func.sum(c.cost_nanodollars),
            "priced": func.count(c.cost_nanodollars),
            "scores": func.sum(c.trajectory_score),
            "scored": func.count(c.trajectory_score),
            "breaches": func.sum(c.breach_count),
        }

    def _groups(self, by: Sequence[str]) -> list[pb.PerformanceSum]:
        c = self._trials(by).subquery().c
        keys = [c[name] for name in by]
        query = select(
            *keys,
            func.count().label("trials"),
            func.count(c.reward).label("counted"),
            func.sum(c.reward).label("solved"),
            *(func.sum(c[name]).label(name) for name in self._sums()),
        )
        if len(rows := self._read(query.group_by(*keys).limit(_MAX_GROUPS + 1))) > _MAX_GROUPS:
            raise LimitExceededError(
                f"there are over {_MAX_GROUPS:,} groups; give fewer names in `by`", field="by"
            )
        # Sorted here, because the two databases order text differently.
        return [_sum(row, by) for row in sorted(rows, key=lambda row: [row[name] for name in by])]

    def _conditions(self) -> Iterator[ColumnElement[bool]]:
        c, only = self._table.c, self.only
        yield c.repository.in_(self.repository_keys)
        if only.HasField("until") and only.since.ToNanoseconds() > only.until.ToNanoseconds():
            raise InvalidArgumentError("`since` is later than `until`; swap them", field="since")
        for field, value in only.ListFields():
            match field.name:
                case "since":
                    yield c.time_us >= times.microseconds(value, "since")
                case "until":
                    yield c.time_us < times.microseconds(value, "until")
                case "outcome":
                    yield c.outcome == attempts.OUTCOMES[value]
                case "lesson":
                    # LIKE would ignore letter case on SQLite alone.
                    lessons = literal(" ").concat(c.lessons).concat(" ")
                    yield func.replace(lessons, f" {value} ", "") != lessons
                case name:
                    yield c[name] == value


def told_apart(*sides: Sequence[tuple[str, pb.Trial]]) -> list[list[pb.Trial]]:
    """A task whose text has changed is another task, so it gets its fingerprint in its name."""
    versions = defaultdict(set)
    for fingerprint, trial in (one for side in sides for one in side if one[0]):
        versions[trial.task].add(fingerprint)
    for fingerprint, trial in (one for side in sides for one in side):
        if len(versions[trial.task]) > 1:
            trial.task += f"@{fingerprint[:12]}"
    return [[trial for _, trial in side] for side in sides]


def _names(by: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower() for name in by))
    for name in names:
        if name not in _GROUPS:
            raise InvalidArgumentError(
                f"attempts can't be grouped by {name!r}; use {', '.join(_GROUPS)}", field="by"
            )
    return names


def _sum(row: Mapping[str, Any], by: Sequence[str]) -> pb.PerformanceSum:
    def whole(name: str) -> int:
        return int(row[name] or 0)

    return pb.PerformanceSum(
        group={name: str(row[name]).lower() if name == "probe" else str(row[name]) for name in by},
        attempts=whole("attempts"),
        trials=whole("counted"),
        solved=whole("solved"),
        uncounted_trials=whole("trials") - whole("counted"),
        seconds=round(row["seconds"] or 0, 3),
        tokens=whole("tokens"),
        cost=costs.show(whole("cost")) if row["priced"] else None,
        unpriced_attempts=whole("attempts") - whole("priced"),
        trajectory_score=row["scores"] / whole("scored") if row["scored"] else None,
        breaches=whole("breaches"),
    )
