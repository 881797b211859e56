"""Real servers on one data folder."""

import asyncio
import itertools
import json
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress

import pytest

from ferrum.client import Ferrum
from ferrum.host.host import Host
from tests.databases import on_sqlite_only
from tests.services.memory.support import found, store_all
from tests.support import FERRUM, eventually, make_repository


class Server:
    def __init__(self, process):
        self.process = process
        self._ids = itertools.count()

    async def send(self, method, **fields):
        line = json.dumps({"jsonrpc": "2.0", "method": method, **fields})
        self.process.stdin.write(line.encode() + b"\n")
        await self.process.stdin.drain()

    async def ask(self, method, **params):
        await self.send(method, id=next(self._ids), params=params)
        if not (line := await self.process.stdout.readline()).endswith(b"\n"):
            raise ConnectionError
        return json.loads(line)["result"]

    async def call(self, tool, **arguments):
        result = await self.ask("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result["structuredContent"]


@asynccontextmanager
async def serve(workspace, environ):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        FERRUM, "mcp", "memory", cwd=workspace, env=environ, **pipes
    )
    try:
        yield Server(process)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


@pytest.mark.long
@pytest.mark.usefixtures("settings")
async def test_three_servers_keep_every_acknowledged_write_while_one_is_killed(workspace, environ):
    make_repository(workspace, {})
    acknowledged = [{} for _ in range(3)]
    started = asyncio.Barrier(3)
    enough = asyncio.Event()

    async def write(server, name, written):
        client = {"name": "test", "version": "1"}
        await server.ask(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
        )
        await server.send("notifications/initialized")
        await server.call("memory_search", query="nothing")  # which loads its libraries
        await started.wait()
        while not enough.is_set():
            word = f"{name}{len(written)}"
            written[word] = (await server.call("memory_store", text=f"Note {word}"))["id"]
            if len(written) % 4 == 0:
                await server.call("memory_search", query=word)
            # SQLite's lock isn't fair, and the quickest mustn't pile up thousands.
            await asyncio.sleep(len(written) / 1000)

    def each_wrote(counts):
        assert not any(writer.done() for writer in writers[1:]), writers
        return all(len(written) >= n for written, n in zip(acknowledged, counts, strict=True))

    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(serve(workspace, environ)) for _ in range(3)]
        names = ("ash", "elm", "fir")
        writers = list(map(asyncio.create_task, map(write, servers, names, acknowledged)))
        await eventually(lambda: each_wrote([8] * 3), 120)
        servers[0].process.kill()
        with pytest.raises(ConnectionError):
            await writers[0]
        goals = [0, *(len(written) + 5 for written in acknowledged[1:])]
        await eventually(lambda: each_wrote(goals))
        enough.set()
        await asyncio.gather(*writers[1:])

        async def check(server):
            for word, id in itertools.chain.from_iterable(map(dict.items, acknowledged)):
                results = (await server.call("memory_search", query=word))["results"]
                assert id in [result["id"] for result in results], word

        await asyncio.gather(*map(check, servers[1:]))


@on_sqlite_only
async def test_what_another_server_stored_is_found_by_a_paraphrase(
    embeddings, settings, environ, context, memory
):
    await store_all(memory, ["The build uses Gradle", "Lunch is at noon"])
    assert (await memory.search_memories(query="anything")).mode == "hybrid"
    async with aclosing(Host(settings, environ)) as other:
        await Ferrum(other, context).memory.store_memory(text="My car broke down on the highway")
    assert await found(memory, "automobile trouble", limit=1) == [
        "My car broke down on the highway"
    ]
