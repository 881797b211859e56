"""A workflow as an A2A task."""

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import ParseDict

from ferrum.api.team.v1 import workflow_pb2 as team
from ferrum.client import to_json

STATES = {
    team.STATE_PLANNING: a2a.TASK_STATE_WORKING,
    team.STATE_EXECUTING: a2a.TASK_STATE_WORKING,
    team.STATE_REVIEWING: a2a.TASK_STATE_WORKING,
    team.STATE_ITERATING: a2a.TASK_STATE_WORKING,
    team.STATE_MERGING: a2a.TASK_STATE_WORKING,
    team.STATE_AWAITING_APPROVAL: a2a.TASK_STATE_INPUT_REQUIRED,
    team.STATE_DONE: a2a.TASK_STATE_COMPLETED,
    team.STATE_ERROR: a2a.TASK_STATE_FAILED,
    team.STATE_REJECTED: a2a.TASK_STATE_REJECTED,
    team.STATE_CANCELLED: a2a.TASK_STATE_CANCELED,
}
OPEN = (a2a.TASK_STATE_WORKING, a2a.TASK_STATE_INPUT_REQUIRED, a2a.TASK_STATE_AUTH_REQUIRED)


def as_task(workflow: team.Workflow, patch: str = "") -> a2a.Task:
    asked = a2a.Message(message_id=f"{workflow.id}-goal", role=a2a.ROLE_USER)
    asked.task_id, asked.context_id = workflow.id, workflow.context_id
    asked.parts.add(text=workflow.goal)
    task = a2a.Task(id=workflow.id, context_id=workflow.context_id, history=[asked])
    task.status.CopyFrom(status(workflow, workflow.state, _standing(workflow), workflow.events))
    if workflow.missing_keys:
        task.status.state = a2a.TASK_STATE_AUTH_REQUIRED
    task.status.timestamp.CopyFrom(workflow.changed_at)
    if workflow.state == team.STATE_AWAITING_APPROVAL:
        ParseDict({"approval": to_json(workflow.approval)}, task.status.message.parts.add().data)
    if workflow.document:
        kind = "application/json" if workflow.kind == team.KIND_ANSWER else "text/markdown"
        part = a2a.Part(text=workflow.document, media_type=kind)
        task.artifacts.add(artifact_id="document", name="document", parts=[part])
    if patch:
        change = task.artifacts.add(artifact_id="change", name="change")
        change.parts.add(text=patch, media_type="text/x-diff")
        names = ("base_commit", "branch", "commit", "merge_commit")
        ParseDict({name: getattr(workflow, name) for name in names}, change.parts.add().data)
    return task


def status(
    workflow: team.Workflow, state: team.State.ValueType, text: str, event: int
) -> a2a.TaskStatus:
    message = a2a.Message(
        message_id=f"{workflow.id}-{event}",
        role=a2a.ROLE_AGENT,
        task_id=workflow.id,
        context_id=workflow.context_id,
        parts=[a2a.Part(text=text)],
    )
    return a2a.TaskStatus(state=STATES[state], message=message)


def _standing(workflow: team.Workflow) -> str:
    if workflow.state == team.STATE_AWAITING_APPROVAL:
        asked = workflow.approval
        return (
            f"A person must decide: `ferrum approve {asked.id}`, or with an operator's token the "
            f'data part {{"approve": "{asked.id}"}}.\n{asked.description}'
        )
    said = workflow.error or workflow.activity or f"It is {to_json(workflow)['state']}."
    return "\n".join([said, *workflow.notes])
