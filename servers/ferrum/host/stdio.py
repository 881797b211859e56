"""MCP on standard input and output.

The SDK's transport hops to a thread for every read, write and flush, which is nearly half the cost
of a small call. Where the streams are pipes, as they are under an MCP client, the event loop
serves them itself.
"""

import asyncio
import json
import os
import signal
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO

from mcp.server import Server
from mcp.server.stdio import stdio_server

# Well above the limit on a request, so that most oversized ones get an error that has their id.
MAX_LINE_BYTES = 64 * 1024 * 1024
_TOO_LONG = {
    "jsonrpc": "2.0",
    "id": None,
    "error": {"code": -32600, "message": "the message is longer than the limit of 64 MiB"},
}


async def serve_stdio(server: Server[Any]) -> None:
    """Serve until the client closes its end or sends SIGTERM."""
    if sys.platform == "win32" or not (_is_pipe(0) and _is_pipe(1)):
        await _serve(server)
        return
    async with _pipes() as pipes:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, pipes.stop_reading)
        await _serve(server, pipes)


async def _serve(server: Server[Any], pipes: Any = None) -> None:
    async with stdio_server(pipes, pipes) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


class _Pipes:
    """Both streams, with the methods that the SDK uses of a text file."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        source: asyncio.ReadTransport,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._reader = reader
        self._source = source
        self._writer = writer

    async def __aiter__(self) -> AsyncIterator[str]:
        skipping = False
        while True:
            try:
                line = await self._reader.readuntil(b"\n")
            except asyncio.LimitOverrunError as overrun:
                await self._reader.readexactly(overrun.consumed)
                skipping = True
                continue
            except (asyncio.IncompleteReadError, ConnectionError):
                return
            if skipping:
                skipping = False
                await self.write(json.dumps(_TOO_LONG) + "\n")
            elif not line.isspace():
                yield line.decode("utf-8-sig", errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        try:
            await self._writer.drain()
        except ConnectionError:
            self.stop_reading()

    def stop_reading(self) -> None:
        self._source.close()


@asynccontextmanager
async def _pipes() -> AsyncIterator[_Pipes]:
    wire_in, wire_out = _claim_standard_streams()
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(limit=MAX_LINE_BYTES)
    source, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), wire_in)
    sink, flow = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), wire_out
    )
    writer = asyncio.StreamWriter(sink, flow, None, loop)
    try:
        yield _Pipes(reader, source, writer)
    finally:
        source.close()
        writer.close()
        with suppress(ConnectionError, TimeoutError):
            await asyncio.wait_for(writer.wait_closed(), timeout=2)


def _claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the wire for JSON-RPC: anything else now writes to standard error and reads nothing."""
    wire = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return wire
