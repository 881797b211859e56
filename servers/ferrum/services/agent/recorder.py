"""A client that notes every call, for the task's episode."""

import json
import time
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.api.coding.v1.coding_pb2 import GrepResponse
from ferrum.api.coding.v1.testing_pb2 import RunTestsResponse
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.api.options.v1 import options_pb2
from ferrum.client import Ferrum, FerrumError, from_json, to_json

_MAX_TEXT = 4000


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
