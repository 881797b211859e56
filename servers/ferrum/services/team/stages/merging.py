"""Merges the commit that a person approved, if the merged result passes its tests."""

import asyncio
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from ferrum.api.agent.v1.verify_pb2 import VERDICT_REFUSED
from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import FerrumError, PreconditionError
from ferrum.engines.origin import Clone, Origin
from ferrum.services.team.case import Case
from ferrum.services.team.record import SetbackError, short
from ferrum.services.team.roles import replies
from ferrum.services.team.roles.asking import Question, ask
from ferrum.services.team.stages.reviewing import objections, verified
from ferrum.services.team.work import ConflictError, Work

_landing: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


async def merge(case: Case) -> None:
    """If the target moves meanwhile, as by another merge, the state stays and this runs again."""
    workflow, work = case.workflow, Work(case)
    origin = await work.origin()
    await _require_on(workflow.target, origin)
    tip = origin.base
    if not await origin.holds(workflow.commit):
        if not await origin.holds(workflow.base_commit):
            # A merge would bring back what was taken off the branch, which nobody has approved.
            await _start_over(case, origin, [])
            return
        async with work.clone(origin) as clone:
            if (problems := await _merged(case, clone)) is not None:
                await _start_over(case, origin, problems)
                return
            await _confirm(case, work)
            async with _landing.setdefault(origin.folder, asyncio.Lock()):
                await _require_on(workflow.target, origin)  # the tests may have taken long
                if await origin.git.text("rev-parse", "HEAD") != origin.base:
                    return
                await origin.advance_to(clone)
            tip = await clone.git.text("rev-parse", "HEAD")
    workflow.merge_commit = tip
    said = f"{workflow.target} is at {workflow.merge_commit}"
    case.record.tell("message", "merge_confirmed", said, sender="integrator", to="team")
    case.record.move(pb.STATE_DONE, f"it is merged into {workflow.target}")


async def had_landed(case: Case) -> bool:
    """Makes it done, if it was called off just too late."""
    workflow, decision = case.workflow, case.workflow.approval.decision
    if decision.kind == "merge" and decision.approved:
        with suppress(FerrumError):
            if await (origin := await Work(case).origin()).holds(workflow.commit):
                workflow.merge_commit = origin.base
                case.record.move(pb.STATE_DONE, "it was merged before it could be called off")
    return workflow.state == pb.STATE_DONE


async def checked_out(origin: Origin) -> str:
    """Empty if HEAD is on no branch."""
    return await origin.git.text("branch", "--show-current")


async def _require_on(target: str, origin: Origin) -> None:
    if await checked_out(origin) != target:
        raise PreconditionError(f"check out {target} in {origin.folder}, and resume")


async def _merged(case: Case, clone: Clone) -> list[str] | None:
    """None if all is well. Otherwise what the tests object to, which for a conflict is nothing."""
    workflow = case.workflow
    try:
        message = f"Merge {workflow.branch}"
        await clone.git.run("merge", "--quiet", "--ff", "-m", message, workflow.commit)
    except PreconditionError:
        if await clone.git.run("ls-files", "--unmerged"):
            return []
        raise
    await case.report("testing the merged result")
    was_tested = bool(workflow.reviews[-1].verification.job_ids)
    verification = await verified(case, clone, must_run=was_tested)
    if verification.verdict != VERDICT_REFUSED:
        return None
    return objections(verification) or [verification.summary]


async def _confirm(case: Case, work: Work) -> None:
    workflow = case.workflow
    if not workflow.setup.HasField("integrator"):
        return
    question = Question(
        role="integrator",
        type="merge_request",
        topic="merge",
        occasion=workflow.approval.id,
        instructions=f"{workflow.approval.description}\n\nAnswer in JSON: a `summary` in a "
        "sentence, and whether the merge is `confirmed`.",
        schema=replies.CONFIRMATION,
        patch=await work.patch(),
    )
    if not (reply := await ask(case, question))["confirmed"]:
        case.sheet.epoch += 1
        raise SetbackError(pb.FAILURE_MERGE, f"the integrator refuses: {reply['summary']}")


async def _start_over(case: Case, origin: Origin, problems: list[str]) -> None:
    """From the target as it is now. What still applies is kept, and the result is approved anew."""
    workflow, record = case.workflow, case.record
    why = f"with {workflow.target} as it is now, {'; '.join(problems) or 'the work conflicts'}"
    if not record.has_rounds_left:
        raise SetbackError(pb.FAILURE_MERGE, f"{why}; mending that takes another round")
    patches = [(key, await case.paper(name) or b"") for key, name in case.sheet.changes]
    before = workflow.base_commit, case.sheet.changes
    clashes: dict[str, str] = {}
    workflow.base_commit, case.sheet.changes = origin.base, []
    for key, patch in patches:
        try:
            await Work(case).take(key, patch)
        except ConflictError as error:
            clashes[key] = short(str(error))
        except BaseException:
            workflow.base_commit, case.sheet.changes = before
            raise
    for step in workflow.steps:
        if step.key in clashes:
            step.status, step.summary = pb.STEP_STATUS_WAITING, clashes[step.key]
            step.conflicts += 1
    if problems:
        record.add_mending(problems)
    record.next_round(why)
