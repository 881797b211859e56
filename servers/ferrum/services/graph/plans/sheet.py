"""Reading one plan, in one transaction and at one moment."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, TextClause, bindparam, text

from ferrum.services.graph.plans.records import (
    LISTED,
    Counts,
    NoClaim,
    Plan,
    PlanStatus,
    Ready,
    Reason,
    Step,
    StepStatus,
)
from ferrum.services.graph.plans.tables import PlanRow, StepRow, columns

_NAMED = 5
_AT_ONCE = 1000

_STEPS = f"SELECT {columns(StepRow)} FROM plan_steps WHERE"
_BY_KEY = text(f"{_STEPS} plan_id = :plan AND key = :key")
_BY_STATUS = text(f"{_STEPS} plan_id = :plan AND status = :status ORDER BY position LIMIT :limit")
_LAPSED = text(f"{_STEPS} plan_id = :plan AND expires_at <= :now")
_PAGE = text(f"{_STEPS} plan_id = :plan ORDER BY position LIMIT :limit OFFSET :offset")
_AFTER = text(
    f"{_STEPS} plan_id = :plan AND position > CAST(:position AS BIGINT) "
    "ORDER BY position LIMIT :limit"
)
_DEPENDANTS = text(
    f"SELECT {columns(StepRow)} FROM plan_dependencies JOIN plan_steps ON node = step "
    "WHERE prerequisite = :node"
)
_WAITING_BEHIND = text(
    "WITH RECURSIVE behind (id) AS (SELECT CAST(:node AS BIGINT) UNION "
    "SELECT step FROM behind JOIN plan_dependencies ON prerequisite = id "
    "WHERE (SELECT status FROM plan_steps WHERE node = step) = :status) "
    f"{_STEPS} node IN (SELECT id FROM behind WHERE id <> :node)"
)
_PREREQUISITES = text(
    "SELECT step, key FROM plan_dependencies JOIN plan_steps ON node = prerequisite "
    "WHERE step IN :nodes ORDER BY position"
).bindparams(bindparam("nodes", expanding=True))


class Sheet:
    """A claim whose lease has run out is stored until the plan's next write, but shown as ended."""

    def __init__(self, sql: Connection, plan: PlanRow, now: float) -> None:
        self.sql = sql
        self.plan = plan
        self.now = now
        self._counts: Counter[str] = Counter(json.loads(plan.counts))
        self._lapsed = self._select(_LAPSED, now=now) if self._counts[StepStatus.CLAIMED] else []

    @property
    def counts(self) -> Counts:
        counts = self._counts.copy()
        counts[StepStatus.CLAIMED] -= len(self._lapsed)
        counts[StepStatus.READY] += len(self._lapsed)
        return {status.value: counts[status] for status in StepStatus if counts[status]}

    def step(self, key: str) -> StepRow | None:
        return next(iter(self._select(_BY_KEY, key=key)), None)

    def having(self, status: StepStatus, limit: int) -> list[StepRow]:
        if not self._counts[status]:
            return []
        return self._select(_BY_STATUS, status=status.value, limit=limit)

    def page(self, offset: int, limit: int) -> list[StepRow]:
        return self._select(_PAGE, offset=offset, limit=limit)

    def after(self, position: int, limit: int) -> list[StepRow]:
        return self._select(_AFTER, position=position, limit=limit)

    def dependants(self, step: StepRow) -> list[StepRow]:
        return self._select(_DEPENDANTS, node=step.node)

    def waiting_behind(self, step: StepRow) -> list[StepRow]:
        """Its waiting dependants, and theirs, and so on."""
        return self._select(_WAITING_BEHIND, node=step.node, status=StepStatus.WAITING.value)

    def show(self, steps: Sequence[StepRow] = ()) -> Plan:
        plan, counts = self.plan, self.counts
        status, created = PlanStatus.of(counts), moment(plan.created_at)
        return Plan(plan.id, plan.goal, plan.graph, status, created, counts, self._shown(steps))

    def abridged(self, most: int) -> Plan:
        """With only so many steps, of which the failed ones are the last to be left out."""
        steps = dict.fromkeys(self.having(StepStatus.FAILED, most) + self.page(0, most))
        return self.show(in_order(list(steps)[:most]))

    def ready(self, limit: int) -> Ready:
        steps = in_order(self.having(StepStatus.READY, limit) + self._lapsed)
        return Ready(
            self._shown(steps[:limit]),
            self.counts,
            failed=tuple(step.key for step in self.having(StepStatus.FAILED, LISTED)),
            blocked=tuple(step.key for step in self.having(StepStatus.BLOCKED, LISTED)),
            note=self._blockage() if steps else self.why_none().note,
        )

    def why_none(self) -> NoClaim:
        """Why no step is ready."""
        blockage = self._blockage()
        if self._counts[StepStatus.CLAIMED]:
            waiting = f"no step is ready until others finish {self._named(StepStatus.CLAIMED)}"
            return NoClaim(Reason.WAITING, f"{waiting}; {blockage or 'ask again later'}")
        if blockage:
            return NoClaim(Reason.BLOCKED, blockage)
        return NoClaim(Reason.DONE, "no step is left to do")

    def _blockage(self) -> str:
        if not (self._counts[StepStatus.FAILED] or self._counts[StepStatus.BLOCKED]):
            return ""
        facts = [
            f"{status}: {self._named(status)}"
            for status in (StepStatus.FAILED, StepStatus.CANCELLED, StepStatus.BLOCKED)
            if self._counts[status]
        ]
        return "; ".join([*facts, "plan_amend can retry a step"])

    def _named(self, status: StepStatus) -> str:
        keys = ", ".join(repr(step.key) for step in self.having(status, _NAMED))
        more = self._counts[status] - _NAMED
        return f"{keys} and {more:,} more" if more > 0 else keys

    def _shown(self, steps: Sequence[StepRow]) -> tuple[Step, ...]:
        after = defaultdict(list)
        for start in range(0, len(steps), _AT_ONCE):
            nodes = [step.node for step in steps[start : start + _AT_ONCE]]
            for node, key in self.sql.execute(_PREREQUISITES, {"nodes": nodes}):
                after[node].append(key)
        lapsed = {step.node: step.moved(StepStatus.READY) for step in self._lapsed}
        return tuple(_step(lapsed.get(step.node, step), after[step.node]) for step in steps)

    def _select(self, query: TextClause, **values: Any) -> list[StepRow]:
        return [*map(StepRow._make, self.sql.execute(query, {"plan": self.plan.id, **values}))]


def in_order(steps: Iterable[StepRow]) -> list[StepRow]:
    return sorted(steps, key=lambda step: step.position)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _step(row: StepRow, after: Sequence[str]) -> Step:
    return Step(
        key=row.key,
        title=row.title,
        status=StepStatus(row.status),
        after=tuple(after),
        agent=row.agent,
        attempts=row.attempts,
        summary=row.summary,
        tools=tuple(json.loads(row.tools)),
        blocked_by=row.blocked_by,
        lease_expires_at=None if row.expires_at is None else moment(row.expires_at),
    )
