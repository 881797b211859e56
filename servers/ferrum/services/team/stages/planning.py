"""From a goal to steps."""

from graphlib import TopologicalSorter

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import to_json
from ferrum.services.team import chronicle
from ferrum.services.team.case import Case
from ferrum.services.team.roles import briefing, replies
from ferrum.services.team.roles.asking import Question, ask
from ferrum.services.team.work import Work

_MAX_FILES = 150
_PARTS = {pb.KIND_CODE: "a change to the code", pb.KIND_DOCUMENT: "one section of the document"}


async def plan(case: Case) -> None:
    workflow, record = case.workflow, case.record
    steps = await _steps(case)
    del workflow.steps[:]
    workflow.steps.extend(steps)
    await chronicle.write_plan(case)
    outline = "\n".join(map(_line, steps))
    await briefing.remember(case, "plan", f"the plan was\n{outline}")
    record.share(f"The plan: {'; '.join(step.title for step in steps)}")
    case.sheet.plans += 1
    if workflow.setup.approve_plan:
        record.ask_a_person("plan", outline, outline)
    else:
        record.move(pb.STATE_EXECUTING, outline)


async def _steps(case: Case) -> list[pb.Step]:
    workflow, given, objection = case.workflow, case.record.request.steps, case.sheet.objection
    if given and not objection:
        return replies.steps_of(list(map(to_json, given)))
    if workflow.setup.shape == pb.SHAPE_SINGLE_AGENT and not objection:
        return [pb.Step(key="all", title=case.record.title, status=pb.STEP_STATUS_WAITING)]
    parts = [f"The goal:\n{workflow.goal}"]
    if workflow.kind == pb.KIND_CODE:
        origin = await Work(case).origin()
        files = await (await origin.at(workflow.base_commit)).files()
        more = f", and {len(files) - _MAX_FILES:,} more" if len(files) > _MAX_FILES else ""
        parts.append(f"The repository has {', '.join(files[:_MAX_FILES])}{more}.")
        if tests := ", ".join(case.record.request.tests):
            parts.append(f"These tests say when it is done, and need no step: {tests}.")
    if objection:
        earlier = "\n".join(map(_line, workflow.steps))
        parts.append(f"A person sent this plan back:\n{earlier}\nThey said: {objection}")
    parts.append(
        f"Plan it in JSON. Each of the `steps` is {_PARTS[workflow.kind]}, with a short `key`, a "
        "`title`, its `details`, and in `after` the keys of the steps that it needs first."
    )
    question = Question(
        role="planner",
        type="plan_request",
        topic="plan",
        occasion=str(case.sheet.plans),
        instructions="\n\n".join(parts),
        schema=replies.PLAN,
    )
    steps = replies.steps_of((await ask(case, question))["steps"])
    if case.record.request.tests and not objection:
        return folded(steps, case.record.title)
    return steps


def folded(steps: list[pb.Step], title: str) -> list[pb.Step]:
    """A chain as one step. The named tests can judge only its end, and none of it is parallel."""
    order = TopologicalSorter({step.key: step.after for step in steps})
    order.prepare()
    while len(ready := order.get_ready()) == 1:
        order.done(*ready)
    if ready or len(steps) == 1:
        return steps
    details = "\n".join(step.title for step in steps)
    return [pb.Step(key="all", title=title, details=details, status=pb.STEP_STATUS_WAITING)]


def _line(step: pb.Step) -> str:
    after = f" (after {', '.join(step.after)})" if step.after else ""
    details = "".join(f"\n  {line}" for line in step.details.splitlines())
    return f"- {step.key}{after}: {step.title}{details}"
