"""The model APIs' wire formats: what a call may cost, and what it did."""

from dataclasses import dataclass, field
from typing import Any

from ferrum.services.gateway.adapters.events import part
from ferrum.services.gateway.proxy.refusals import RefusalError

_LEAST_OUTPUT = 1024
_DEFAULT_SEARCHES = 10
_ENDINGS = {"message_stop", "error", "response.completed", "response.incomplete", "response.failed"}
# What comes before an answer's first word, and can be thrown away for another model's.
_OPENINGS = {"message_start", "ping", "response.created", "response.in_progress", "response.queued"}


@dataclass(frozen=True)
class Endpoint:
    path: str
    """The end of it."""
    limit: str
    """The field that bounds the output. Empty if there is no output to pay for."""
    counter: str = ""
    """What to append to its path to have the input counted."""
    counted: tuple[str, ...] = ()
    """The fields that the counter takes."""


_OF_A_PROMPT = ("model", "tools", "tool_choice")
ENDPOINTS = {
    "anthropic": (
        Endpoint(
            "/messages",
            "max_tokens",
            "/count_tokens",
            (*_OF_A_PROMPT, "messages", "system", "thinking"),
        ),
    ),
    "openai": (
        Endpoint("/chat/completions", "max_completion_tokens"),
        Endpoint(
            "/responses",
            "max_output_tokens",
            "/input_tokens",
            (
                *_OF_A_PROMPT,
                "input",
                "instructions",
                "previous_response_id",
                "conversation",
                "text",
            ),
        ),
        Endpoint("/embeddings", ""),
    ),
}


class Call:
    """A request, changed so that its cost has a bound and gets reported."""

    def __init__(self, endpoint: Endpoint, fields: dict[str, Any], default_limit: int) -> None:
        if not (isinstance(fields.get("model"), str) and fields["model"]):
            raise RefusalError(400, "`model` is missing")
        if len(fields["model"]) > 200 or not fields["model"].isprintable():
            raise RefusalError(400, "`model` must be at most 200 visible characters")
        if fields.get("background"):
            raise RefusalError(400, "a background response can't be metered")
        self.endpoint = endpoint
        self.fields = dict(fields)
        self.limit = endpoint.limit
        is_chat = endpoint.path == "/chat/completions"
        if is_chat and fields.get("max_tokens") is not None:
            if fields.get(self.limit) is not None:
                raise RefusalError(400, f"give `max_tokens` or `{self.limit}`, not both")
            self.limit = "max_tokens"
        if self.limit:
            self.fields[self.limit] = _count(fields, self.limit, default_limit)
        self.choices = _count(fields, "n", 1)
        options = part(fields, "stream_options")
        self.hides_usage = (
            is_chat and bool(fields.get("stream")) and not options.get("include_usage")
        )
        if self.hides_usage:
            self.fields["stream_options"] = options | {"include_usage": True}

    @property
    def most_output(self) -> int:
        return int(self.fields[self.limit]) * self.choices if self.limit else 0

    @property
    def most_searches(self) -> int:
        tools = self.fields.get("tools")
        listed = (
            [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
        )
        searching = (tool for tool in listed if str(tool.get("type")).startswith("web_search_2"))
        return sum(_count(tool, "max_uses", _DEFAULT_SEARCHES) for tool in searching)

    @property
    def terms(self) -> dict[str, str]:
        """What it asks for that has rates of its own."""
        asked = {name: self.fields.get(name) for name in ("speed", "service_tier")}
        return {k: v for k, v in asked.items() if isinstance(v, str) and v.isidentifier()}

    @property
    def refers_elsewhere(self) -> bool:
        """Whether the host adds stored text to it, which its size doesn't show."""
        items = self.fields.get("input")
        return any(map(self.fields.get, ("previous_response_id", "conversation", "prompt"))) or (
            isinstance(items, list)
            and any(isinstance(one, dict) and one.get("type") == "item_reference" for one in items)
        )

    @property
    def may_think_unseen(self) -> bool:
        """Whether its stream may hold less than the output that is charged for."""
        if self.endpoint.path != "/messages":
            return True
        return part(self.fields, "thinking").get("type") not in (None, "disabled")

    def shorten(self) -> bool:
        """Halves the room for the answer. False if too little would be left."""
        least = _LEAST_OUTPUT + _count(part(self.fields, "thinking"), "budget_tokens", 0)
        if not self.limit or self.fields[self.limit] <= least:
            return False
        self.fields[self.limit] = max(self.fields[self.limit] // 2, least)
        return True


@dataclass
class Tally:
    """What an answer has said of itself so far."""

    model: str = ""
    usage: dict[str, Any] = field(default_factory=dict)
    service_tier: str = ""
    """As OpenAI states it, beside the usage."""
    final: bool = False
    """The usage has its output."""
    ended: bool = False
    begun: bool = False
    failed: bool = False
    written: int = 0
    """Bytes of output, for when the count never comes."""

    def read_whole(self, message: dict[str, Any]) -> None:
        self._take(message)
        self.final = self.ended = bool(self.usage)

    def read_event(self, event: dict[str, Any]) -> None:
        kind = str(event.get("type", ""))
        handed_over = part(part(event, "content_block"), "to")
        self._take(part(event, "message") or part(event, "response") or handed_over or event)
        self.final |= bool(self.usage) and kind != "message_start" and _has_usage(event)
        self.failed |= kind in ("error", "response.failed") or bool(event.get("error"))
        self.ended |= kind in _ENDINGS or self.failed
        self.begun |= bool(event) and not self.failed and kind not in _OPENINGS
        choices = event.get("choices")
        for one in choices if isinstance(choices, list) else [event]:
            self.written += _size(one.get("delta")) if isinstance(one, dict) else 0

    def _take(self, message: dict[str, Any]) -> None:
        self.model = model if isinstance(model := message.get("model"), str) else self.model
        if isinstance(tier := message.get("service_tier"), str):
            self.service_tier = tier
        self.usage |= {k: v for k, v in part(message, "usage").items() if v is not None}


def _has_usage(event: dict[str, Any]) -> bool:
    return bool(part(event, "usage") or part(part(event, "response"), "usage"))


def _size(value: object) -> int:
    if isinstance(value, dict):
        return sum(
            _size(inner) for key, inner in value.items() if key not in ("type", "role", "signature")
        )
    if isinstance(value, list):
        return sum(map(_size, value))
    return len(value.encode(errors="replace")) if isinstance(value, str) else 0


def _count(fields: dict[str, Any], name: str, default: int) -> int:
    if (value := fields.get(name)) is None:
        return default
    if type(value) is not int or not 0 <= value <= 10**7:
        raise RefusalError(400, f"`{name}` must be a whole number")
    return value
