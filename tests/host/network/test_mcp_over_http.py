import json

import pytest

from ferrum.host.catalogue import Catalogue

WAYS = [("/mcp", "legacy"), ("/mcp", "2026-07-28"), ("/sse", "legacy")]
ACCEPT = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


async def listed(client):
    return [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize(("path", "mode"), WAYS)
async def test_the_everyday_tools_are_listed_and_every_served_one_answers(doors, path, mode):
    async with doors.mcp(path, mode=mode) as client:
        assert await listed(client) == list(Catalogue.everyday().tools)
        await client.call_tool("write_file", {"path": "a.txt", "content": "héllo"})
        read = await client.call_tool("read_file", {"path": "a.txt"})
        assert read.structured_content["content"] == "héllo"
        assert not (await client.call_tool("episode_log", {"task": "t"})).is_error


@pytest.mark.parametrize(("path", "mode"), WAYS)
async def test_one_server_has_a_path_of_its_own(doors, path, mode):
    async with doors.mcp(f"/memory{path}", mode=mode) as client:
        assert await listed(client) == list(Catalogue.of(["memory"]).tools)
        assert "no tool 'glob'" in (await client.call_tool("glob", {})).content[0].text


async def test_a_token_is_shown_only_what_it_may_call(doors, workspace):
    token = await doors.issue(servers=["coding"], read_only=True)
    async with doors.mcp(token=token) as client:
        tools = (await client.list_tools()).tools
        assert {"grep", "read_file"} <= {tool.name for tool in tools}
        assert all(tool.annotations.read_only_hint for tool in tools)
        assert "episode_list" not in await listed(client)
        refused = await client.call_tool("write_file", {"path": "a.txt", "content": ""})
    assert "read-only" in refused.content[0].text
    assert not (workspace / "a.txt").exists()


async def test_a_session_is_only_its_own_tokens(doors):
    opened = await doors.http.post("/mcp", json=HELLO, headers=ACCEPT)
    session = ACCEPT | {"mcp-session-id": opened.headers["mcp-session-id"]}
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    stranger = session | {"authorization": f"Bearer {await doors.issue()}"}
    assert (await doors.http.post("/mcp", json=ping, headers=stranger)).status_code == 404
    assert (await doors.http.post("/mcp", json=ping, headers=session)).status_code == 200
    await doors.operator.access.revoke_token(name="test")
    assert (await doors.http.post("/mcp", json=ping, headers=session)).status_code == 401


NESTED = json.dumps(HELLO).replace("{}", '{"a":' * 50_000 + "1" + "}" * 50_000)
MALFORMED = {
    "cut off": b'{"jsonrpc": "2.0", "id"',
    "empty": b"",
    "not UTF-8": b'{"a": "\xff"}',
    "no method": b'{"jsonrpc": "2.0", "id": 1}',
    "a batch": b"[]",
    "nested": NESTED.encode(),
    "a long number": b'{"jsonrpc": "2.0", "method": "ping", "id": %s}' % (b"9" * 10_000),
}


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
async def test_a_malformed_message_is_refused_and_the_server_goes_on(doors, version):
    headers = ACCEPT | {"mcp-protocol-version": version}
    for kind, body in MALFORMED.items():
        refused = await doors.http.post("/mcp", content=body, headers=headers)
        assert refused.status_code == 400, kind
        assert refused.json()["error"]["code"] in (-32700, -32600, -32602), kind
    assert (await doors.http.post("/mcp", json=HELLO, headers=ACCEPT)).status_code == 200


async def test_a_malformed_message_leaves_an_sse_session_working(doors):
    async with doors.http.stream("GET", "/sse") as stream:
        lines = stream.aiter_lines()

        async def next_data():
            while not (line := await anext(lines)).startswith("data: "):
                pass
            return line.removeprefix("data: ")

        messages = await next_data()
        for kind, body in MALFORMED.items():
            refused = await doors.http.post(messages, content=body, headers=ACCEPT)
            assert refused.status_code == 400, kind
        await doors.http.post(messages, json=HELLO)
        assert json.loads(await next_data())["result"]["serverInfo"]["name"] == "ferrum"
        await lines.aclose()
