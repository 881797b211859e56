"""Bodies that an adapter reads: JSON, and streams of server-sent events."""

import json
import re
from collections.abc import AsyncIterator
from typing import Any

from ferrum.services.gateway.proxy.exchange import Exchange, Reply
from ferrum.services.gateway.proxy.refusals import RefusalError, UpstreamError

MAX_MESSAGE = 32 << 20

_END_OF_EVENT = re.compile(rb"(?>\r\n|\n|\r){2}")


async def request_of(exchange: Exchange) -> tuple[bytes, dict[str, Any]]:
    """Refuses what the upstream's parser might read otherwise than this one does."""
    if exchange.headers.get("content-encoding", "identity").lower() != "identity":
        raise RefusalError(415, "send the body uncompressed")
    body = await exchange.body(MAX_MESSAGE).whole()
    try:
        request = json.loads(body.decode(), object_pairs_hook=_without_twins)
    except (ValueError, RecursionError) as error:
        raise RefusalError(400, f"the body isn't usable JSON: {str(error)[:200]}") from None
    if not isinstance(request, dict):
        raise RefusalError(400, "the body must be one JSON object")
    return body, request


def require_exact(fields: dict[str, Any], *names: str) -> None:
    """Some parsers take `Name` for `name`."""
    for key in fields:
        if key not in names and key.casefold() in names:
            raise RefusalError(400, f"write {key[:40]!r} in lower case")


def is_stream(reply: Reply) -> bool:
    if reply.headers.get("content-encoding", "identity").lower() != "identity":
        raise UpstreamError(502, "the upstream compressed its answer unasked", sent=True)
    return reply.headers.get("content-type", "").lower().startswith("text/event-stream")


async def whole(reply: Reply) -> bytes:
    body = bytearray()
    async for chunk in reply.chunks():
        body += chunk
        _check_size(body)
    return bytes(body)


async def events(reply: Reply) -> AsyncIterator[bytes]:
    """Each as it was sent, with its blank line. One that the stream ends within is dropped."""
    pending = bytearray()
    async for chunk in reply.chunks():
        start, searched = 0, max(len(pending) - 3, 0)
        pending += chunk
        while end := _END_OF_EVENT.search(pending, max(start, searched)):
            event = bytes(pending[start : end.end()])
            start = end.end()
            yield event
        del pending[:start]
        _check_size(pending)


def data_of(event: bytes) -> bytes:
    lines = (
        line[5:].removeprefix(b" ") for line in event.splitlines() if line.startswith(b"data:")
    )
    return b"\n".join(lines)


def as_object(text: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def part(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return value if isinstance(value := fields.get(name), dict) else {}


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return fields


def _check_size(body: bytearray) -> None:
    if len(body) > MAX_MESSAGE:
        raise UpstreamError(502, "a message of the upstream's is larger than 32 MiB", sent=True)
