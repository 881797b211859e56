"""A task's episode, and a client that notes every call for it."""

import json
import time
from collections.abc import Sequence
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.coding.v1.coding_pb2 import GrepResponse
from ferrum.api.coding.v1.testing_pb2 import RunTestsResponse
from ferrum.api.memory.v1 import memory_pb2
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.api.options.v1 import options_pb2
from ferrum.client import Ferrum, FerrumError, from_json, to_json
from ferrum.services.agent.task_list import Task

_MAX_TEXT = 4000
_TEST_RESULTS = {
    pb.TASK_STATUS_VERIFIED: "passed",
    pb.TASK_STATUS_SUSPECT: "passed, with doubts",
    pb.TASK_STATUS_FAILED: "failed",
}
_OUTCOMES = {
    pb.TASK_STATUS_VERIFIED: memory_pb2.OUTCOME_VERIFIED,
    pb.TASK_STATUS_SUSPECT: memory_pb2.OUTCOME_PASSED,
    pb.TASK_STATUS_FAILED: memory_pb2.OUTCOME_FAILED,
}


async def log_episode(
    ferrum: Ferrum, run: pb.Run, task: Task, outcome: pb.Task, calls: Sequence[ToolCall]
) -> None:
    """A resumed run may log a task twice, and then the first episode stands."""
    result = _TEST_RESULTS.get(outcome.status)
    try:
        episode = await ferrum.memory.log_episode(
            task=task.text,
            tool_calls=calls,
            # What blocked a task can quote its check.
            test_result=f"{result}: {outcome.reason}"[:2000] if result else "blocked",
            reward=float(outcome.status == pb.TASK_STATUS_VERIFIED) if result else None,
            outcome=_OUTCOMES.get(outcome.status),
            origin=memory_pb2.Origin(agent=run.executor.name[:200]),
            domain=task.domain[:200],
            seconds=outcome.seconds,
            model=run.model or run.executor.name,
            request_id=f"{run.id}/{task.id}/{outcome.status}",
        )
    except FerrumError as error:
        run.notes.append(f"The episode of {task.id} wasn't logged: {error}")
    else:
        outcome.episode_id = episode.id


class Recorder(Ferrum):
    def __init__(self, client: Ferrum, calls: list[ToolCall]) -> None:
        super().__init__(client.channel, client.context)
        self._calls = calls

    async def unary(self, method: MethodDescriptor, request: Message) -> Any:
        options: Any = method.GetOptions().Extensions
        name = options[options_pb2.tool].name or method.name
        given = {field.name for field, _ in request.ListFields()}
        arguments = {k: _shortened(v) for k, v in to_json(request).items() if k in given}
        call = from_json({"name": name, "arguments": arguments}, ToolCall)
        self._calls.append(call)
        started = time.monotonic()
        try:
            response = await super().unary(method, request)
        except FerrumError as error:
            call.result, call.failed = _shortened(str(error)), True
            raise
        finally:
            call.seconds = round(time.monotonic() - started, 3)
        call.result = _shortened(_gist(response))
        return response


def _gist(response: Message) -> str:
    # A search or a test run can quote held-out tests, which no later prompt may see.
    if isinstance(response, GrepResponse):
        return json.dumps({"matches": len(response.matches)})
    if isinstance(response, RunTestsResponse):
        counts = to_json(response)
        return json.dumps({key: counts[key] for key in ("status", "passed", "failed", "skipped")})
    return json.dumps(to_json(response), ensure_ascii=False)


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item) for item in value]
    if isinstance(value, str) and len(value) > _MAX_TEXT:
        return f"{value[:_MAX_TEXT]}… [{len(value) - _MAX_TEXT:,} more characters]"
    return value
