"""Workflows and approvals on the terminal."""

import json
from collections.abc import Iterator, Sequence

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.cli.common.formats import count, dollars, when
from ferrum.cli.common.tables import table
from ferrum.client import to_json

AT_WORK = (
    pb.STATE_PLANNING,
    pb.STATE_EXECUTING,
    pb.STATE_REVIEWING,
    pb.STATE_ITERATING,
    pb.STATE_MERGING,
)
ENDED_BADLY = (pb.STATE_ERROR, pb.STATE_REJECTED, pb.STATE_CANCELLED)


def workflow(one: pb.Workflow) -> Iterator[str]:
    yield f"{one.id} is {_state(one)}: {_line(one.goal)}"
    for step in one.steps:
        yield f"  {to_json(step)['status']:8}{step.key}: {_line(step.summary or step.title)}"
    for review in one.reviews[-1:]:
        yield f"Review: {'approved' if review.approved else 'refused'}. {review.summary}"
        yield from (f"  {problem}" for problem in review.problems)
    yield from one.notes
    measures = one.measures
    yield (
        f"{count(measures.rounds, 'round')}, {measures.seconds:,.0f} s, "
        f"{measures.spent.tokens:,} tokens, {_cost(one)}."
    )
    if one.document and one.state != pb.STATE_ERROR:
        yield from ("", *one.document.splitlines(), "")
    if one.state == pb.STATE_AWAITING_APPROVAL:
        yield from approval(one.approval)
    elif one.state == pb.STATE_ERROR:
        yield from (one.error, f"To go on: ferrum team resume {one.id}")
    elif one.merge_commit:
        yield f"{one.target} is at {one.merge_commit[:12]}."
    elif one.activity or one.branch:
        yield one.activity or f"The work is on {one.branch}."


def workflows(listed: Sequence[pb.Workflow]) -> Iterator[str]:
    rows = [
        [one.id, _state(one), _line(one.goal, 50), _line(_doing(one), 50), _cost(one)]
        for one in listed
    ]
    yield from table(["Workflow", "State", "Goal", "Now", "Cost"], rows, 4)


def approval(asked: pb.ApprovalRequest) -> Iterator[str]:
    yield f"{asked.id} waits, for {asked.workflow_id}: {asked.title}"
    yield from (f"  {line}" for line in asked.description.splitlines())
    look = f"Read it with `ferrum team diff {asked.workflow_id}`. " if asked.kind == "merge" else ""
    yield f"  {look}Decide with `ferrum approve {asked.id}` or `ferrum reject {asked.id}`."


def event(one: pb.Event) -> str:
    data = one.data
    way = f"{data.sender} > {data.recipient}, " if data.recipient else ""
    return f"{when(one.time, seconds=True)}  {way}{one.subject}: {_line(data.text)}"


def cloud_event(one: pb.Event) -> str:
    return json.dumps(to_json(one))


def _doing(one: pb.Workflow) -> str:
    waits = one.state == pb.STATE_AWAITING_APPROVAL
    return f"ferrum approve {one.approval.id}" if waits else one.error or one.activity


def _state(one: pb.Workflow) -> str:
    return pb.State.Name(one.state).removeprefix("STATE_").lower().replace("_", " ")


def _cost(one: pb.Workflow) -> str:
    spent = one.measures.spent
    return (">" if spent.unpriced_calls else "") + dollars(spent.cost)


def _line(text: str, most: int = 100) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
