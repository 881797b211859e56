"""What a call used, from plain counts or from a provider's own usage object."""

from dataclasses import dataclass, fields, replace
from typing import Any

from ferrum.api.metering.v1.metering_pb2 import RecordUsageRequest
from ferrum.client import InvalidArgumentError, to_json

_MAX_COUNT = 10**9


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """Without the cache's."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """A part of `cache_write_tokens`."""
    output_tokens: int = 0
    web_searches: int = 0
    speed: str = ""
    service_tier: str = ""
    audio: bool = False
    """Some of the tokens are audio, which has rates of its own."""

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


FIELDS = tuple(field.name for field in fields(Usage))
_COUNTS = tuple(field.name for field in fields(Usage) if field.type is int)


def usage_of(request: RecordUsageRequest) -> Usage:
    """Raises InvalidArgumentError if the counts can't be right."""
    counts = {name: getattr(request, name) for name in _COUNTS}
    if not request.usage:
        usage = Usage(**counts)
    elif any(counts.values()):
        raise InvalidArgumentError("give either `usage` or the counts, not both", field="usage")
    else:
        usage = _from_provider(to_json(request)["usage"])
    if usage.cache_write_1h_tokens > usage.cache_write_tokens:
        raise InvalidArgumentError(
            f"{usage.cache_write_1h_tokens} tokens were cached for an hour, of only "
            f"{usage.cache_write_tokens} written; `cache_write_tokens` counts all writes",
            field="usage" if request.usage else "cache_write_1h_tokens",
        )
    return replace(
        usage,
        speed=(request.speed or usage.speed).lower(),
        service_tier=(request.service_tier or usage.service_tier).lower(),
    )


def _from_provider(raw: dict[str, Any]) -> Usage:
    """The shape decides, since a proxy may speak one provider's protocol for another's model."""
    if raw.get("prompt_tokens") is not None:
        usage = _openai(raw, "prompt_tokens", "completion_tokens")
    elif raw.get("input_tokens") is None:
        raise InvalidArgumentError(
            "`usage` has neither `input_tokens` nor `prompt_tokens`; give the `usage` field of "
            "the response, not all of it",
            field="usage",
        )
    elif raw.get("input_tokens_details") is not None:
        usage = _openai(raw, "input_tokens", "output_tokens")
    else:
        usage = _anthropic(raw)
    return replace(usage, speed=_word(raw, "speed"), service_tier=_word(raw, "service_tier"))


def _anthropic(raw: dict[str, Any]) -> Usage:
    """Its input leaves the cache's tokens out."""
    for_an_hour = _count(raw, "cache_creation.ephemeral_1h_input_tokens")
    written = _count(raw, "cache_creation.ephemeral_5m_input_tokens") + for_an_hour
    return Usage(
        input_tokens=_count(raw, "input_tokens"),
        cache_read_tokens=_count(raw, "cache_read_input_tokens"),
        cache_write_tokens=_count(raw, "cache_creation_input_tokens") or written,
        cache_write_1h_tokens=for_an_hour,
        output_tokens=_count(raw, "output_tokens"),
        web_searches=_count(raw, "server_tool_use.web_search_requests"),
    )


def _openai(raw: dict[str, Any], prompt: str, output: str) -> Usage:
    """Its input has the cache's tokens in it. Chat Completions and Responses differ in names."""
    read = _count(
        raw, f"{prompt}_details.cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"
    )
    written = _count(raw, f"{prompt}_details.cache_write_tokens", "cache_creation_input_tokens")
    whole = _count(raw, prompt)
    if read + written > whole:
        raise InvalidArgumentError(
            f"`usage.{prompt}` is {whole}, less than the {read + written} cached tokens that it "
            "should include",
            field="usage",
        )
    return Usage(
        input_tokens=whole - read - written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=_count(raw, output),
        audio=_count(raw, f"{prompt}_details.audio_tokens", f"{output}_details.audio_tokens") > 0,
    )


def _count(raw: dict[str, Any], *paths: str) -> int:
    """The first of these counts that isn't absent, null or 0."""
    for path in paths:
        outer, _, inner = path.partition(".")
        value = raw.get(outer)
        if inner and value is not None:
            if not isinstance(value, dict):
                raise InvalidArgumentError(f"`usage.{outer}` must be an object", field="usage")
            value = value.get(inner)
        if value is None:
            continue
        if type(value) not in (int, float) or not 0 <= value <= _MAX_COUNT or value % 1:
            raise InvalidArgumentError(
                f"`usage.{path}` is {value!r:.40}; give a whole number from 0 to {_MAX_COUNT}",
                field="usage",
            )
        if value:
            return int(value)
    return 0


def _word(raw: dict[str, Any], name: str) -> str:
    value = raw.get(name) or ""
    if not isinstance(value, str) or len(value) > 200 or not value.isprintable():
        raise InvalidArgumentError(f"`usage.{name}` is {value!r:.40}, not a name", field="usage")
    return value
