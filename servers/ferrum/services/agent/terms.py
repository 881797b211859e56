"""What a run is asked to do, when it begins and when it is resumed."""

import re
import time
from collections.abc import Collection, Sequence

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.services.agent.mentions import given_tests
from ferrum.services.agent.store import StoredRun
from ferrum.services.agent.task_list import Task

_DEFAULTS = pb.StartRunRequest(parallel=1, attempts=3, task_caps=pb.Caps(seconds=3600))


def completed(request: pb.StartRunRequest, earlier: StoredRun | None) -> pb.StartRunRequest:
    """What the request leaves unsaid is as it was, or else the default."""
    for field, caps in (("caps", request.caps), ("task_caps", request.task_caps)):
        if caps.usd and not re.fullmatch(r"[0-9]*\.?[0-9]+", caps.usd):
            raise InvalidArgumentError(
                f"{caps.usd!r} is no amount of dollars, such as 0.50", field=f"{field}.usd"
            )
    whole = pb.StartRunRequest()
    whole.CopyFrom(_DEFAULTS)
    if earlier:
        whole.MergeFrom(earlier.terms.request)
        # A time that has passed would end the run at once, which nobody resumes it for.
        whole.caps.seconds = max((earlier.terms.deadline or 0) - time.time(), 0)
        if request.agent or request.agent_command:
            for name in ("agent", "agent_command", "model", "profile", "provider"):
                whole.ClearField(name)
    whole.MergeFrom(request)
    return whole


def foresee(task: Task, files: Collection[str], outcome: pb.Task) -> None:
    """Say how a task was read, or why it will be blocked."""
    try:
        tests = task.tests if task.after else given_tests(task, files)
    except PreconditionError as error:
        outcome.status, outcome.reason = pb.TASK_STATUS_BLOCKED, str(error)
        return
    fields = {
        "test": ", ".join(tests) or "to be found or written",
        "check": task.check and "held out",
        "after": ", ".join(task.after),
        "budget": "" if task.budget is None else f"${task.budget:f}",
    }
    outcome.reason = "; ".join(f"{name}: {value}" for name, value in fields.items() if value)


def reopened(earlier: StoredRun, tasks: Sequence[Task]) -> pb.Run:
    """The run with each unfinished task pending again, if TASKS.md still asks for just that."""
    run, asked = earlier.run, {task.id: task.fingerprint for task in tasks}
    run.status, run.error = pb.RUN_STATUS_RUNNING, ""
    del run.notes[:]
    for task in run.tasks:
        if task.status != pb.TASK_STATUS_BLOCKED:
            continue
        if asked.get(task.id) == earlier.fingerprints[task.id]:
            task.status, task.reason = pb.TASK_STATUS_PENDING, ""
        else:
            task.reason = "TASKS.md no longer has it as it was; a new run takes it as it is now"
    return run
