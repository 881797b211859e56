"""The graph servicer."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import aclosing
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ferrum.api.graph.v1 import graph_pb2 as pb
from ferrum.api.graph.v1 import plans_pb2 as plans
from ferrum.client import (
    CallContext,
    Channel,
    PermissionDeniedError,
    to_json,
)
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.graph.calls import MAX_ROWS, TIMEOUT_SECONDS
from ferrum.services.graph.export import exported
from ferrum.services.graph.graph import DEFAULT_NAME, Graph
from ferrum.services.graph.messages import dependencies, message, new_steps, table
from ferrum.services.graph.plans.pages import PagedPlans
from ferrum.services.graph.plans.plans import LEASE_SECONDS
from ferrum.services.graph.storage import Store

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(handler: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(handler)
    async def call(*arguments: P.args, **named: P.kwargs) -> T:
        return await asyncio.to_thread(handler, *arguments, **named)

    return call


class GraphService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._store = Store.open(settings)

    @_in_thread
    def query(self, request: pb.QueryRequest, context: CallContext) -> pb.QueryResponse:
        graph = self._graph(request.graph, context)
        return table(pb.QueryResponse, graph.query(request.query, **_options(request, context)))

    @_in_thread
    def write(self, request: pb.WriteRequest, context: CallContext) -> pb.WriteResponse:
        # Rows that can't be sent fail the call, so they must undo the write too.
        with self._graph(request.graph, context).transaction() as transaction:
            result = transaction.write(request.query, **_options(request, context))
            return table(pb.WriteResponse, result, changes=result.changes)

    @_in_thread
    def get_schema(
        self, request: pb.GetSchemaRequest, context: CallContext
    ) -> pb.GetSchemaResponse:
        schema, allowed = self._graph(request.graph, context).schema(), context.namespaces
        graphs = [name for name in schema.graphs if allowed is None or name in allowed]
        return message(pb.GetSchemaResponse, **vars(schema) | {"graphs": graphs})

    async def export(
        self, request: pb.ExportRequest, context: CallContext
    ) -> AsyncIterator[pb.ExportResponse]:
        if id := request.plan_id:
            name = (await asyncio.to_thread(self._by_id(context).get, id, limit=1)).graph
        else:
            name = self._graph(request.graph, context).name
        async with aclosing(exported(self._store, name, id)) as batches:
            async for batch in batches:
                yield batch

    @_in_thread
    def create_plan(
        self, request: plans.CreatePlanRequest, context: CallContext
    ) -> plans.CreatePlanResponse:
        id = self._graph(request.graph, context).plans.create(
            request.goal,
            new_steps(request.steps),
            request_id=request.request_id,
            secret=request.secret,
        )
        return plans.CreatePlanResponse(plan_id=id)

    @_in_thread
    def list_ready_steps(
        self, request: plans.ListReadyStepsRequest, context: CallContext
    ) -> plans.ListReadyStepsResponse:
        ready = self._by_id(context).ready(request.plan_id, limit=request.limit or 50)
        return message(plans.ListReadyStepsResponse, **vars(ready))

    @_in_thread
    def claim_step(
        self, request: plans.ClaimStepRequest, context: CallContext
    ) -> plans.ClaimStepResponse:
        claim = self._by_id(context).claim(
            request.plan_id,
            request.agent,
            key=request.key,
            lease_seconds=request.lease_seconds or LEASE_SECONDS,
            request_id=request.request_id,
            secret=request.secret,
        )
        if not claim:
            return message(plans.ClaimStepResponse, **vars(claim))
        return message(
            plans.ClaimStepResponse,
            claimed=True,
            step={"key": claim.key, "title": claim.title},
            claim_token=claim.token,
            fence=claim.fence,
            lease_expires_at=claim.lease_expires_at,
        )

    @_in_thread
    def renew_claim(
        self, request: plans.RenewClaimRequest, context: CallContext
    ) -> plans.RenewClaimResponse:
        seconds = request.lease_seconds or None
        claim = self._by_id(context).renew(request.claim_token, lease_seconds=seconds)
        return message(plans.RenewClaimResponse, lease_expires_at=claim.lease_expires_at)

    @_in_thread
    def finish_step(
        self, request: plans.FinishStepRequest, context: CallContext
    ) -> plans.FinishStepResponse:
        finished = self._by_id(context).finish(
            request.claim_token, request.success, summary=request.summary, tools=request.tools
        )
        return message(plans.FinishStepResponse, **vars(finished))

    @_in_thread
    def amend_plan(
        self, request: plans.AmendPlanRequest, context: CallContext
    ) -> plans.AmendPlanResponse:
        plan = self._by_id(context).amend(
            request.plan_id,
            retry=request.retry,
            remove=request.remove,
            add=new_steps(request.add),
            remove_dependencies=dependencies(request.remove_dependencies),
            add_dependencies=dependencies(request.add_dependencies),
            retitle={step.key: step.title for step in request.retitle},
            cancel=request.cancel,
            request_id=request.request_id,
            secret=request.secret,
        )
        return message(plans.AmendPlanResponse, status=plan.status, counts=plan.counts)

    @_in_thread
    def get_plan(
        self, request: plans.GetPlanRequest, context: CallContext
    ) -> plans.GetPlanResponse:
        plan, token = self._by_id(context).with_steps(request.plan_id, Page.of(request, 200))
        return message(plans.GetPlanResponse, plan=plan, next_page_token=token)

    @_in_thread
    def list_plans(
        self, request: plans.ListPlansRequest, context: CallContext
    ) -> plans.ListPlansResponse:
        page, graph = Page.of(request), self._graph(request.graph, context)
        found, token = PagedPlans(self._store, graph.name).page(page)
        return message(plans.ListPlansResponse, plans=found, next_page_token=token)

    @_in_thread
    def recall_plans(
        self, request: plans.RecallPlansRequest, context: CallContext
    ) -> plans.RecallPlansResponse:
        graph = self._graph(request.graph, context)
        results = graph.plans.recall(request.goal, limit=request.limit or 3)
        return message(plans.RecallPlansResponse, results=results)

    @_in_thread
    def delete_plan(
        self, request: plans.DeletePlanRequest, context: CallContext
    ) -> plans.DeletePlanResponse:
        self._by_id(context).delete(request.plan_id)
        return plans.DeletePlanResponse()

    async def aclose(self) -> None:
        self._store.close()

    def _graph(self, name: str, context: CallContext) -> Graph:
        """The graph that a request means. To a token, it is a namespace."""
        name, allowed = name or DEFAULT_NAME, context.namespaces
        if allowed is not None and name not in allowed:
            raise PermissionDeniedError(
                f"this token must set `graph` to one of: {', '.join(sorted(allowed))}",
                field="graph",
            )
        return Graph.over(self._store, name)

    def _by_id(self, context: CallContext) -> PagedPlans:
        """For calls that name a plan or a claim, which may be in any graph of the caller's."""
        return PagedPlans(self._store, DEFAULT_NAME, within=context.namespaces)


def _options(request: pb.QueryRequest | pb.WriteRequest, context: CallContext) -> dict[str, Any]:
    timeout = request.timeout_seconds or TIMEOUT_SECONDS
    if context.deadline is not None:
        # Ending the call doesn't stop its thread.
        timeout = max(0.001, min(timeout, context.deadline - time.time()))
    parameters = to_json(request)["parameters"]
    return {"parameters": parameters, "timeout": timeout, "max_rows": request.max_rows or MAX_ROWS}
