"""What a call costs through each door, beside npm's filesystem server; and HTTP under load.

python -m tests.benchmarks.doors

Needs npm, and quiet cores. Exits 1 if a target is missed.
"""

import asyncio
import http.client
import json
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, closing
from pathlib import Path
from statistics import mean

import httpx2
import psutil
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from tests.benchmarks.coding import TEXT, Server, install_peer
from tests.serving import ferrum_serve
from tests.support import FERRUM, run_cli

ROUNDS, CALLS_PER_ROUND, WARM_UP = 10, 200, 300
CLIENTS, LOAD_SECONDS, CALLS_PER_VISIT = 100, 60, 10
WARM_UP_SECONDS = 80  # longer than the server keeps what is left of a connection
DAEMON_TARGET, GROWTH_TARGET = 3, 1.05

# No resident tool reads a file, so this sends read_file down the path that resident tools take.
THROUGH_THE_DAEMON = """
import asyncio, sys
from ferrum.client import connect
from ferrum.host.catalogue import Catalogue
from ferrum.host.mcp_door import mcp_server
from ferrum.host.stdio import serve_stdio

async def main():
    async with connect([sys.argv[1]]) as ferrum:
        await serve_stdio(mcp_server(Catalogue.everyday(), ferrum.channel, ferrum.context))

asyncio.run(main())
"""


def cpu_seconds(pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def measure_calls(peer_command, served, environ, file):
    """Milliseconds of CPU for a read, summed over the processes that serve it."""
    with ExitStack() as stack:

        def start(*command):
            return stack.enter_context(Server(command, environ | {"FERRUM_TOKEN": served.token}))

        def over_stdio(server, tool="read_file"):
            return lambda: server.call(tool, path=str(file))

        def over_rest():
            rest.request(
                "POST", "/tools/read_file", json.dumps({"path": file.name}), served.headers
            )
            return json.load(rest.getresponse())

        peer = start(*peer_command)
        local = start(sys.executable, "-c", THROUGH_THE_DAEMON, file.parent)
        local.call("list_roots")
        daemon = json.loads(run_cli("daemon", "status", "--json", environ=environ).stdout)["pid"]
        front = start(FERRUM, "mcp", "--connect", served.grpc)
        address = served.url.removeprefix("http://")
        rest = stack.enter_context(closing(http.client.HTTPConnection(address)))
        ways = {
            "the peer": (over_stdio(peer, "read_text_file"), [peer.pid]),
            "stdio, then the daemon": (over_stdio(local), [local.pid, daemon]),
            "stdio, then gRPC with a token": (over_stdio(front), [front.pid, served.process.pid]),
            "REST with a token": (over_rest, [served.process.pid]),
        }
        spent = Counter()
        for calls in [WARM_UP] + [CALLS_PER_ROUND] * ROUNDS:
            for name, (read, pids) in ways.items():
                before = cpu_seconds(pids)
                assert all(read()["content"] == TEXT for _ in range(calls))
                spent[name] += (cpu_seconds(pids) - before) * (calls == CALLS_PER_ROUND)
        return {name: seconds / ROUNDS / CALLS_PER_ROUND * 1000 for name, seconds in spent.items()}


async def visit(served, way, http, file, outcomes):
    """Connect, read a few times and leave, so that sessions come and go."""
    async with AsyncExitStack() as stack:
        if way != "rest":
            transport = (
                sse_client(f"{served.url}/sse", served.headers, timeout=60)
                if way == "sse"
                else streamable_http_client(f"{served.url}/mcp", http_client=http)
            )
            mode = "legacy" if way == "sse" else way
            client = await stack.enter_async_context(Client(transport, mode=mode))
        for _ in range(CALLS_PER_VISIT):
            if way == "rest":
                reply = await http.post(f"{served.url}/tools/read_file", json={"path": file.name})
                result = reply.json()
            else:
                result = (
                    await client.call_tool("read_file", {"path": file.name})
                ).structured_content
            outcomes["calls" if result["content"] == TEXT else "errors"] += 1


async def measure_load(served, file, seconds):
    """The outcomes, and the server's resident megabytes each second."""
    outcomes, memory, end = Counter(), [], time.monotonic() + seconds

    async def client(way):
        async with httpx2.AsyncClient(headers=served.headers, timeout=60) as http:
            while time.monotonic() < end:
                try:
                    await visit(served, way, http, file, outcomes)
                except Exception as error:
                    print(f"{way}: {error!r}", file=sys.stderr)
                    outcomes["errors"] += 1

    async def watch():
        while time.monotonic() < end:
            memory.append(psutil.Process(served.process.pid).memory_info().rss / 1e6)
            await asyncio.sleep(1)

    ways = ["legacy", "2026-07-28", "sse", "rest"] * (CLIENTS // 4)
    await asyncio.gather(watch(), *map(client, ways))
    return outcomes, memory


def main():
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch).resolve()
        (root := scratch / "root").mkdir()
        (file := root / "sample.py").write_text(TEXT)
        environ = os.environ | {"FERRUM_HOME": str(scratch / "data")}
        peer = [*install_peer(scratch), root]
        with ferrum_serve(environ, "--root", root) as served:
            cpu = measure_calls(peer, served, environ, file)
            run_cli("daemon", "stop", environ=environ)
            asyncio.run(measure_load(served, file, WARM_UP_SECONDS))
            outcomes, memory = asyncio.run(measure_load(served, file, LOAD_SECONDS))
    for name, milliseconds in cpu.items():
        print(f"{name:32} {milliseconds:5.2f} ms {milliseconds / cpu['the peer']:5.2f}")
    early, late = mean(memory[:10]), mean(memory[-10:])
    print(f"{CLIENTS} clients: {outcomes['calls']:,} calls, {outcomes['errors']} errors")
    print(f"resident memory: {early:.1f} MB in the first ten seconds, {late:.1f} MB in the last")
    too_dear = any(cpu[way] > DAEMON_TARGET * cpu["the peer"] for way in cpu if "stdio" in way)
    return int(too_dear or outcomes["errors"] > 0 or late > GROWTH_TARGET * early)


if __name__ == "__main__":
    sys.exit(main())
