"""A trial that a team works. The team never sees what is held out, and its word isn't taken."""

import asyncio
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.agent.v1.exercise_pb2 import Exercise
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.api.team.v1 import workflow_pb2 as team
from ferrum.client import Ferrum, LimitExceededError, to_json

_AT_REST = (team.STATE_AWAITING_APPROVAL, team.STATE_DONE, team.STATE_ERROR, team.STATE_CANCELLED)


async def work(
    ferrum: Ferrum,
    arm: pb.Arm,
    exercise: Exercise,
    without: Sequence[str],
    namespace: str,
    trial: pb.Trial,
) -> None:
    """Fills in the trial. At the approval gate it ends, since only a person could go on."""
    folder = Path((await ferrum.agent.lay_out_exercise(exercise=exercise, without=without)).folder)
    try:
        context = ferrum.context
        toolchain = context.roots[0] if exercise.commit else None
        there = replace(context, roots=(folder,), origin=toolchain, stands_for=context.roots[0])
        within = ferrum.using(there)
        workflow, patch = await _see_through(within, arm, exercise, namespace)
    finally:
        await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))
    if workflow.failure == team.FAILURE_BUDGET:
        raise LimitExceededError(workflow.error, reason="budget")
    trial.measures.CopyFrom(workflow.measures)
    if not workflow.measures.spent.unpriced_calls:
        trial.cost = workflow.measures.spent.cost
    failure, error = to_json(workflow)["failure"], workflow.error[:500]
    if workflow.failure == team.FAILURE_ENVIRONMENT or workflow.state == team.STATE_CANCELLED:
        trial.status, trial.failure, trial.reason = agent.TASK_STATUS_BLOCKED, failure, error
        return
    # After a failure, this only tells whether anyone could have done the task.
    patch = b"" if workflow.failure else patch
    judged = await ferrum.agent.work_exercise(exercise=exercise, without=without, try_patch=patch)
    trial.status, trial.reason = judged.task.status, judged.task.reason[:500]
    if trial.status == agent.TASK_STATUS_BLOCKED:
        return
    if workflow.failure:
        trial.status, trial.failure, trial.reason = agent.TASK_STATUS_FAILED, failure, error
    elif trial.status != agent.TASK_STATUS_VERIFIED:
        trial.failure = "wrong_result"


def figures(arms: Sequence[str], trials: Sequence[pb.Trial]) -> Iterator[pb.TeamFigures]:
    for arm in arms:
        own = [trial for trial in trials if trial.arm == arm and trial.HasField("measures")]
        if measures := [trial.measures for trial in own]:
            prompted = [one for one in measures if one.first_prompt_tokens]
            growths = [one.largest_prompt_tokens / one.first_prompt_tokens for one in prompted]
            yield pb.TeamFigures(
                arm=arm,
                tool_calls=fmean(one.tool_calls for one in measures),
                rounds=fmean(one.rounds for one in measures),
                recoveries=fmean(one.recoveries for one in measures),
                seconds=fmean(one.seconds for one in measures),
                tokens=fmean(one.spent.tokens for one in measures),
                context_growth=fmean(growths) if growths else None,
                failures=Counter(trial.failure for trial in own if trial.failure),
            )


async def _see_through(
    ferrum: Ferrum, arm: pb.Arm, exercise: Exercise, namespace: str
) -> tuple[team.Workflow, bytes]:
    member = team.Member(agent=arm.agent, command=arm.agent_command, model=arm.model)
    setup = team.Setup(everyone=member)
    setup.MergeFrom(arm.team)
    submitted = await ferrum.team.submit(
        goal=exercise.text,
        kind=team.KIND_CODE,
        setup=setup,
        tests=exercise.tests,
        namespace=namespace,
    )
    try:
        workflow = team.Workflow()
        while workflow.state not in _AT_REST:
            workflow = (await ferrum.team.get_workflow(id=submitted.id, wait_seconds=3600)).workflow
        return workflow, (await ferrum.team.get_patch(id=submitted.id)).patch
    finally:
        await asyncio.shield(ferrum.team.cancel(id=submitted.id))
