"""What Claude Code's stream-json says."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from ferrum.client import LimitExceededError
from ferrum.services.agent.executors.outside.agent import (
    Answered,
    Doing,
    Event,
    Said,
    Step,
    Trouble,
    Usage,
)
from ferrum.services.agent.executors.outside.program import failure
from ferrum.services.agent.executors.outside.reading import (
    count,
    objects,
    parse_object,
    part,
)

_OF_A_CALL = {
    "input_tokens": "input_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
    "cache_write_1h_tokens": "ephemeral_1h_input_tokens",
    "output_tokens": "output_tokens",
    "web_searches": "web_search_requests",
}
_OF_A_MODEL = {
    "input_tokens": "inputTokens",
    "cache_read_tokens": "cacheReadInputTokens",
    "cache_write_tokens": "cacheCreationInputTokens",
    "output_tokens": "outputTokens",
    "web_searches": "webSearchRequests",
}


class ClaudeListener:
    def __init__(self) -> None:
        self._calls: dict[str, dict[str, Any]] = {}
        """The model and usage of each call that isn't charged yet, by its message's id."""
        self._streaming: dict[object, str] = {}
        """The message under way for the agent, and for each subagent."""
        self._charged_ids: set[str] = set()
        self._charged: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._actions: dict[object, tuple[str, dict[str, Any]]] = {}
        self._result: dict[str, Any] = {}

    def hear(self, line: str) -> Iterator[Event]:
        row = parse_object(line)
        if row.get("type") == "stream_event":
            # These stay out of the transcript, where a key that is cut in two would be missed.
            yield from self._streamed(part(row, "event"), str(row.get("parent_tool_use_id")))
            return
        yield Said(line)
        match row.get("type"), row.get("subtype"):
            case "assistant", _:
                yield from self._replied(part(row, "message"))
            case "user", _:
                yield from self._tools_ended(part(row, "message"))
            case "system", "api_retry":
                status, delay = count(row.get("error_status")), count(row.get("retry_delay_ms"))
                message = (
                    f"{row.get('error')} ({status})" if status else "no connection to its host"
                )
                yield Trouble(message, status, delay / 1000)
            case "rate_limit_event", _:
                limit = part(row, "rate_limit_info")
                if limit.get("status") == "rejected" and not limit.get("isUsingOverage"):
                    reset = limit.get("resetsAt")
                    wait = max(reset - time.time(), 1) if isinstance(reset, int | float) else None
                    yield Trouble("the plan's usage limit is reached", 429, wait)
            case "result", _:
                self._result = row
                yield from self._charge_the_rest(part(row, "modelUsage"))
                if row.get("is_error"):
                    yield Trouble(self._error(), count(row.get("api_error_status")))

    def look(self, *, ended: bool) -> Iterator[Event]:
        yield from self._charge([*self._calls] if ended else [])

    def conclude(self, exit_code: int, last_output: str) -> str:
        if self._result.get("subtype") == "error_max_budget_usd":
            raise LimitExceededError("by Claude Code's count the budget is spent", reason="budget")
        if not exit_code:
            return ""
        return failure("claude", self._error() or last_output, answered=bool(self._charged))

    def _error(self) -> str:
        return str(self._result.get("result") or self._result.get("errors") or "")

    def _streamed(self, event: dict[str, Any], whose: str) -> Iterator[Event]:
        match event.get("type"):
            case "message_start":
                self._streaming[whose] = self._note_call(part(event, "message"))
                yield Answered()
            case "message_delta" if call := self._calls.get(self._streaming.get(whose, "")):
                call |= {name: value for name, value in part(event, "usage").items() if value}
            case "message_stop":
                yield from self._charge([self._streaming.pop(whose, "")])

    def _replied(self, message: dict[str, Any]) -> Iterator[Event]:
        if message.get("model") != "<synthetic>":
            self._note_call(message)
            yield Answered()
        for block in objects(message.get("content")):
            if block.get("type") == "tool_use":
                name, given = block.get("name"), part(block, "input")
                given.pop("description", None)
                self._actions[str(block.get("id"))] = str(name), given
                yield Doing(f"{name} {next(iter(given.values()), '')}")

    def _tools_ended(self, message: dict[str, Any]) -> Iterator[Event]:
        yield from self._charge([id for id in self._calls if id not in self._streaming.values()])
        for block in objects(message.get("content")):
            if action := self._actions.pop(str(block.get("tool_use_id")), None):
                yield Step(*action, str(block.get("content")), bool(block.get("is_error")))

    def _note_call(self, message: dict[str, Any]) -> str:
        """Each block of a reply repeats its usage."""
        if (id := str(message.get("id"))) not in self._charged_ids:
            self._calls.setdefault(id, {**part(message, "usage"), "model": message.get("model")})
        return id

    def _charge(self, ids: list[str]) -> Iterator[Usage]:
        for id in filter(self._calls.__contains__, ids):
            call = self._calls.pop(id)
            self._charged_ids.add(id)
            call |= part(call, "cache_creation") | part(call, "server_tool_use")
            speed = "fast" if call.get("speed") == "fast" else ""
            yield self._usage(str(call["model"]), _counts(call, _OF_A_CALL), speed)

    def _charge_the_rest(self, totals: dict[str, Any]) -> Iterator[Usage]:
        """Its totals also have the calls that it doesn't show, and may spell a model otherwise."""
        yield from self._charge([*self._calls])
        sums = {model: _counts(part(totals, model), _OF_A_MODEL) for model in totals}
        missing = sum(sums.values(), Counter[str]()) - sum(self._charged.values(), Counter[str]())
        for spelt, whole in sums.items():
            model = spelt.partition("[")[0]
            if rest := (whole - self._charged.get(model, Counter())) & missing:
                missing -= rest
                yield self._usage(model, rest)

    def _usage(self, model: str, counts: Counter[str], speed: str = "") -> Usage:
        self._charged[model] += counts
        return Usage(provider="anthropic", model=model, speed=speed, **counts)


def _counts(reported: dict[str, Any], names: dict[str, str]) -> Counter[str]:
    return Counter({ours: count(reported.get(its)) for ours, its in names.items()})
