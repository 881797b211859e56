"""A2A's methods, as calls to the team server."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events.event_queue import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message

from ferrum.api.team.v1 import team_pb2 as team
from ferrum.api.team.v1.workflow_pb2 import KIND_CODE
from ferrum.client import Ferrum, FerrumError
from ferrum.engines import ap2_parts
from ferrum.host.a2a import messages
from ferrum.host.a2a.tasks import OPEN, STATES, as_task, status
from ferrum.host.gate import Gate

CALLER = "ferrum.caller"
"""In a call's state: what gives its `CallContext`, once it is awaited."""

_PAGE = 50
_NO_PUSH = "give the task a `webhook`, or subscribe"
_SUBMIT = team.DESCRIPTOR.services_by_name["TeamService"].methods_by_name["Submit"]
_DECIDE = team.DESCRIPTOR.services_by_name["TeamService"].methods_by_name["Decide"]
_ERRORS: dict[str, type[errors.A2AError]] = {
    "INVALID_ARGUMENT": errors.InvalidParamsError,
    "NOT_FOUND": errors.TaskNotFoundError,
    "FAILED_PRECONDITION": errors.InvalidRequestError,
    "PERMISSION_DENIED": errors.InvalidRequestError,
    "RESOURCE_EXHAUSTED": errors.InvalidRequestError,
}


class Handler(RequestHandler):
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        async with self._calling(params, context) as ferrum:
            first = task = await _receive(ferrum, params)
            while (
                task.status.state == a2a.TASK_STATE_WORKING
                and not params.configuration.return_immediately
            ):
                task = await _task(ferrum, task.id, wait=3600)
            if first.metadata and task is not first:
                task.metadata.CopyFrom(first.metadata)
            return apply_history_length(task, params.configuration)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        async with self._calling(params, context) as ferrum:
            task = await _receive(ferrum, params)
            async with aclosing(_follow(ferrum, task, (a2a.TASK_STATE_WORKING,))) as events:
                async for event in events:
                    yield event

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        async with self._calling(params, context) as ferrum:
            if (task := await _task(ferrum, params.id)).status.state not in OPEN:
                raise errors.UnsupportedOperationError(message=f"{task.id} has ended")
            async with aclosing(_follow(ferrum, task, OPEN)) as events:
                async for event in events:
                    yield event

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        async with self._calling(params, context) as ferrum:
            validate_history_length(params)
            return apply_history_length(await _task(ferrum, params.id), params)

    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        async with self._calling(params, context) as ferrum:
            if (await _task(ferrum, params.id)).status.state not in OPEN:
                raise errors.TaskNotCancelableError(message=f"{params.id} has ended")
            await ferrum.team.cancel(id=params.id)
            return await _task(ferrum, params.id)

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        async with self._calling(params, context) as ferrum:
            validate_history_length(params)
            validate_page_size(size := params.page_size if params.HasField("page_size") else _PAGE)
            states = [own for own, shown in STATES.items() if params.status in (0, shown)]
            if not states:
                return a2a.ListTasksResponse(page_size=size)
            page = await ferrum.team.list_workflows(
                states=states,
                context_id=params.context_id,
                limit=size,
                page_token=params.page_token,
                changed_since=params.status_timestamp_after,
            )
            tasks = [
                await _task(ferrum, one.id) if params.include_artifacts else as_task(one)
                for one in page.workflows
            ]
            tasks.sort(key=lambda task: -task.status.timestamp.ToMicroseconds())
            return a2a.ListTasksResponse(
                tasks=[apply_history_length(task, params) for task in tasks],
                next_page_token=page.next_page_token,
                page_size=size,
                total_size=page.total,
            )

    async def _no_push(self, params: Message, context: ServerCallContext) -> NoReturn:
        async with self._calling(None, context):
            raise errors.PushNotificationNotSupportedError(message=_NO_PUSH)

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(
        self, params: a2a.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> NoReturn:
        async with self._calling(None, context):
            raise errors.UnsupportedOperationError(message="the public card is the whole card")

    @asynccontextmanager
    async def _calling(
        self, params: Message | None, context: ServerCallContext
    ) -> AsyncIterator[Ferrum]:
        caller = await context.state[CALLER]()
        if params is not None:
            validate_proto_required_fields(params)
        try:
            yield Ferrum(self._gate, replace(caller, patience=None))
        except FerrumError as error:
            raise _ERRORS.get(error.status, errors.InternalError)(message=str(error)) from error


async def _receive(ferrum: Ferrum, params: a2a.SendMessageRequest) -> a2a.Task:
    message = params.message
    validate_history_length(params.configuration)
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError(message=_NO_PUSH)
    if message.task_id:
        return await _decide(ferrum, message)
    request = messages.submission(message)
    if messages.has_mandate(message):  # which mustn't be used up for nothing
        (trial := team.SubmitRequest(dry_run=True)).MergeFrom(request)
        await ferrum.unary(_SUBMIT, trial)
    if paid := await messages.accept_payment(ferrum, message):
        request.notes.append(f"Its AP2 mandate was accepted: {' '.join(paid.summary)}"[:1000])
    task = await _task(ferrum, (await ferrum.unary(_SUBMIT, request)).id)
    if paid:
        ParseDict({ap2_parts.KEYS["payment_receipt"]: paid.receipt}, task.metadata)
    return task


async def _decide(ferrum: Ferrum, message: a2a.Message) -> a2a.Task:
    task = await _task(ferrum, message.task_id)
    if message.context_id not in ("", task.context_id):
        raise errors.InvalidParamsError(message=f"{task.id} is of the context {task.context_id}")
    if task.status.state not in OPEN:
        raise errors.UnsupportedOperationError(message=f"{task.id} has ended")
    if not (decision := messages.decision(message)):
        return task
    (asked,) = (await ferrum.team.list_approvals(id=decision.id)).approvals
    if asked.workflow_id != task.id:
        raise errors.InvalidParamsError(message=f"{asked.id} isn't about {task.id}")
    await ferrum.unary(_DECIDE, decision)
    return await _task(ferrum, task.id)


async def _task(ferrum: Ferrum, id: str, wait: float = 0) -> a2a.Task:
    workflow = (await ferrum.team.get_workflow(id=id, wait_seconds=wait)).workflow
    has_patch = workflow.kind == KIND_CODE and workflow.commit
    patch = (await ferrum.team.get_patch(id=id)).patch if has_patch else b""
    return as_task(workflow, patch.decode(errors="replace"))


async def _follow(ferrum: Ferrum, task: a2a.Task, going: tuple[int, ...]) -> AsyncGenerator[Event]:
    """The task, and then what happens to it while its state is one of `going`."""
    yield task
    workflow = (await ferrum.team.get_workflow(id=task.id)).workflow
    ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
    seen = int(task.status.message.message_id.rpartition("-")[2])
    if task.status.state not in going:
        return
    async with aclosing(ferrum.team.watch(id=task.id, after=seen)) as updates:
        async for update in updates:
            event = update.event
            if STATES[event.data.state] == a2a.TASK_STATE_WORKING:
                now = status(
                    workflow,
                    event.data.state,
                    f"{event.subject}: {event.data.text}",
                    event.sequence,
                )
                now.timestamp.CopyFrom(event.time)
                yield a2a.TaskStatusUpdateEvent(status=now, **ids)
            elif event.type.endswith(".transition"):
                task = await _task(ferrum, task.id)
                for artifact in task.artifacts:
                    yield a2a.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
                yield a2a.TaskStatusUpdateEvent(status=task.status, **ids)
                if task.status.state not in going:
                    return
