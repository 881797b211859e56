"""The gateway in front of an ordinary web service."""

import asyncio
import hashlib
import ssl
import time
from datetime import UTC, datetime, timedelta
from socket import create_connection
from types import SimpleNamespace

import aiohttp
import httpx2
import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry.sdk.trace import TracerProvider

from ferrum.services.gateway.proxy import pools
from tests.services.gateway.upstream import BLOCK, Upstream
from tests.support import eventually

SECRET = "s" * 32


async def raw(served, data, *, then=b""):
    """All that comes back before the gateway closes the connection."""
    # Sent before the gateway can accept it, so that no time limit passes first.
    connection = create_connection(("127.0.0.1", httpx2.URL(served.url).port))
    connection.sendall(data)
    reader, writer = await asyncio.open_connection(sock=connection)
    try:
        first = await reader.readuntil(b"\r\n\r\n") if then else b""
        writer.write(then)
        return first + await asyncio.wait_for(reader.read(), 20)
    finally:
        writer.close()


async def blocks(count):
    for _ in range(count):
        yield BLOCK


async def test_fields_cross_as_the_rfc_says(one_route):
    served = await one_route('path = "/api"\nrewrite = "/v2"\nset_headers = { x-own = "${KEY}" }')
    sent = [("connection", "x-secret"), ("x-secret", "1"), ("te", "trailers"), ("via", "1.0 first")]
    sent += [
        ("x-tag", "1"),
        ("x-tag", "2"),
        ("x-forwarded-for", "9.9.9.9"),
        ("x_forwarded_user", "me"),
    ]
    response = await served.http.post("/api/a%2Fb?q=%20&q=2", headers=sent, content=b"body")
    seen = response.json()
    got = lambda name: [value for key, value in seen["headers"] if key == name]  # noqa: E731
    assert (seen["path"], seen["size"]) == ("/v2/a%2Fb?q=%20&q=2", 4)
    assert not [*got("x-secret"), *got("te"), *got("x_forwarded_user"), *got("content-type")]
    assert (got("x-tag"), got("x-forwarded-for"), got("x-own")) == (
        ["1", "2"],
        ["127.0.0.1"],
        ["k-1"],
    )
    assert (got("via")[0], len(got("via"))) == ("1.0 first", 2)
    assert (response.headers.get_list("set-cookie"), "x-hop" in response.headers) == (
        ["a=1", "b=2"],
        False,
    )
    assert (await served.http.get("/api", headers={"via": got("via")[1]})).status_code == 508
    assert (await served.http.options("/api", headers={"max-forwards": "0"})).json() == {
        "error": "it ends here"
    }
    assert int((await served.http.head("/api")).headers["content-length"]) > 0
    assert (await served.http.get("/other")).status_code == 404


async def test_a_trusted_proxy_is_believed_and_its_client_limited(one_route):
    served = await one_route('rate = "1/h"', top='trusted_proxies = ["127.0.0.0/8"]')

    async def get(chain):
        return await served.http.get("/", headers={"x-forwarded-for": chain})

    assert ["x-forwarded-for", "1.1.1.1, 127.0.0.1"] in (await get("1.1.1.1")).json()["headers"]
    assert (await get("2.2.2.2")).status_code == 200
    limited = await get("3.3.3.3, 1.1.1.1")
    assert (limited.status_code, 3500 < int(limited.headers["retry-after"]) <= 3600) == (429, True)


async def test_keys_and_tokens(one_route, upstream):
    top = f"""keys.ci.secret = "${{KEY}}"
keys.bot.sha256 = "{hashlib.sha256(b"k-2").hexdigest()}"
keys.other.secret = "k-3"
jwt.us = {{ secret = "{SECRET}", algorithms = ["HS256"], audience = "app" }}"""
    served = await one_route('keys = ["ci", "bot"]\njwt = "us"', top=top)

    async def who(**headers):
        response = await served.http.get(
            "/", headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        if response.is_error:
            return response.status_code
        passed_on = response.json()["headers"]
        assert not [value for _, value in passed_on if value.split(" ")[-1].startswith("k-")]
        return dict(passed_on)["x-forwarded-user"]

    def bearer(key=SECRET, algorithm="HS256", **claims):
        claims = {"sub": "ann", "aud": "app", "exp": time.time() + 60} | claims
        return f"Bearer {jwt.encode(claims, key, algorithm)}"

    assert [await who(x_api_key="k-1"), await who(authorization="bearer k-2")] == ["ci", "bot"]
    assert await who(x_api_key="k-1", authorization="Bearer k-1") == "ci"
    assert await who(authorization=bearer(), x_forwarded_user="root") == "jwt:ann"
    wrong = (
        bearer("t" * 32),
        bearer(exp=1),
        bearer(aud="x"),
        bearer(None, "none"),
        "Bearer k-3",
        "x",
    )
    assert {await who(authorization=one) for one in wrong} == {401}
    assert len(upstream.asked) == 4


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET / HTTP/1.1\r\nHost: a\r\nX: " + b"x" * 20_000 + b"\r\n\r\n", 431),
        (b"GET / HTTP/1.1\r\nHost: a\r\n" + b"X: 1\r\n" * 200 + b"\r\n", 431),
        (
            b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
            400,
        ),
        (b"GET http://127.0.0.1:1/ HTTP/1.0\r\n\r\n", 400),
        (b"GET /a/../b HTTP/1.0\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nslow", 408),
        (
            b"POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2001\r\n\r\n",
            413,
        ),
    ],
    ids=range(7),
)
async def test_a_bad_request_gets_its_status(one_route, upstream, sent, status, monkeypatch):
    monkeypatch.setattr("ferrum.services.gateway.proxy.serving._LINGER_SECONDS", 0.1)
    served = await one_route('max_body = "2kB"', top="client_seconds = 0.3")
    assert (int((await raw(served, sent))[9:12]), upstream.asked) == (status, [])


