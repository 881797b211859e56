"""Plans and their steps in pages, which what is added or deleted meanwhile doesn't shift."""

from sqlalchemy import text

from ferrum.core.paging import Page
from ferrum.services.graph.plans.plans import Plans
from ferrum.services.graph.plans.records import Plan
from ferrum.services.graph.plans.sheet import Sheet
from ferrum.services.graph.plans.tables import PlanRow, columns

_OLDER = text(
    f"SELECT {columns(PlanRow)} FROM plans WHERE graph = :graph AND node < :node "
    "ORDER BY node DESC LIMIT :limit"
)
_PAST_EVERY_NODE = 2**63 - 1


class PagedPlans(Plans):
    """For the server. Each page comes with the next one's token."""

    def page(self, page: Page) -> tuple[list[Plan], str]:
        """This graph's plans, newest first, without their steps."""
        older = {"node": page.position or _PAST_EVERY_NODE, "limit": page.limit + 1}
        with self._store.reading(self._name) as view:
            sql, now = view.transaction.sql, self._clock()
            found = sql.execute(_OLDER, {"graph": self._name, **older})
            rows, token = page.cut([*map(PlanRow._make, found)], lambda row: row.node)
            return [Sheet(sql, row, now).show() for row in rows], token

    def with_steps(self, plan_id: str, page: Page) -> tuple[Plan, str]:
        with self._reading(plan_id) as sheet:
            found = sheet.after(page.position, page.limit + 1)
            steps, token = page.cut(found, lambda step: step.position)
            return sheet.show(steps), token
