"""The page for the morning."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.team.v1 import workflow_pb2 as team
from ferrum.console.visit import Page, Visit, or_error, path

_AT_WORK = (
    team.STATE_PLANNING,
    team.STATE_EXECUTING,
    team.STATE_REVIEWING,
    team.STATE_ITERATING,
    team.STATE_MERGING,
)
_SHOWN = 8


async def show(visit: Visit) -> Page:
    ferrum = visit.everywhere
    calls = {
        "waiting": ferrum.team.list_workflows(states=[team.STATE_AWAITING_APPROVAL], limit=_SHOWN),
        "stuck": ferrum.team.list_workflows(states=[team.STATE_ERROR], limit=_SHOWN),
        "at_work": ferrum.team.list_workflows(states=_AT_WORK, limit=_SHOWN),
        "done": ferrum.team.list_workflows(states=[team.STATE_DONE], limit=_SHOWN),
        "proposed": ferrum.persona.list_proposals(limit=_SHOWN),
        "running": ferrum.agent.list_runs(everywhere=True, running=True, limit=_SHOWN),
        "runs": ferrum.agent.list_runs(everywhere=True, limit=_SHOWN),
        "today": ferrum.metering.report_usage(since=days_ago(0)),
        "week": ferrum.metering.report_usage(since=days_ago(6)),
    }
    answers = await asyncio.gather(*map(or_error, calls.values()))
    return Page("overview.html", dict(zip(calls, answers, strict=True)), live=path("live"))


async def watched(visit: Visit) -> Sequence[Message]:
    """What a live page is drawn again for."""
    ferrum = visit.everywhere
    if visit["workflow"]:
        return [await ferrum.team.get_workflow(id=visit["workflow"])]
    if visit["run"]:
        return [await ferrum.agent.get_run(run_id=visit["run"])]
    return [
        await ferrum.team.list_workflows(limit=50),
        await ferrum.agent.list_runs(everywhere=True, limit=_SHOWN),
    ]


def days_ago(days: int) -> Timestamp:
    """The start of that day in UTC, as budgets count days."""
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    (start := Timestamp()).FromDatetime(midnight - timedelta(days=days))
    return start
