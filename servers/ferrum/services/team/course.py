"""Takes a workflow from state to state, until it ends, needs a person or moves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from decimal import Decimal

from ferrum.api.metering.v1.metering_pb2 import Labels
from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client.fields import enum_names
from ferrum.core.database import OUTAGE
from ferrum.core.failures import explain
from ferrum.services.team import chronicle
from ferrum.services.team.case import Case, trusted, whole_ledger
from ferrum.services.team.record import ACTIVE, ENDED, Record, SetbackError, short
from ferrum.services.team.roles import briefing, elsewhere
from ferrum.services.team.roles.local import Local
from ferrum.services.team.roles.requests import Request
from ferrum.services.team.stages import executing, merging, planning, reviewing
from ferrum.services.team.store import SupersededError

_STAGES: dict[int, Callable[[Case], Awaitable[None]]] = {
    pb.STATE_PLANNING: planning.plan,
    pb.STATE_EXECUTING: executing.execute,
    pb.STATE_REVIEWING: reviewing.review,
    pb.STATE_ITERATING: executing.execute,
    pb.STATE_MERGING: merging.merge,
}
_ROLES_FAULT = (pb.FAILURE_SILENT_ROLE, pb.FAILURE_MALFORMED_REPLY)
_CALLS_READ = 2000
_STATE_NAMES = enum_names(pb.State.DESCRIPTOR)

log = logging.getLogger(__name__)


async def follow(
    case: Case, goes_on_here: Callable[[Record], Awaitable[bool]], *, has_keys: bool
) -> None:
    workflow = case.workflow
    while workflow.state in ACTIVE:
        if not has_keys and workflow.state != pb.STATE_MERGING:
            workflow.activity = (
                f"waiting for {', '.join(case.sheet.keys)}, which is never stored; its submitter "
                "supplies it by asking for the status"
            )
            workflow.missing_keys[:] = case.sheet.keys
            break
        log.info("%s is taken up for %s", workflow.id, _STATE_NAMES[workflow.state])
        await _work(case)
        log.info("%s is now %s", workflow.id, _STATE_NAMES[workflow.state])
        await _tally(case)
        if workflow.state in (*ACTIVE, *ENDED) and not await goes_on_here(case.record):
            case.record.requeue()
            await case.save()
            return
        await case.save()
    if workflow.state in ENDED:
        await _wind_up(case)
    case.record.due = False
    await case.save()


async def _work(case: Case) -> None:
    workflow, cap = case.workflow, case.sheet.seconds
    stage = _answer if workflow.kind == pb.KIND_ANSWER else _STAGES[workflow.state]
    try:
        async with asyncio.timeout(cap - workflow.measures.seconds if cap else None):
            await stage(case)
    except SupersededError:
        raise
    except TimeoutError:
        case.record.fail(pb.FAILURE_BUDGET, f"its {cap:,.0f} s are up; resume it with more time")
    except SetbackError as setback:
        if setback.failure in _ROLES_FAULT:
            case.sheet.epoch += 1
        case.record.fail(setback.failure, str(setback))
    except Exception as failure:
        if (error := explain(failure)).reason == OUTAGE:
            raise error from failure  # the turn is begun again, from what was stored
        kind = pb.FAILURE_BUDGET if error.reason == "budget" else pb.FAILURE_ENVIRONMENT
        case.record.fail(kind, str(error))
    if workflow.state == pb.STATE_ERROR and case.sheet.errands:
        case.sheet.epoch += 1
        await elsewhere.withdraw(case)


async def _answer(case: Case) -> None:
    workflow = case.workflow
    request = Request.from_json(workflow.goal).under(case.record.label("answer"))
    local = Local(workflow.setup.implementer, trusted(case.ferrum), case.settings)
    workflow.document = short(await local.answer(request), 4 << 20)
    workflow.measures.tool_calls = local.tool_calls
    case.record.move(pb.STATE_DONE, f"the {request.role} has answered")


async def _tally(case: Case) -> None:
    """Read its spending by task, since an experiment's workflows share one run."""
    measures, own = case.workflow.measures, case.record.label("")
    with case.noting_failure("The spending wasn't read"):
        metering, only = whole_ledger(case.ferrum), Labels(run=case.workflow.run)
        groups = (await metering.report_usage(by=["task"], only=only)).groups
        groups_own = [group for group in groups if group.group["task"].startswith(own)]
        measures.spent.cost = f"{sum((Decimal(g.cost or 0) for g in groups_own), Decimal()):f}"
        measures.spent.unpriced_calls = sum(group.unpriced_calls for group in groups_own)
        measures.spent.tokens = sum(
            g.input_tokens + g.cache_read_tokens + g.cache_write_tokens + g.output_tokens
            for g in groups_own
        )
        rows = (await metering.list_usage(only=only, limit=_CALLS_READ)).rows
        prompts = [
            row.input_tokens + row.cache_read_tokens + row.cache_write_tokens
            for row in rows
            if row.labels.task.startswith(own) and not row.failed
        ]
        if prompts:
            measures.first_prompt_tokens = measures.first_prompt_tokens or prompts[-1]
            measures.largest_prompt_tokens = max(measures.largest_prompt_tokens, *prompts)


async def _wind_up(case: Case) -> None:
    workflow, decision = case.workflow, case.workflow.approval.decision
    await elsewhere.withdraw(case)
    await chronicle.close(case)
    await _tally(case)
    if workflow.state == pb.STATE_CANCELLED and not await merging.had_landed(case):
        return
    done = workflow.state == pb.STATE_DONE
    if decision.digest:
        said = f"a person {'approved' if done else 'rejected'} the {decision.kind}"
        if decision.reason:
            said += f": {decision.reason}"
        await briefing.remember(case, "end", said)
    for role in ("planner", "reviewer"):
        await briefing.credit(case, role, role, success=done, comment=decision.reason)
