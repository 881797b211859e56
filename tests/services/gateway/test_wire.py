"""What only bytes on a socket show: upstreams that no web framework would be."""

import asyncio
import socket
import struct

import aiohttp
import httpx2
import pytest

from tests.support import eventually

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def raw(stack):
    """An upstream that answers with these bytes, and then closes, or resets at that event."""

    async def raw(answer, *, reset=None):
        async def serve(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)
            if reset:
                await reset.wait()
            linger = struct.pack("ii", bool(reset), 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            writer.close()

        server = await stack.enter_async_context(await asyncio.start_server(serve, "127.0.0.1", 0))
        return [f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"]

    return raw


async def test_a_reset_is_no_end_of_a_body_without_a_length(one_route, raw):
    answer = OK + b"Connection: close\r\n\r\nhalf"
    assert (await (await one_route(urls=await raw(answer))).http.get("/")).text == "half"
    served = await one_route(urls=await raw(answer, reset=(begun := asyncio.Event())))
    async with served.http.stream("GET", "/") as response:
        begun.set()
        with pytest.raises(httpx2.TransportError):
            await response.aread()


async def test_an_answers_headers_are_neither_lost_nor_added_to(one_route, raw):
    own = b"Set-Cookie: " + b"a" * 9000 + b"\r\nX-Name: caf\xe9\r\nContent-Length: 2\r\n\r\nhi"
    served = await one_route(urls=await raw(OK + own))
    headers = (await served.http.get("/")).headers
    assert (len(headers["set-cookie"]), headers["x-name"]) == (9000, "café")
    assert not {"server", "content-type"} & {*headers}
    assert (await served.http.get("/", headers={b"x-name": b"caf\xe9"})).status_code == 400


async def test_a_handshake_is_not_redirected(one_route, raw, upstream):
    moved = f"HTTP/1.1 302 Found\r\nLocation: {upstream.url}/socket\r\nContent-Length: 0\r\n\r\n"
    served = await one_route(urls=await raw(moved.encode()))
    async with aiohttp.ClientSession() as client:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="502"):
            await client.ws_connect(served.url)
    assert not upstream.asked


async def test_no_retries_means_one_request(one_route, upstream):
    served = await one_route("retries = 0")
    await served.http.get("/first")
    assert (await served.http.get("/reset")).status_code == 502
    assert upstream.asked == ["GET /first", "GET /reset"]


async def test_a_late_answer_leaves_the_breaker_open(one_route, upstream):
    served = await one_route("retries = 0", pool="breaker = { failures = 1, open_seconds = 600 }")
    late = asyncio.create_task(served.http.get("/hang"))
    await eventually(lambda: upstream.asked)
    await served.http.get("/reset")
    upstream.go_on.set()
    assert (await late).text == "late"
    assert (await served.http.get("/")).status_code == 503


async def test_the_pattern_that_names_most_of_the_host_wins(one_route):
    keyed = '[[routes]]\npool = "app"\nkeys = ["k"]\nhosts = '
    routes = (
        f'hosts = ["*.a.test"]\npath = "/x"\n{keyed}["*.b.a.test"]\n{keyed}["c.a.test", "*.c.test"]'
    )
    served = await one_route(routes, top='keys.k.secret = "${KEY}"')
    for host, status in {"z.a.test": 200, "z.b.a.test": 401, "c.a.test": 401}.items():
        assert (await served.http.get("/x", headers={"host": host})).status_code == status
