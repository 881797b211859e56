"""A run in words: a line while it goes on, and a page of Markdown."""

import re
from collections.abc import Iterator
from decimal import Decimal
from textwrap import indent

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.client import to_json
from ferrum.services.agent.texts import gigabytes


def summary(run: pb.Run) -> Progress:
    running = [
        f"{task.id}: {task.activity}" for task in run.tasks if task.status == pb.TASK_STATUS_RUNNING
    ]
    pending = sum(task.status == pb.TASK_STATUS_PENDING for task in run.tasks)
    return Progress(
        done=len(run.tasks) - len(running) - pending,
        total=len(run.tasks),
        message="; ".join(running) or run.activity,
    )


def introduction(agent: pb.Executor) -> str:
    facts = {
        "Agent": f"{agent.name} ({agent.program})" if agent.program else agent.name,
        "Model": agent.model,
        "Login": agent.login,
        "Downloads": gigabytes(agent.download_bytes) if agent.download_bytes else "none",
    }
    return " ".join(f"{name}: {fact}." for name, fact in facts.items() if fact)


def opening(run: pb.Run) -> Iterator[str]:
    yield from run.notes
    if run.status == pb.RUN_STATUS_PLANNED:
        yield from (f"{one.id} is {to_json(one)['status']}; {one.reason}" for one in run.tasks)


def report(run: pb.Run) -> str:
    return "\n\n".join(_blocks(run)) + "\n"


def _blocks(run: pb.Run) -> Iterator[str]:
    verified = sum(task.status == pb.TASK_STATUS_VERIFIED for task in run.tasks)
    agent = run.executor
    yield f"# {run.id}: {to_json(run)['status']}"
    yield _facts(
        {
            "Verified": f"{verified} of {len(run.tasks)}",
            "Spent": _spent(run.spent, agent),
            "Began": f"{run.started_at.ToDatetime():%Y-%m-%d %H:%M} UTC, at {run.base_commit[:12]}",
            "Plan in the graph": run.plan_id,
            "Transcripts": run.records,
        }
    )
    yield from map(_plain, run.notes)
    if run.error:
        yield _verbatim(run.error)
    for number, task in enumerate(run.tasks, start=1):
        yield f"## T{number}. {_plain(task.title)}"
        yield from _of_task(task, agent)


def _of_task(task: pb.Task, agent: pb.Executor) -> Iterator[str]:
    yield _facts(
        {
            "Id": task.id,
            "Status": ", ".join(filter(None, [to_json(task)["status"], task.activity])),
            "Attempts": f"{task.attempts}, in {task.seconds:.0f} s" if task.attempts else "",
            "Spent": _spent(task.spent, agent) if task.spent.tokens else "",
            "Branch": task.branch,
            "Commit": task.commit,
            "From red to green": ", ".join(task.tests),
            "Jobs to replay": ", ".join(task.job_ids),
            "Lessons given": ", ".join(task.lessons),
            "Episode": task.episode_id and f"ferrum://episodes/{task.episode_id}",
        }
    )
    if task.reason:
        yield "Reason:"
        yield _verbatim(task.reason)
    if others := [one.message for one in task.findings if one.message not in task.reason]:
        yield "Also found:"
        yield "\n".join(f"- {_plain(message)}" for message in others)


def _facts(facts: dict[str, str]) -> str:
    return "\n".join(f"- {name}: {_plain(fact)}" for name, fact in facts.items() if fact)


def _spent(spent: pb.Spending, agent: pb.Executor) -> str:
    if agent.enforcement == pb.ENFORCEMENT_NONE:
        return "unknown, since the agent reports no usage"
    words = f"${Decimal(spent.cost or 0):.4f} and {spent.tokens:,} tokens"
    if spent.unpriced_calls:
        words += f"; calls without a price: {spent.unpriced_calls}"
    if agent.enforcement == pb.ENFORCEMENT_REPORTED:
        words += ", as the agent reported"
    return words


def _plain(text: str) -> str:
    """Text from a task or a test, on one line and with no markup. `a_b` is none."""
    return re.sub(r"[\\`*\[<&~#]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _verbatim(text: str) -> str:
    return indent(text, "    ")
