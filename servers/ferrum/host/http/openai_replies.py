"""The inference server's responses as OpenAI's."""

import base64
import json
import secrets
import struct
import time
from collections.abc import Iterator

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import to_json
from ferrum.host.http.openai_schemas import Json

_FINISH_REASONS = {
    pb.STOP_REASON_MAX_TOKENS: "length",
    pb.STOP_REASON_REFUSAL: "content_filter",
    pb.STOP_REASON_TOOL_USE: "tool_calls",
}


class Completion:
    """One reply, whole or in chunks."""

    def __init__(self, *, include_usage: bool = False) -> None:
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        self._include_usage = include_usage
        self._begun = False

    def whole(self, reply: pb.GenerateResponse) -> Json:
        message: Json = {"role": "assistant", "content": reply.text, "refusal": None}
        if reply.tool_calls:
            calls = list(map(_call, reply.tool_calls))
            message |= {"content": reply.text or None, "tool_calls": calls}
        return self._head | {
            "object": "chat.completion",
            "model": reply.model,
            "tier": reply.tier,
            "choices": [_choice(_finish_reason(reply), message=message)],
            "usage": _usage(reply),
        }

    def chunks(self, piece: pb.StreamGenerationResponse) -> Iterator[Json]:
        head = self._head | {"object": "chat.completion.chunk"}
        head |= {"model": piece.model, "tier": piece.tier}
        if self._include_usage:
            head["usage"] = None
        deltas: list[Json] = [] if self._begun else [{"role": "assistant", "content": ""}]
        self._begun = True
        if piece.text:
            deltas.append({"content": piece.text})
        for index, call in enumerate(piece.reply.tool_calls):
            deltas.append({"tool_calls": [{"index": index, **_call(call)}]})
        for delta in deltas:
            yield head | {"choices": [_choice(None, delta=delta)]}
        if piece.HasField("reply"):
            yield head | {"choices": [_choice(_finish_reason(piece.reply), delta={})]}
            if self._include_usage:
                yield head | {"choices": [], "usage": _usage(piece.reply)}


def embeddings(response: pb.EmbedResponse, *, packed: bool) -> Json:
    data = [
        {
            "object": "embedding",
            "index": index,
            "embedding": _packed(list(one.values)) if packed else list(one.values),
            "truncated": one.truncated,
        }
        for index, one in enumerate(response.embeddings)
    ]
    return {
        "object": "list",
        "data": data,
        "model": response.model,
        "tier": response.tier,
        "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), response.input_tokens),
    }


def model(id: str, tier: str) -> Json:
    return {"id": id, "object": "model", "created": 0, "owned_by": tier}


def arguments_text(call: pb.ToolCall) -> str:
    return json.dumps(to_json(call).get("arguments", {}), ensure_ascii=False, sort_keys=True)


def _call(call: pb.ToolCall) -> Json:
    function = {"name": call.name, "arguments": arguments_text(call)}
    return {"id": call.id, "type": "function", "function": function}


def _choice(finish_reason: str | None, **content: Json) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _finish_reason(reply: pb.GenerateResponse) -> str:
    return _FINISH_REASONS.get(reply.stop_reason, "stop")


def _usage(reply: pb.GenerateResponse) -> Json:
    usage = reply.usage
    prompt = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    return {
        "prompt_tokens": prompt,
        "completion_tokens": usage.output_tokens,
        "total_tokens": prompt + usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
    }


def _packed(values: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()
