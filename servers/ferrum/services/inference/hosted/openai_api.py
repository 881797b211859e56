"""OpenAI's chat completions and embeddings, as it and the servers that copy it answer them."""

import json
import math
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

import openai

from ferrum.client.errors import InvalidArgumentError, UnavailableError
from ferrum.services.inference.engine import (
    Prompt,
    StopReason,
    TransientError,
    Usage,
    guess_tokens_of,
)
from ferrum.services.inference.hosted.account import Account
from ferrum.services.inference.hosted.api import Json
from ferrum.services.inference.hosted.failures import refusal
from ferrum.services.inference.hosted.openai_request import chat_request
from ferrum.services.inference.hosted.transcript import Call, Transcript, is_count, model_id

_STOP_REASONS = {
    "stop": StopReason.END_TURN,
    "eos": StopReason.END_TURN,
    "length": StopReason.MAX_TOKENS,
    "model_length": StopReason.MAX_TOKENS,
    "content_filter": StopReason.REFUSAL,
    "tool_calls": StopReason.TOOL_USE,
}


class OpenAiApi:
    error = openai.APIError

    def __init__(self, account: Account) -> None:
        self._account = account
        self.client = openai.AsyncOpenAI(
            api_key=account.key or "none",
            base_url=account.url,
            http_client=account.http_client(),
            max_retries=0,
        )
        # The SDK fills these from this process's environment, which may be another caller's.
        self.client.organization = self.client.project = self.client.admin_api_key = None
        self.client._custom_headers = {}
        self._headers = {} if account.key else {"Authorization": openai.omit}
        self._chat = self.client.chat.completions.with_streaming_response
        self._embeddings = self.client.embeddings.with_streaming_response

    async def converse(self, prompt: Prompt, transcript: Transcript) -> AsyncGenerator[str, None]:
        request, reader = chat_request(prompt, self._account), _Reader(transcript)
        async with self._chat.create(**request, extra_headers=self._headers) as response:
            yield ""
            if response.headers.get("content-type", "").startswith("application/json"):
                yield reader.read(self._unless_error(await response.json()))
            else:
                async with await response.parse(to=openai.AsyncStream[object]) as chunks:
                    async for chunk in chunks:
                        yield reader.read(_object(chunk))
        reader.finish()

    async def count_tokens(self, prompt: Prompt) -> int | None:
        return None

    async def embed(
        self, texts: Sequence[str], accepted: Callable[[], None]
    ) -> tuple[list[list[float]], Usage]:
        model = self._account.model
        if model.host == "deepseek":
            message = "DeepSeek has no embedding model; leave `model` out for the local one"
            raise InvalidArgumentError(message, field="model")
        async with self._embeddings.create(
            model=model.id, input=list(texts), encoding_format="float", extra_headers=self._headers
        ) as response:
            accepted()
            body = self._unless_error(await response.json())
        if (vectors := _vectors(body.get("data"), len(texts))) is None:
            raise UnavailableError(f"{model} didn't answer with one vector for each text")
        tokens = _object(body.get("usage")).get("prompt_tokens")
        return vectors, Usage(
            input_tokens=tokens if is_count(tokens) else guess_tokens_of(texts),
            model=model_id(body.get("model")),
            estimated=not is_count(tokens),
        )

    def _unless_error(self, body: object) -> Json:
        if _object(body).get("error"):
            raise refusal(self._account, body)
        return _object(body)


class _Reader:
    """Of a stream's chunks, or of a whole completion, which reads like a stream of one."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._calls: dict[str, Call] = {}
        self._reason = ""
        self._refused = False

    def read(self, chunk: Json) -> str:
        self._transcript.answered_by(chunk.get("model"))
        choice = _object(next(iter(_list(chunk.get("choices"))), None))
        self._reason = _text(choice.get("finish_reason")) or self._reason
        self._report(_object(chunk.get("usage")))
        delta = _object(choice.get("delta") or choice.get("message"))
        self._transcript.charge(_text(delta.get("reasoning_content") or delta.get("reasoning")))
        for position, part in enumerate(_list(delta.get("tool_calls"))):
            self._read_call(position, _object(part))
        self._refused |= bool(delta.get("refusal"))
        return self._transcript.write(_text(delta.get("content")) + _text(delta.get("refusal")))

    def finish(self) -> None:
        if self._reason in _STOP_REASONS:
            reason = StopReason.REFUSAL if self._refused else _STOP_REASONS[self._reason]
            self._transcript.stop_reason = reason
        elif self._reason:  # such as DeepSeek's insufficient_system_resource
            problem = f"the reply stopped unfinished, for the reason {self._reason[:100]}"
            raise TransientError(UnavailableError(f"{problem}; try again"))

    def _read_call(self, position: int, part: Json) -> None:
        index, id = str(part.get("index", position)), _text(part.get("id"))
        function = _object(part.get("function"))
        name, arguments = _text(function.get("name")), function.get("arguments")
        call = self._calls.get(index)
        # Some servers give every call the same index.
        if call is None or (name and call.id and id not in ("", call.id)):
            call = self._calls[index] = Call()
            self._transcript.calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        self._transcript.charge(name)
        if arguments is not None:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            self._transcript.argue(call, text)

    def _report(self, usage: Json) -> None:
        details = _object(usage.get("prompt_tokens_details"))
        read = usage.get("prompt_cache_hit_tokens", details.get("cached_tokens"))
        written, fresh = details.get("cache_write_tokens"), usage.get("prompt_tokens")
        cached = sum(filter(is_count, (read, written)))
        if is_count(fresh) and cached > fresh:
            read = written = "more than the prompt"  # no count, so the usage becomes an estimate
        elif is_count(fresh):
            fresh -= cached
        self._transcript.report(
            final=bool(self._reason),
            input_tokens=fresh,
            cache_read_tokens=read,
            cache_write_tokens=written,
            output_tokens=usage.get("completion_tokens"),
        )


def _vectors(data: object, count: int) -> list[list[float]] | None:
    items = list(map(_object, _list(data)))
    found = {str(item.get("index", n)): item.get("embedding") for n, item in enumerate(items)}
    vectors = [_list(found.get(str(index))) for index in range(count)]
    is_whole = len(items) == count and all(v and len(v) == len(vectors[0]) for v in vectors)
    are_numbers = all(type(x) in (int, float) and abs(x) < math.inf for v in vectors for x in v)
    return vectors if is_whole and are_numbers else None


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: object) -> str:
    """Some servers send a list of parts."""
    if isinstance(value, list):
        return "".join(_text(_object(part).get("text")) for part in value)
    return value if isinstance(value, str) else ""
