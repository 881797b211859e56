"""What a run asks of the learning server. If that fails, the run gets a note and goes on."""

from collections.abc import Sequence
from dataclasses import dataclass

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import Ferrum, to_json
from ferrum.services.agent.bookkeeping import noting_failure
from ferrum.services.agent.task_list import Task

_MAX_PATHS = 200


@dataclass(frozen=True)
class Advice:
    text: str = ""
    lessons: Sequence[str] = ()
    """The ids of those in the text."""


async def recall(ferrum: Ferrum, run: pb.Run, task: Task) -> Advice:
    with noting_failure(run, "Tasks were given no lessons"):
        found = await ferrum.learning.recall_lessons(
            task=task.text,
            paths=[*task.files, *task.tests][:_MAX_PATHS],
            domain=task.domain[:200],
            rules_only=run.executor.name == "steps",
        )
        return Advice(found.briefing, [lesson.id for lesson in found.lessons])
    return Advice()


async def count_outcome(ferrum: Ferrum, run: pb.Run, outcome: pb.Task, namespace: str) -> None:
    with noting_failure(run, "Outcomes weren't counted for lessons"):
        counted = await ferrum.learning.record_outcome(
            lessons=outcome.lessons,
            solved=outcome.status == pb.TASK_STATUS_VERIFIED,
            request_id=f"{run.id}/{outcome.id}",
            namespace=namespace,
        )
        run.notes.extend(
            f"Lesson {one.id} is {to_json(one)['state']} now." for one in counted.changed
        )


async def dream(ferrum: Ferrum, run: pb.Run, how: pb.Dreaming.ValueType) -> None:
    if how == pb.DREAMING_OFF or not any(task.episode_id for task in run.tasks):
        return
    full = how == pb.DREAMING_FULL
    # An outside agent's model is its own, so then the caller's model for reflection dreams.
    model = run.model if full and not run.executor.program else ""
    with noting_failure(run, "The run wasn't dreamt of"):
        dreamt = await ferrum.learning.dream(run_id=run.id, no_model=not full, model=model)
        report = dreamt.report
        if full or report.added or report.merged or report.repeated_failures:
            run.notes.extend([*report.notes, f"{report.summary} See {report.journal}"])
