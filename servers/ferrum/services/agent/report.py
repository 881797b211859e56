"""A run in words: a line while it goes on, and a page of Markdown."""

import re
from collections.abc import Iterator
from textwrap import indent

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.client import to_json


def summary(run: pb.Run) -> Progress:
    running = [task.id for task in run.tasks if task.status == pb.TASK_STATUS_RUNNING]
    pending = sum(task.status == pb.TASK_STATUS_PENDING for task in run.tasks)
    return Progress(
        done=len(run.tasks) - len(running) - pending,
        total=len(run.tasks),
        message=": ".join(filter(None, [*running, run.activity])),
    )


def report(run: pb.Run) -> str:
    return "\n\n".join(_blocks(run)) + "\n"


def _blocks(run: pb.Run) -> Iterator[str]:
    verified = sum(task.status == pb.TASK_STATUS_VERIFIED for task in run.tasks)
    yield f"# {run.id}: {to_json(run)['status']}"
    yield f"Verified: {verified} of {len(run.tasks)}. Model: {_plain(run.model)}."
    if run.plan_id:
        yield f"Recorded in the graph as {run.plan_id}."
    yield from map(_plain, run.notes)
    if run.error:
        yield _verbatim(run.error)
    for task in run.tasks:
        yield f"## {_plain(task.title)}"
        facts = {
            "Status": to_json(task)["status"],
            "Attempts": f"{task.attempts}, in {task.seconds:.0f} s" if task.attempts else "",
            "Branch": task.branch,
            "Commit": task.commit,
            "From failing to passing": ", ".join(task.tests),
            "Jobs to replay": ", ".join(task.job_ids),
            "Episode": task.episode_id and f"ferrum://episodes/{task.episode_id}",
        }
        yield "\n".join(f"- {name}: {_plain(fact)}" for name, fact in facts.items() if fact)
        if task.reason:
            yield "Reason:"
            yield _verbatim(task.reason)


def _plain(text: str) -> str:
    """Text from a task or a test, on one line and with no markup. `a_b` is none."""
    return re.sub(r"[\\`*\[<&~#]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _verbatim(text: str) -> str:
    return indent(text, "    ")
