"""The plans of a graph."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, text

from ferrum.client import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.services.graph.plans import arguments as check
from ferrum.services.graph.plans import claims, likeness
from ferrum.services.graph.plans.ledger import Ledger
from ferrum.services.graph.plans.mirror import Mirror
from ferrum.services.graph.plans.outline import MAX_STEPS, Amendment, Outline
from ferrum.services.graph.plans.records import (
    Claim,
    Finished,
    NewStep,
    NoClaim,
    Plan,
    Ready,
    Recalled,
    StepStatus,
)
from ferrum.services.graph.plans.retries import Request
from ferrum.services.graph.plans.sheet import Sheet
from ferrum.services.graph.plans.tables import PlanRow, columns, insertion
from ferrum.services.graph.storage import SqlEditor, Store

LEASE_SECONDS = 900
_RECALLED_STEPS = 50

_ADD = text(insertion("plans", *PlanRow._fields))
_FIND = text(f"SELECT {columns(PlanRow)} FROM plans WHERE id = :id")
_NEWEST = text(
    f"SELECT {columns(PlanRow)} FROM plans WHERE graph = :graph "
    "ORDER BY node DESC LIMIT :limit OFFSET :offset"
)

NewSteps = Iterable[NewStep | Mapping[str, Any]]
Dependencies = Mapping[str, Iterable[str]]
Recollections = list[Recalled]  # within `Plans`, `list` is a method


class Plans:
    """Makes, lists and recalls plans in one graph. Plan ids and claim tokens hold in all of them.

    Each method is one transaction, and may be called from any thread or process.

    Raises:
        InvalidArgumentError: An argument is wrong, as with an unknown key or a cycle.
        NotFoundError: There is no such plan or claim.
        PreconditionError: The claim has ended, or a step's status rules out the change.
        PermissionDeniedError: The plan has a secret, and the call didn't give it.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        *,
        within: Collection[str] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`within` names the only graphs whose plans an id or a token may lead to."""
        self._store = store
        self._name = name
        self._within = within
        self._clock = clock

    def create(self, goal: str, steps: NewSteps, *, request_id: str = "", secret: str = "") -> str:
        """The new plan's id. With a `secret`, only calls that give it can claim or amend."""
        terms = likeness.terms_of(check.text(goal, "goal", check.MAX_TEXT))
        check.text(secret, "secret", optional=True)
        if not (new := check.new_steps(steps, "steps")):
            raise InvalidArgumentError(
                "`steps` is empty; a plan needs at least one step", field="steps"
            )
        outline = Outline()
        outline.add(new)
        outline.settle()
        request = Request.of(request_id, ("create", self._name), goal, new, secret)
        with self._store.writing(self._name) as editor:
            sql, now = editor.transaction.sql, self._clock()
            if id := request.earlier_answer(sql):
                return id
            id = f"plan-{secrets.token_hex(8)}"
            node = Mirror(editor).add_plan(id, goal, now)
            plan = PlanRow(id, self._name, node, goal, now, secret, counts="{}")
            sql.execute(_ADD, plan._asdict())
            ledger = Ledger(editor, plan, now)
            ledger.extend(outline)
            ledger.close()
            likeness.index(sql, self._name, id, terms)
            request.note(sql, id, id)
            return id

    def ready(self, plan_id: str, *, limit: int = MAX_STEPS) -> Ready:
        """The steps that can be claimed now, in the order in which they would be."""
        with self._reading(plan_id) as sheet:
            return sheet.ready(check.count(limit, "limit"))

    def claim(
        self,
        plan_id: str,
        agent: str,
        *,
        key: str = "",
        lease_seconds: float = LEASE_SECONDS,
        request_id: str = "",
        secret: str = "",
    ) -> Claim | NoClaim:
        """Take the step with this key, or the first that is ready, until the lease runs out."""
        check.text(agent, "agent")
        check.text(key, "key", optional=True)
        seconds = check.lease(lease_seconds)
        request = Request.of(request_id, ("claim", check.text(plan_id, "plan_id"), agent), key)
        with self._writing(plan_id, secret) as ledger:
            if token := request.earlier_answer(ledger.sql):
                return claims.resume(ledger, token)
            if claim := claims.take(ledger, agent, key, seconds):
                request.note(ledger.sql, plan_id, claim.token)
            return claim

    def renew(self, token: str, *, lease_seconds: float | None = None) -> Claim:
        """Start the lease afresh, by default for as long as before."""
        seconds = None if lease_seconds is None else check.lease(lease_seconds)
        with self._holding(token) as (ledger, claim):
            return claims.renew(ledger, claim, seconds)

    def finish(
        self, token: str, success: bool, *, summary: str = "", tools: Iterable[str] = ()
    ) -> Finished:
        """End a claim with an outcome. The same call again changes nothing."""
        if not isinstance(success, bool):
            raise InvalidArgumentError("`success` must be True or False", field="success")
        check.text(summary, "summary", check.MAX_TEXT, optional=True)
        used = check.tools(tools)
        with self._holding(token) as (ledger, claim):
            return claims.finish(ledger, claim, success, summary, used)

    def amend(
        self,
        plan_id: str,
        *,
        retry: Iterable[str] = (),
        remove: Iterable[str] = (),
        add: NewSteps = (),
        remove_dependencies: Dependencies | None = None,
        add_dependencies: Dependencies | None = None,
        retitle: Mapping[str, str] | None = None,
        cancel: Iterable[str] = (),
        request_id: str = "",
        secret: str = "",
    ) -> Plan:
        """Make all of these changes, in this order, or none. Gives the plan without its steps."""
        amendment = Amendment(
            check.names(retry, "retry"),
            check.names(remove, "remove"),
            check.new_steps(add, "add"),
            check.dependencies(remove_dependencies, "remove_dependencies"),
            check.dependencies(add_dependencies, "add_dependencies"),
            check.titles(retitle, "retitle"),
            check.names(cancel, "cancel"),
        )
        request = Request.of(request_id, ("amend", check.text(plan_id, "plan_id")), amendment)
        with self._writing(plan_id, secret) as ledger:
            if request.earlier_answer(ledger.sql) is None:
                with ledger.revising() as outline:
                    outline.amend(amendment)
                request.note(ledger.sql, plan_id)
            return ledger.show()

    def get(self, plan_id: str, *, offset: int = 0, limit: int = MAX_STEPS) -> Plan:
        """The plan, with its steps in the order in which they were given."""
        page = check.count(offset, "offset", least=0), check.count(limit, "limit")
        with self._reading(plan_id) as sheet:
            return sheet.show(sheet.page(*page))

    def list(self, *, offset: int = 0, limit: int = 100) -> list[Plan]:
        """This graph's plans, newest first, without their steps."""
        page = {"offset": check.count(offset, "offset", 0), "limit": check.count(limit, "limit")}
        with self._store.reading(self._name) as view:
            sql, now = view.transaction.sql, self._clock()
            rows = sql.execute(_NEWEST, {"graph": self._name, **page}).all()
            return [Sheet(sql, PlanRow._make(row), now).show() for row in rows]

    def recall(self, goal: str, *, limit: int = 3) -> Recollections:
        """This graph's plans for similar goals, each with 50 steps: the failed, then the first."""
        terms = likeness.terms_of(check.text(goal, "goal", check.MAX_TEXT))
        with self._store.reading(self._name) as view:
            sql, now = view.transaction.sql, self._clock()
            found = likeness.alike(sql, self._name, terms, check.count(limit, "limit"))
            return [
                Recalled(Sheet(sql, self._plan(sql, id), now).abridged(_RECALLED_STEPS), score)
                for id, score in found.items()
            ]

    def delete(self, plan_id: str) -> None:
        """Remove the plan with its steps and outcomes, and every edge that touches them."""
        with self._store.writing(self._name) as editor:
            ledger = self._ledger(editor, self._plan(editor.transaction.sql, plan_id))
            if claimed := ledger.having(StepStatus.CLAIMED, 1):
                (step,) = claimed
                raise PreconditionError(
                    f"{step.agent!r} is working on step {step.key!r}; wait for it, or cancel it"
                )
            ledger.delete()

    @contextmanager
    def _reading(self, plan_id: str) -> Iterator[Sheet]:
        with self._store.reading(self._name) as view:
            sql = view.transaction.sql
            yield Sheet(sql, self._plan(sql, plan_id), self._clock())

    @contextmanager
    def _writing(self, plan_id: str, secret: str) -> Iterator[Ledger]:
        given = check.text(secret, "secret", optional=True).encode()
        with self._store.writing(self._name) as editor:
            plan = self._plan(editor.transaction.sql, plan_id)
            if plan.secret and not secrets.compare_digest(plan.secret.encode(), given):
                raise PermissionDeniedError(
                    f"{plan.id} is worked by its maker alone; to share the work, make another plan",
                    field="secret",
                )
            ledger = self._ledger(editor, plan)
            yield ledger
            ledger.close()

    @contextmanager
    def _holding(self, token: str) -> Iterator[tuple[Ledger, claims.ClaimRow]]:
        with self._store.writing(self._name) as editor:
            sql = editor.transaction.sql
            claim = claims.find(sql, check.text(token, "claim_token"))
            if not (claim and (plan := self._find(sql, claim.plan_id))):
                raise NotFoundError(
                    "no claim has this token; give the one from step_claim", field="claim_token"
                )
            ledger = self._ledger(editor, plan)
            yield ledger, claim
            ledger.close()

    def _ledger(self, editor: SqlEditor, plan: PlanRow) -> Ledger:
        # The time is read under the lock, so that waiting for that takes nothing off a lease.
        return Ledger(editor.on(plan.graph), plan, self._clock())

    def _plan(self, sql: Connection, id: str) -> PlanRow:
        if (plan := self._find(sql, check.text(id, "plan_id"))) is None:
            raise NotFoundError(f"there is no plan {id!r}; plan_list has the ids", field="plan_id")
        return plan

    def _find(self, sql: Connection, id: str) -> PlanRow | None:
        row = sql.execute(_FIND, {"id": id}).first()
        if row is None or (self._within is not None and row.graph not in self._within):
            return None
        return PlanRow._make(row)
