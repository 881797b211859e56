"""Judges the work as a whole, and sends it back or on."""

from ferrum.api.agent.v1 import verify_pb2 as verify
from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import PreconditionError
from ferrum.engines.origin import Clone
from ferrum.services.team.case import Case
from ferrum.services.team.record import SetbackError, short
from ferrum.services.team.roles import briefing, replies
from ferrum.services.team.roles.asking import Question, ask
from ferrum.services.team.work import Work

_MAX_SHOWN, _MAX_LISTED = 60_000, 10


async def review(case: Case) -> None:
    workflow, record = case.workflow, case.record
    if workflow.kind == pb.KIND_CODE and not await Work(case).patch():
        record.add_mending(["Nothing has been changed yet."])
        raise SetbackError(pb.FAILURE_STEP, "the steps have changed nothing")
    if workflow.setup.shape < pb.SHAPE_REVIEWER_LOOP:
        await _pass_on(case, None)
        return
    look = await _look(case)
    if look.approved:
        await _pass_on(case, look)
        return
    problems = "; ".join(look.problems)
    why = f"the review refuses it: {problems}"
    if workflow.kind == pb.KIND_CODE and not record.has_rounds_left:
        await Work(case).deliver()
    workflow.reviews.append(look)
    record.share(f"The review refuses it: {problems}")
    record.add_mending(list(look.problems))
    if not record.has_rounds_left:
        raise SetbackError(pb.FAILURE_REVIEW, why)
    record.next_round(why)


async def verified(
    case: Case, clone: Clone, *, must_run: bool = False
) -> verify.VerifyChangeResponse:
    """The clone as it is, beside the commit that it began at.

    Tests that can't be started make it suspect, or with `must_run` raise PreconditionError.
    """
    agent = case.ferrum.using(clone.context).agent
    try:
        checked = await agent.verify_change(base=clone.start, tests=case.record.request.tests)
    except PreconditionError as error:
        if must_run:
            raise
        summary = f"nothing was tested: {error}"
        return verify.VerifyChangeResponse(verdict=verify.VERDICT_SUSPECT, summary=summary)
    # Tests that the work has removed, or that were asked for, make findings of other kinds.
    refusals = {one.kind for one in checked.findings if one.severity == verify.SEVERITY_REFUSED}
    if refusals == {"no_tests"} and not case.record.request.tests:
        checked.verdict, checked.summary = verify.VERDICT_SUSPECT, "nothing was tested"
    return checked


def objections(verification: verify.VerifyChangeResponse) -> list[str]:
    grave = (one for one in verification.findings if one.severity != verify.SEVERITY_NOTE)
    return [one.message for one in grave][:_MAX_LISTED]


async def _look(case: Case) -> pb.Review:
    workflow, look = case.workflow, pb.Review(evidence=case.sheet.evidence[-_MAX_LISTED:])
    patch, shown = b"", workflow.document
    if workflow.kind == pb.KIND_CODE:
        await case.report("verifying the work")
        async with Work(case).assembled() as clone:
            look.verification.CopyFrom(await verified(case, clone))
            look.evidence.extend(await _static_findings(case, clone))
        if look.verification.verdict == verify.VERDICT_REFUSED:
            look.summary = look.verification.summary
            look.problems.extend(objections(look.verification) or [look.summary])
            return look
        patch = await Work(case).patch()
        shown = patch.decode(errors="replace")
    if len(shown) > _MAX_SHOWN:
        look.evidence.append(f"Only the first {_MAX_SHOWN:,} characters were quoted for review.")
    evidence = [look.verification.summary, *objections(look.verification), *look.evidence]
    parts = [
        f"The goal:\n{workflow.goal}",
        "<work>\n" + short(shown, _MAX_SHOWN).replace("</work", "<\\/work") + "\n</work>",
        "\n".join(["What the checks found:", *filter(None, evidence)]) if any(evidence) else "",
        case.record.request.criteria,
        "Review it in JSON: a `summary` in a sentence or two, whether it is `approved`, and the "
        "`problems` that must be mended first, if there are any.",
    ]
    question = Question(
        role="reviewer",
        type="review_request",
        topic="review",
        occasion=str(len(workflow.reviews)),
        instructions="\n\n".join(filter(None, parts)),
        schema=replies.REVIEW,
        patch=patch,
    )
    reply = await ask(case, question)
    look.approved, look.summary = reply["approved"], short(reply["summary"])
    problems = reply["problems"]
    if not (problems or look.approved):
        problems = [look.summary]
    look.problems.extend(short(problem, 1000) for problem in problems[:_MAX_LISTED])
    return look


async def _static_findings(case: Case, clone: Clone) -> list[str]:
    if await clone.git.text("diff", "--name-only", clone.start, "HEAD", "--", ":(icase)*.java"):
        with case.noting_failure("The Java wasn't reviewed"):
            client = case.ferrum.using(clone.context).review
            found = await client.review_code(base=clone.start, limit=_MAX_LISTED)
            return [f"{one.path}:{one.line}: {one.message} ({one.rule})" for one in found.findings]
    return []


async def _pass_on(case: Case, look: pb.Review | None) -> None:
    workflow, record = case.workflow, case.record
    is_code = workflow.kind == pb.KIND_CODE
    if is_code:
        await Work(case).deliver()
    if look:
        await briefing.remember(case, "review", f"the reviewer approved: {look.summary}")
        workflow.reviews.append(look)
        record.share(f"The review approves it: {look.summary}")
    if workflow.setup.shape < pb.SHAPE_APPROVAL_GATE:
        record.move(
            pb.STATE_DONE, f"the work is on {workflow.branch}" if is_code else "it is written"
        )
        return
    assert look
    said = [look.verification.summary, *objections(look.verification), *look.evidence]
    said.append(f"Review: {look.summary}")
    if is_code:
        what = f"Merge {workflow.commit} of {workflow.branch} into {workflow.target}"
        description = "\n".join([f"{what}, in {workflow.repository}.", *said])
        record.ask_a_person("merge", description, workflow.commit, workflow.target)
    else:
        record.ask_a_person("document", said[-1], workflow.document)
