"""Changing one plan: its rows, its counts and its nodes move together, or not at all."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import TextClause, text

from ferrum.services.graph.plans.mirror import Mirror
from ferrum.services.graph.plans.outline import MAX_STEPS, Outline
from ferrum.services.graph.plans.records import PlanStatus, StepStatus
from ferrum.services.graph.plans.sheet import Sheet
from ferrum.services.graph.plans.tables import PlanRow, StepRow, insertion
from ferrum.services.graph.storage import SqlEditor

_CHANGING = [name for name in StepRow._fields if name not in ("node", "key", "position")]
_ADD_STEP = text(insertion("plan_steps", "plan_id", *StepRow._fields))
_SAVE_STEP = text(
    f"UPDATE plan_steps SET {', '.join(f'{n} = :{n}' for n in _CHANGING)} WHERE node = :node"
)
_REMOVE_STEP = text("DELETE FROM plan_steps WHERE node = :node")
_LINKS = text(
    "SELECT step, prerequisite, edge FROM plan_steps JOIN plan_dependencies ON step = node "
    "WHERE plan_id = :plan"
)
_LINK = text(insertion("plan_dependencies", "step", "prerequisite", "edge"))
_UNLINK = text("DELETE FROM plan_dependencies WHERE step = :step AND prerequisite = :prerequisite")
_SAVE_COUNTS = text("UPDATE plans SET counts = :counts WHERE id = :plan")
_DELETE_PLAN = [
    text("DELETE FROM plan_claims WHERE plan_id = :plan"),
    text("DELETE FROM plan_requests WHERE plan_id = :plan"),
    text("DELETE FROM plan_terms WHERE plan_id = :plan"),
    text("DELETE FROM plans WHERE id = :plan"),
]


class Ledger(Sheet):
    """Writers take turns, so what it has read stays true until it commits."""

    def __init__(self, editor: SqlEditor, plan: PlanRow, now: float) -> None:
        super().__init__(editor.transaction.sql, plan, now)
        self.mirror = Mirror(editor)
        self._saved = self._counts.copy()
        self._links: dict[tuple[int, int], int] = {}
        lapsed, self._lapsed = self._lapsed, []
        self.change([(step, step.moved(StepStatus.READY)) for step in lapsed])

    def change(self, changes: Sequence[tuple[StepRow, StepRow]]) -> None:
        """Replace the first of each pair with the second."""
        self._each(_SAVE_STEP, (_values(new) for _, new in changes))
        for old, new in changes:
            self._counts[old.status] -= 1
            self._counts[new.status] += 1
        self.mirror.update_steps(changes)

    @contextmanager
    def revising(self) -> Iterator[Outline]:
        """The whole plan, to be changed."""
        steps = {step.key: step for step in self.page(0, MAX_STEPS)}
        keys = {step.node: key for key, step in steps.items()}
        outline = Outline(dict(steps), {key: [] for key in steps})
        rows = self.sql.execute(_LINKS, {"plan": self.plan.id})
        self._links = {(step, prerequisite): edge for step, prerequisite, edge in rows}
        for step, prerequisite in self._links:
            outline.after[keys[step]].append(keys[prerequisite])
        yield outline
        outline.settle()
        kept = {step.node: step for step in outline.steps.values()}
        pairs = ((step, kept[step.node]) for step in steps.values() if step.node in kept)
        self.change([(old, new) for old, new in pairs if old != new])
        self._remove([step for step in steps.values() if step.node not in kept])
        self.extend(outline)

    def extend(self, outline: Outline) -> None:
        """Store the outline's new steps, and make the dependencies its own."""
        new = [step for step in outline.steps.values() if not step.node]
        added = self.mirror.add_steps(self.plan.node, self.plan.id, new)
        self._each(_ADD_STEP, (_values(step) | {"plan_id": self.plan.id} for step in added))
        self._counts.update(step.status for step in added)
        nodes = {step.key: step.node for step in (*outline.steps.values(), *added)}
        links = [(nodes[key], nodes[k]) for key, after in outline.after.items() for k in after]
        self._relink(links, set(nodes.values()))

    def delete(self) -> None:
        with self.revising() as outline:
            outline.steps, outline.after = {}, {}
        self.mirror.remove_plan(self.plan.node)
        for statement in _DELETE_PLAN:
            self.sql.execute(statement, {"plan": self.plan.id})

    def close(self) -> None:
        """Store the counts, and the status that follows from them."""
        if self._counts != self._saved:
            counts = self.counts
            self.sql.execute(_SAVE_COUNTS, {"plan": self.plan.id, "counts": json.dumps(counts)})
            if (status := PlanStatus.of(counts)) != PlanStatus.of(self._saved):
                self.mirror.update_plan(self.plan.node, status)

    def _remove(self, steps: Sequence[StepRow]) -> None:
        self._each(_REMOVE_STEP, ({"node": step.node} for step in steps))
        for step in steps:
            self._counts[step.status] -= 1
        self.mirror.remove_steps(steps)

    def _relink(self, links: Sequence[tuple[int, int]], steps: set[int]) -> None:
        dropped = self._links.keys() - links
        for link in dropped:
            if steps.issuperset(link):  # or the edge has gone with its step
                self.mirror.remove_dependency(self._links[link])
        self._each(_UNLINK, ({"step": step, "prerequisite": other} for step, other in dropped))
        new = [link for link in links if link not in self._links]
        made = zip(new, self.mirror.add_dependencies(new), strict=True)
        self._each(_LINK, ({"step": a, "prerequisite": b, "edge": edge} for (a, b), edge in made))

    def _each(self, statement: TextClause, rows: Iterable[dict[str, Any]]) -> None:
        if rows := list(rows):
            self.sql.execute(statement, rows)


def _values(step: StepRow) -> dict[str, Any]:
    # PostgreSQL's driver would write an enum's name.
    return step._asdict() | {"status": str(step.status)}
