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
from ferrum.core.charsets import decode_mixed
from ferrum.services.agent.bookkeeping import noting_failure
from ferrum.services.agent.referee import Judgement
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.texts import storable

_MAX_TEXT = 4000
_MAX_CALLS, _MAX_DEPTH = 1000, 8
_MAX_FAULTS, _MAX_FAULT = 5, 400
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
    ferrum: Ferrum,
    run: pb.Run,
    task: Task,
    outcome: pb.Task,
    calls: Sequence[ToolCall],
    folder: str = "",
    namespace: str = "",
) -> None:
    """A resumed run may log a task twice, and then the first episode stands."""
    result = _TEST_RESULTS.get(outcome.status)
    recovered = outcome.status == pb.TASK_STATUS_VERIFIED and outcome.attempts > 1
    with noting_failure(run, f"The episode of {task.id} wasn't logged"):
        episode = await ferrum.memory.log_episode(
            task=task.text,
            tool_calls=calls[-_MAX_CALLS:],
            omitted_calls=len(calls[:-_MAX_CALLS]),
            # What blocked a task can quote its check.
            test_result=f"{result}: {outcome.reason}"[:2000] if result else "blocked",
            reward=float(outcome.status == pb.TASK_STATUS_VERIFIED) if result else None,
            outcome=_OUTCOMES.get(outcome.status),
            origin=memory_pb2.Origin(agent=run.executor.name[:200], folder=folder),
            # A recovery teaches as much as a failure.
            priority=1.0 if recovered else None,
            namespace=namespace,
            domain=task.domain[:200],
            seconds=outcome.seconds,
            model=run.model or run.executor.name,
            request_id=f"{run.id}/{task.id}/{outcome.status}",
        )
        outcome.episode_id = episode.id


def verdict_call(judgement: Judgement, patch: bytes) -> ToolCall:
    """An attempt's work, and what its executor is told of it. Nothing held out is in either."""
    broken = {finding.test for finding in judgement.findings if finding.kind == "test_broken"}
    faults = [(test.id, test.message) for test in judgement.failures]
    faults = faults or [(one.test or one.path, one.message) for one in judgement.objections]
    listed = [
        {"where": where[:_MAX_FAULT], "message": message[:_MAX_FAULT], "broken": where in broken}
        for where, message in faults[:_MAX_FAULTS]
    ]
    return tool_call(
        "verify_change",
        {"patch": decode_mixed(patch[: 4 * _MAX_TEXT])},
        json.dumps({"faults": listed}, ensure_ascii=False),
        failed=judgement.refused or bool(judgement.objections),
    )


def tool_call(name: str, arguments: dict[str, Any], result: str, *, failed: bool) -> ToolCall:
    """Of a long result both ends are kept, since a command says last what went wrong."""
    if len(result) > 2 * _MAX_TEXT:
        result = f"{result[:_MAX_TEXT]}\n[…]\n{result[-_MAX_TEXT:]}"
    fields = {"name": storable(name)[:200] or "unnamed", "arguments": _shortened(arguments)}
    return from_json(fields | {"result": storable(result), "failed": failed}, ToolCall)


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


def _shortened(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict | list) and depth > _MAX_DEPTH:
        return "…"
    if isinstance(value, dict):
        return {storable(key): _shortened(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, depth + 1) for item in value]
    if isinstance(value, str) and len(value) > _MAX_TEXT:
        value = f"{value[:_MAX_TEXT]}… [{len(value) - _MAX_TEXT:,} more characters]"
    return storable(value) if isinstance(value, str) else value
