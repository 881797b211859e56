import re
from contextlib import aclosing

import pytest

from ferrum.client.channel import MAX_MESSAGE_BYTES
from ferrum.host.a2a.doors import http_routes
from ferrum.host.http.app import http_app

OPEN = ("/health", "/.well-known/agent-card.json", "/.well-known/jwks.json")


async def test_only_health_and_the_agent_card_answer_without_a_token(doors):
    routes = [*http_app(doors.gate).routes, *http_routes(doors.gate)]
    requests = [(verb, re.sub(r"\{\w+\}", "x", r.path)) for r in routes for verb in r.methods or ()]
    assert {("POST", "/mcp"), ("GET", "/coding/sse"), ("GET", "/metrics")} <= set(requests)
    for verb, path in [*requests, ("GET", "/health/../metrics".replace(".", "%2e"))]:
        reply = await doors.http.request(verb, path, headers={"authorization": ""})
        assert reply.status_code == (200 if path in OPEN else 401), (verb, path)
    for header in ("Bearer wrong", doors.token, f"Basic {doors.token}", b"Bearer \xe9"):
        reply = await doors.http.get("/metrics", headers={"authorization": header})
        assert reply.status_code == 401, header
    assert reply.headers["www-authenticate"].startswith("Bearer")
    assert "ferrum token create" in reply.json()["error"]


async def test_the_host_and_origin_must_be_this_servers(doors):
    for headers, code in [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "192.0.2.7:1", "origin": "http://192.0.2.7:1"}, 200),
        ({"host": "Ferrum.Example", "origin": "https://ferrum.example"}, 200),
        ({"origin": "http://localhost:6274"}, 200),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "localhost.rebound.example"}, 403),
        ({"host": "[oops"}, 403),
        ({"origin": "http://192.0.2.7"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
    ]:
        for path in ("/health", "/whoami"):
            assert (await doors.http.get(path, headers=headers)).status_code == code, headers


@pytest.mark.parametrize("path", ["/mcp", "/messages", "/tools/write_file"])
async def test_a_body_past_the_limit_is_refused_with_or_without_a_length(doors, path):
    async def chunks():
        for _ in range(17):
            yield b" " * 1024 * 1024

    for body in (b" " * (MAX_MESSAGE_BYTES + 1), chunks()):
        refused = await doors.http.post(path, content=body)
        assert (refused.status_code, "16 MiB" in refused.json()["error"]) == (413, True)


async def test_a_trailing_slash_and_a_proxys_prefix_are_understood(doors):
    assert (await doors.http.get("/health/", headers={"authorization": ""})).status_code == 200
    assert (await doors.http.post("/tools/list_roots/")).status_code == 200
    for prefix, endpoint in (("/ferrum/", "/ferrum/messages?"), ("//elsewhere", "/messages?")):
        async with (
            doors.http.stream("GET", "/sse", headers={"x-forwarded-prefix": prefix}) as stream,
            aclosing(stream.aiter_text()) as events,
        ):
            assert f"data: {endpoint}" in await anext(events)


async def test_headers_past_the_limit_are_refused(doors):
    refused = await doors.http.get("/health", headers={"cookie": "x" * 70_000})
    assert (refused.status_code, "64 KiB" in refused.json()["error"]) == (413, True)


async def test_a_body_within_the_limit_is_taken(doors, workspace):
    content = "x" * 6_000_000
    async with doors.mcp() as client:
        await client.call_tool("write_file", {"path": "big.txt", "content": content})
    assert (workspace / "big.txt").stat().st_size == len(content)
