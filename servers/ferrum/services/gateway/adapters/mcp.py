"""In front of an MCP server on Streamable HTTP: which key may call which tool, and who did."""

import asyncio
import json
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from aiohttp import web
from pydantic import Field

from ferrum.services.gateway.adapters import events
from ferrum.services.gateway.proxy import config, websockets
from ferrum.services.gateway.proxy.config import ConfigError, Place, Section
from ferrum.services.gateway.proxy.exchange import Exchange, Reply
from ferrum.services.gateway.proxy.refusals import RefusalError
from ferrum.services.gateway.proxy.table import Table

_ANYONE = "*"
_INVALID_PARAMS, _SERVER_ERROR = -32602, -32000


class Rule(Section):
    allow: list[str] = Field(["*"])
    deny: list[str] = Field([])

    def admits(self, tool: object) -> bool:
        """A server may not mind the case or the spaces of a name, so a denial doesn't either."""
        if not isinstance(tool, str):
            return False
        denied = any(fnmatchcase(tool.strip().casefold(), one.casefold()) for one in self.deny)
        return not denied and any(fnmatchcase(tool, one) for one in self.allow)


class McpOptions(Section):
    tools: dict[str, Rule]
    audit_log: str


class Mcp:
    read_seconds: float = 3600

    def __init__(self, table: Table, route: config.Route, place: Place) -> None:
        options = table.source.section(McpOptions, route.options, place := (*place, "options"))
        for name in options.tools.keys() - {_ANYONE, *route.keys}:
            if not (route.jwt and name.startswith("jwt:")):
                raise ConfigError((*place, "tools", name), "the route has no such key")
        self._rules = options.tools
        self._audit_log = table.source.folder / Path(options.audit_log).expanduser()
        if not self._audit_log.parent.is_dir() or self._audit_log.is_dir():
            raise ConfigError((*place, "audit_log"), "it must be a file in a folder that exists")

    async def start(self) -> None:
        """It needs nothing."""

    def word(self, refusal: RefusalError) -> object:
        return _error(None, _SERVER_ERROR, str(refusal))

    async def serve(self, exchange: Exchange) -> web.StreamResponse:
        rule = (
            self._rules.get(exchange.caller) or self._rules.get(_ANYONE) or Rule(allow=[], deny=[])
        )
        request, body = exchange.request, None
        if websockets.is_wanted(request) or (request.body_exists and request.method != "POST"):
            raise RefusalError(400, "only Streamable HTTP is served here")
        if request.method == "POST":
            body, message = await events.request_of(exchange)
            events.require_exact(message, "method", "params")
            if str(message.get("method")).strip().casefold() == "tools/call":
                events.require_exact(params := events.part(message, "params"), "name")
                allowed = rule.admits(tool := params.get("name"))
                await self._audit(exchange, tool, events.part(params, "arguments"), allowed=allowed)
                if not allowed:
                    words = f"this key may not call the tool {str(tool)[:200]!r}"
                    return web.json_response(_error(message.get("id"), _INVALID_PARAMS, words))
        exchange.headers["Accept-Encoding"] = "identity"
        with await exchange.send(exchange.route.pool, body) as reply:
            if events.is_stream(reply):
                return await exchange.answer(reply, _filtered_events(reply, rule))
            answer = await events.whole(reply)
            reply.body = _filtered(answer, rule) or answer
            reply.headers.popall("content-length", None)
            return await exchange.answer(reply)

    async def _audit(
        self, exchange: Exchange, tool: object, arguments: dict[str, Any], *, allowed: bool
    ) -> None:
        """Before the call, so that none goes unrecorded. Values may be secret, and are left out."""
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "route": exchange.route.name,
            "caller": exchange.caller,
            "tool": str(tool)[:200],
            "arguments": [name[:100] for name in list(arguments)[:100]],
            "allowed": allowed,
        }

        def append() -> None:
            with self._audit_log.open("a", encoding="utf-8") as file:
                file.write(f"{json.dumps(entry)}\n")

        try:
            await asyncio.to_thread(append)
        except OSError as error:
            raise RefusalError(503, f"the audit log can't be written: {error.strerror}") from None


async def _filtered_events(reply: Reply, rule: Rule) -> AsyncIterator[bytes]:
    """Any stream is filtered, since a list's answer can also come on one that is resumed."""
    async for event in events.events(reply):
        if shorter := _filtered(events.data_of(event), rule):
            others = [line for line in event.splitlines() if line and not line.startswith(b"data:")]
            yield b"\n".join([*others, b"data: " + shorter, b"", b""])
        else:
            yield event


def _filtered(text: bytes, rule: Rule) -> bytes | None:
    """None if it is no list of tools."""
    message = events.as_object(text) if b'"tools"' in text else {}
    if not isinstance((result := events.part(message, "result")).get("tools"), list):
        return None
    listed = (tool for tool in result["tools"] if isinstance(tool, dict))
    result["tools"] = [tool for tool in listed if rule.admits(tool.get("name"))]
    if "cacheScope" in result:
        result["cacheScope"] = "private"
    return json.dumps(message).encode()


def _error(id: object, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}