async def test_a_client_that_never_ends_its_head_is_dropped(one_route):
    assert await raw(await one_route(top="client_seconds = 0.2"), b"GET / HTTP/1.1\r\nHo") == b""


async def test_a_body_is_asked_for_streamed_and_limited(one_route):
    served = await one_route('max_body = "3MiB"')
    head = b"PUT / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
    head += b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    assert (await raw(served, head, then=b"ok")).startswith(
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200"
    )
    whole = await served.http.post("/", content=blocks(3))
    assert whole.json()["sha256"] == hashlib.sha256(BLOCK * 3).hexdigest()
    assert (await served.http.post("/", content=blocks(4))).status_code == 413


async def test_events_pass_at_once_and_a_client_that_leaves_closes_the_upstream(
    one_route, upstream
):
    served = await one_route()
    async with served.http.stream("GET", "/events") as response:
        assert await anext(response.aiter_raw()) == b"data: first\n\n"
    await asyncio.wait_for(upstream.left.wait(), 20)
    await eventually(lambda: not served.gateway.in_flight)


async def test_a_cut_is_never_shown_as_complete(one_route, upstream):
    async with (await one_route()).http.stream("GET", "/events?cut") as response:
        await anext(chunks := response.aiter_raw())
        upstream.go_on.set()
        with pytest.raises(httpx2.TransportError):
            await anext(chunks)


@pytest.mark.parametrize("limit", ["read_seconds", "total_seconds"])
async def test_nor_is_an_answer_that_runs_out_of_time(one_route, limit):
    async def until_an_answer_begins(ask):
        for seconds in (0.1, 1, 10):
            assert await ask(await one_route(f"{limit} = {seconds}")) == 504

    async def chunked(served):
        return (await served.http.get("/events")).status_code

    async def without_chunks(served):
        return int((await raw(served, b"GET /events HTTP/1.0\r\n\r\n"))[9:12])

    with pytest.raises((httpx2.RemoteProtocolError, httpx2.ReadError)):
        await until_an_answer_begins(chunked)
    with pytest.raises(ConnectionResetError):
        await until_an_answer_begins(without_chunks)


async def test_a_client_that_stops_reading_holds_the_upstream_back(one_route, upstream):
    served = await one_route(top="client_seconds = 1")
    async with served.http.stream("GET", "/blocks?count=500"):
        await asyncio.wait_for(upstream.left.wait(), 30)
    assert upstream.sent < 50


async def test_an_upstream_that_hangs_or_stops_reading_is_a_504(one_route, upstream):
    served = await one_route("read_seconds = 0.3")
    assert (await served.http.get("/hang")).status_code == 504
    assert (await served.http.post("/hang", content=blocks(40))).status_code == 504
    await eventually(lambda: upstream.asked == ["GET /hang", "POST /hang"])


async def test_only_what_is_safe_is_tried_again(one_route, upstream, stack):
    other = await stack.enter_async_context(Upstream().serving())
    served = await one_route(urls=[upstream.url, other.url], pool="breaker.failures = 0")
    assert (await served.http.post("/reset", content=b"once")).status_code == 502
    assert upstream.asked + other.asked == ["POST /reset"]
    other.status = 503
    assert {(await served.http.put("/", content=b"x")).status_code for _ in "12"} == {200}
    assert {(await served.http.post("/", content=b"x")).status_code for _ in "12"} == {200, 503}
    await other.stop()
    sizes = {(await served.http.post("/", content=blocks(1))).json()["size"] for _ in "12"}
    assert sizes == {len(BLOCK)}


