"""What mini-swe-agent's trajectory says. It writes the file anew after every step."""

import json
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from ferrum.client import LimitExceededError
from ferrum.services.agent.executors.outside.agent import Doing, Event, Said, Step, Trouble, Usage
from ferrum.services.agent.executors.outside.program import failure
from ferrum.services.agent.executors.outside.reading import count, objects, part, read_object

_SUBMITS = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_STATUSES = {
    "AuthenticationError": 401,
    "PermissionDeniedError": 403,
    "Timeout": 408,
    "RateLimitError": 429,
    "InternalServerError": 500,
    "BadGatewayError": 502,
    "ServiceUnavailableError": 503,
}


class MiniListener:
    def __init__(self, file: Path, provider: str, model: str, dollars: Decimal | None) -> None:
        self._file, self._provider, self._model, self._dollars = file, provider, model, dollars
        self._size = self._seen = 0
        self._actions: list[str] = []
        self._answered = False
        self._info: dict[str, Any] = {}
        self._error = ""

    def hear(self, line: str) -> Iterator[Event]:
        yield Said(line)

    def look(self, *, ended: bool) -> Iterator[Event]:
        size = self._file.stat().st_size if self._file.is_file() else 0
        if size == self._size or not (trajectory := read_object(self._file)):
            return
        self._size, self._info = size, part(trajectory, "info")
        for message in objects(trajectory.get("messages"))[self._seen :]:
            self._seen += 1
            yield Said(json.dumps(message))
            yield from self._read(message, part(message, "extra"))

    def conclude(self, exit_code: int, last_output: str) -> str:
        status = self._info.get("exit_status")
        if status == "LimitsExceeded":
            cost = part(self._info, "model_stats").get("instance_cost")
            if self._dollars and isinstance(cost, float) and cost >= float(self._dollars):
                message = "by mini-swe-agent's count the budget is spent"
                raise LimitExceededError(message, reason="budget")
            return "mini-swe-agent reached its own limit on cost or steps"
        if status == "Submitted" and not exit_code:
            return ""
        return failure("mini", self._error or last_output, answered=self._answered)

    def _read(self, message: dict[str, Any], extra: dict[str, Any]) -> Iterator[Event]:
        response = part(extra, "response") or message
        if usage := part(response, "usage"):
            self._answered = True
            yield self._usage(usage)
        if "actions" in extra:
            self._actions = [str(action.get("command")) for action in objects(extra["actions"])]
            yield from (Doing(action) for action in self._actions if _SUBMITS not in action)
        if "returncode" in extra and self._actions:
            given = {"command": self._actions.pop(0)}
            yield Step("bash", given, str(extra.get("raw_output")), bool(extra["returncode"]))
        if message.get("role") == "exit":
            self._error = str(extra.get("exception_str") or extra.get("exit_status"))
            if "exception_str" in extra:
                yield Trouble(self._error, _STATUSES.get(str(extra.get("exit_status"))))

    def _usage(self, usage: dict[str, Any]) -> Usage:
        """In the words of chat completions, or of the Responses API."""
        details = part(usage, "prompt_tokens_details") or part(usage, "input_tokens_details")
        whole = count(usage.get("prompt_tokens") or usage.get("input_tokens"))
        read = count(details.get("cached_tokens"))
        written = count(usage.get("cache_creation_input_tokens"))
        return Usage(
            provider=self._provider,
            model=self._model,
            input_tokens=max(whole - read - written, 0),
            cache_read_tokens=read,
            cache_write_tokens=written,
            output_tokens=count(usage.get("completion_tokens") or usage.get("output_tokens")),
        )
