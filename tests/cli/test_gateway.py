"""`ferrum gateway` as a process: under load, with huge bodies, and as it ends."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager

import aiohttp
import psutil
import pytest
from mcp import Client, StdioServerParameters

from tests.services.gateway.upstream import BLOCK, Upstream
from tests.support import FERRUM, eventually, require_program, run_cli

PIPE = asyncio.subprocess.PIPE


@asynccontextmanager
async def gateway(environ, log, *options):
    planes = ("--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--json")
    with log.open("wb") as errors:
        process = await asyncio.create_subprocess_exec(
            FERRUM, "gateway", *planes, *options, env=environ, stdout=PIPE, stderr=errors
        )
    try:
        process.url = json.loads(await process.stdout.readuntil(b"}"))["url"]
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.fixture
async def upstream():
    async with Upstream().serving() as upstream:
        yield upstream


@pytest.mark.long
async def test_a_huge_body_passes_each_way_and_the_end_waits_for_a_request(
    environ, upstream, tmp_path
):
    async def upload():
        for _ in range(250):
            yield BLOCK
            sizes.append(memory().rss)

    async with (
        gateway(environ, log := tmp_path / "log", "--upstream", upstream.url) as served,
        aiohttp.ClientSession(served.url) as http,
    ):
        memory = psutil.Process(served.pid).memory_info
        sizes, received = [memory().rss], 0
        assert (await (await http.post("/", data=upload())).json())["size"] == 250 << 20
        async for chunk in (await http.get("/blocks?count=250")).content.iter_any():
            received += len(chunk)
        assert received == 250 << 20
        assert max(*sizes, memory().rss) - sizes[0] < 50 << 20

        under_way = asyncio.create_task(http.get("/hang?key=secret"))
        await eventually(lambda: "hang" in upstream.asked[-1])
        served.terminate()
        await asyncio.sleep(0.3)
        upstream.go_on.set()
        assert (await (await under_way).text(), await served.wait()) == ("late", 0)
    last = json.loads(log.read_text().splitlines()[-1])
    assert (last["path"], last["status"], last["upstream"]) == ("/hang", 200, upstream.url)


async def test_reloads_and_a_death_under_load_lose_nothing(environ, upstream, tmp_path):
    wrk, file = require_program("wrk"), tmp_path / "gateway.toml"
    async with Upstream().serving() as doomed:
        text = f'[pools.app]\nupstreams = {[upstream.url, doomed.url]}\n[[routes]]\npool = "app"\n'
        file.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
        async with gateway(environ, tmp_path / "log", "--config", file) as served:
            load = await asyncio.create_subprocess_exec(
                wrk, "-t1", "-c16", "-d60", "--timeout=30s", served.url, stdout=PIPE
            )
            for step in range(1, 9):
                least = len(upstream.asked) + 50
                await eventually(lambda least=least: len(upstream.asked) > least)
                served.send_signal(signal.SIGHUP)
                if step == 4:
                    await doomed.stop()
            load.send_signal(signal.SIGINT)
            report = (await load.communicate())[0].decode()
            assert (len(doomed.asked) > 0, "requests in" in report) == (True, True)
            assert "Non-2xx" not in report
            assert "Socket errors" not in report

            file.write_text(f"{text}retries = many")
            for words in (["check", file], ["reload"]):
                refused = await asyncio.to_thread(run_cli, "gateway", *words, environ=environ)
                assert (refused.returncode, "line 5" in refused.stderr) == (2, True)
            async with Client(
                StdioServerParameters(command=FERRUM, args=["mcp", "gateway"], env=environ)
            ) as mcp:
                status = (await mcp.call_tool("gateway_status", {})).structured_content
                (route,) = (await mcp.call_tool("gateway_routes", {})).structured_content["routes"]
            assert (status["reloads"] >= 4, route["pool"]) == (True, "app")
            assert status["upstreams"][1]["breaker"] != "closed"