async def test_a_breaker_opens_and_closes(one_route, upstream, monkeypatch):
    served = await one_route(pool="breaker = { failures = 2, open_seconds = 600 }")

    async def breaker():
        return (await served.http.get(f"{served.admin}/breakers")).json()["upstreams"][0]["breaker"]

    upstream.status = 502
    assert [(await served.http.get("/")).status_code for _ in "123"] == [502, 502, 503]
    assert (len(upstream.asked), await breaker()) == (2, "open")
    upstream.status = 200
    monkeypatch.setattr(pools, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 600))
    assert (await breaker(), (await served.http.get("/")).status_code) == ("half_open", 200)
    assert await breaker() == "closed"


async def test_health_and_load_decide_who_gets_a_request(one_route, upstream, stack):
    other = await stack.enter_async_context(Upstream().serving())
    pool = 'balance = "least-busy"\nhealth = { path = "/health", interval_seconds = 0.05 }'
    served = await one_route(urls=[upstream.url, other.url], pool=pool)
    states = served.gateway.table.pools["app"].upstreams

    async def ports():
        return {(await served.http.get("/")).json()["port"] for _ in "1234"}

    assert await ports() == {upstream.port, other.port}
    other.status = 500
    await eventually(lambda: not states[1].healthy)
    async with served.http.stream("GET", "/events"):
        assert await ports() == {upstream.port}
        other.status = 200
        await eventually(lambda: states[1].healthy)
        assert await ports() == {other.port}


async def test_web_sockets(one_route, upstream):
    served = await one_route()
    async with aiohttp.ClientSession(served.url) as client:
        async with client.ws_connect("/socket", protocols=["x", "chat"]) as socket:
            await socket.send_str("é")
            await socket.send_bytes(BLOCK)
            assert (socket.protocol, await socket.receive_str(), await socket.receive_bytes()) == (
                "chat",
                "é",
                BLOCK,
            )
        await asyncio.wait_for(upstream.left.wait(), 20)
        for order, code in (("close", 4001), ("die", 1011)):
            async with client.ws_connect("/socket") as socket:
                await socket.send_str(order)
                assert (await socket.receive()).data == code
    await eventually(lambda: not served.gateway.in_flight)


async def test_the_answer_to_a_handshake_keeps_its_headers(one_route):
    served = await one_route()
    jar = aiohttp.CookieJar(unsafe=True)  # or it takes no cookie from an IP address
    async with aiohttp.ClientSession(served.url, cookie_jar=jar) as client:
        async with client.ws_connect("/socket"):
            assert {cookie.key: cookie.value for cookie in jar} == {"a": "1", "b": "2"}
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401") as refused:
            await client.ws_connect("/socket?stranger")
    assert refused.value.headers["www-authenticate"] == "Basic"


async def test_a_reload_drops_nothing_and_a_bad_one_changes_nothing(one_route, upstream):
    served = await one_route('rate = "2/h"')
    under_way = asyncio.create_task(served.http.get("/hang"))
    await eventually(lambda: upstream.asked)
    served.file.write_text(served.file.read_text() + '\nrewrite = "/new"')
    assert (await served.http.post(f"{served.admin}/reload")).status_code == 200
    served.file.write_text(served.file.read_text() + "\nretries = -1")
    assert "line 9" in (await served.http.post(f"{served.admin}/reload")).json()["error"]
    assert (await served.http.get("/x")).json()["path"] == "/new/x"
    assert (await served.http.get("/x")).status_code == 429
    upstream.go_on.set()
    assert (await under_way).text == "late"
    assert (
        'gateway_requests_total{route="route-1",status="200"} 2'
        in (await served.http.get(f"{served.admin}/metrics")).text
    )
    assert (
        await served.http.post(f"{served.admin}/reload", headers={"origin": "http://a"})
    ).status_code == 403


async def test_tls_and_traces(one_route, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    day, now = timedelta(1), datetime.now(UTC)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (file := tmp_path / "site.pem").write_bytes(signed.public_bytes(pem) + private)
    served = await one_route(
        top='tls.certificate = "site.pem"', tracer=TracerProvider().get_tracer("test")
    )
    trust = ssl.create_default_context(cafile=file)
    trust.check_hostname, trust.verify_flags = False, ssl.VERIFY_DEFAULT
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    async with httpx2.AsyncClient(verify=trust, trust_env=False) as http:
        seen = dict((await http.get(served.url, headers={"traceparent": parent})).json()["headers"])
    assert (seen["x-forwarded-proto"], seen["traceparent"][:35]) == ("https", parent[:35])
    assert seen["traceparent"] != parent
