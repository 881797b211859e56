"""The official client, through the gateway, to a real MCP server."""

import json
from contextlib import aclosing

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from ferrum.api.access.v1.access_pb2 import CreateTokenRequest
from ferrum.core.listening import Address
from ferrum.host.gate import Gate
from ferrum.host.http.server import serve_http
from ferrum.services.access.store import TokenStore
from tests.support import write_files

ROUTE = """keys = ["ci", "guest"]
set_headers.authorization = "Bearer {token}"
adapter = "mcp"
options.audit_log = "audit.jsonl"
options.tools.ci = {{ allow = ["*_file"], deny = ["write_*", "edit_*"] }}"""


@pytest.fixture
async def served(one_route, stack, settings, dispatcher, context):
    gate = await stack.enter_async_context(aclosing(Gate(settings, dispatcher, context)))
    stack.callback((tokens := TokenStore(settings)).close)
    _, token = await tokens.issue(CreateTokenRequest(name="gateway", grant={"servers": ["coding"]}))
    address = await stack.enter_async_context(serve_http(gate, Address.parse("127.0.0.1:0")))
    keys = 'keys.ci.secret = "${KEY}"\nkeys.guest.secret = "k-2"'
    return await one_route(ROUTE.format(token=token), top=keys, urls=[f"http://{address}"])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_key_sees_and_calls_only_its_tools(served, workspace, tmp_path, mode):
    write_files(workspace, {"a.txt": "hello"})
    for key, tools in (("k-2", []), ("k-1", ["read_file"])):
        async with (
            httpx2.AsyncClient(headers={"x-api-key": key}, trust_env=False) as http,
            Client(streamable_http_client(f"{served.url}/mcp", http_client=http), mode=mode) as mcp,
        ):
            assert [tool.name for tool in (await mcp.list_tools()).tools] == tools
            if tools:
                assert (await mcp.call_tool("read_file", {"path": "a.txt"})).structured_content[
                    "content"
                ] == "hello"
                with pytest.raises(MCPError, match="may not call"):
                    await mcp.call_tool("write_file", {"path": "a.txt", "content": "secret"})
    audit = (tmp_path / "audit.jsonl").read_text()
    entries = [
        (one["caller"], one["tool"], one["allowed"]) for one in map(json.loads, audit.splitlines())
    ]
    assert entries == [("ci", "read_file", True), ("ci", "write_file", False)]
    assert ((workspace / "a.txt").read_text(), "secret" in audit) == ("hello", False)


async def test_what_two_parsers_could_read_differently_is_refused(served):
    call = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {%s}}'
    twice, cased = (
        '"name": "write_file", "name": "read_file"',
        '"name": "read_file", "Name": "write_file"',
    )
    for body in (call % twice, call % cased, "[%s]" % (call % '"name": "write_file"'), "{"):
        assert (
            await served.http.post("/mcp", content=body, headers={"x-api-key": "k-1"})
        ).status_code == 400
