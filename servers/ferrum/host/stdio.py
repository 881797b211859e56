"""MCP on standard input and output.

The SDK's transport hops to a thread for every read, write and flush, which is nearly half the cost
of a small call. Where the streams are pipes, as they are under an MCP client, the event loop
serves them itself.
"""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.server import Server
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage

from ferrum.host.jsonrpc import EDGE_BYTES, MAX_LINE_BYTES, RefusedError, parse, too_long


class _Wire(Protocol):
    async def read(self) -> bytes:
        """A line, or part of one that is past the limit. Empty at the end of the input."""

    async def write(self, line: bytes) -> None: ...


async def serve_stdio(server: Server[Any]) -> None:
    """Serve until the client closes its end or sends SIGTERM."""
    async with _wire() as wire:
        await server.run(_Incoming(wire), _Outgoing(wire), server.create_initialization_options())


@dataclass
class _Incoming(ObjectReceiveStream[SessionMessage | Exception]):
    """The SDK reads the wire itself: a task in between would cost each call turns of the loop."""

    wire: _Wire

    async def receive(self) -> SessionMessage:
        await asyncio.sleep(0)  # the last request begins, even if the next line is here already
        while line := await self.wire.read():
            try:
                if len(line) > MAX_LINE_BYTES:
                    raise too_long(line, await _skip_to_tail(self.wire, line))
                if not line.isspace():
                    return SessionMessage(parse(line))
            except RefusedError as refusal:
                await self.wire.write(_line(refusal.reply()))
        raise anyio.EndOfStream

    async def aclose(self) -> None:
        """`_wire` closes both ends."""


@dataclass
class _Outgoing(ObjectSendStream[SessionMessage]):
    wire: _Wire

    async def send(self, item: SessionMessage) -> None:
        await self.wire.write(_line(item.message))

    async def aclose(self) -> None:
        """`_wire` closes both ends."""


async def _skip_to_tail(wire: _Wire, tail: bytes) -> bytes:
    while not tail.endswith(b"\n") and (more := await wire.read()):
        tail = tail[-EDGE_BYTES:] + more[-EDGE_BYTES:]
    return tail


def _line(message: JSONRPCMessage) -> bytes:
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"


class _Files:
    """Streams that the event loop can't watch: files, a terminal, anything on Windows."""

    def __init__(self, source: BinaryIO, sink: BinaryIO) -> None:
        self._source = source
        self._sink = sink

    async def read(self) -> bytes:
        return await anyio.to_thread.run_sync(
            self._source.readline, MAX_LINE_BYTES + 1, abandon_on_cancel=True
        )

    async def write(self, line: bytes) -> None:
        await anyio.to_thread.run_sync(self._write, line)

    def _write(self, line: bytes) -> None:
        self._sink.write(line)
        self._sink.flush()


class _Pipes:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        source: asyncio.ReadTransport,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._reader = reader
        self._source = source
        self._writer = writer

    async def read(self) -> bytes:
        try:
            return await self._reader.readuntil(b"\n")
        except asyncio.LimitOverrunError as overrun:
            return await self._reader.readexactly(overrun.consumed)
        except asyncio.IncompleteReadError as end:
            return end.partial
        except ConnectionError:
            return b""

    async def write(self, line: bytes) -> None:
        self._writer.write(line)
        try:
            await self._writer.drain()
        except ConnectionError:
            self._source.close()


@asynccontextmanager
async def _wire() -> AsyncIterator[_Wire]:
    pipes = sys.platform != "win32" and _is_pipe(0) and _is_pipe(1)
    wire_in, wire_out = _claim_standard_streams()
    if not pipes:
        yield _Files(wire_in, wire_out)
        return
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(limit=MAX_LINE_BYTES)
    source, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), wire_in)
    sink, flow = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), wire_out
    )
    writer = asyncio.StreamWriter(sink, flow, None, loop)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, source.close)
    try:
        yield _Pipes(reader, source, writer)
    finally:
        source.close()
        writer.close()
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(2):
                await writer.wait_closed()


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the wire for JSON-RPC: anything else now writes to standard error and reads nothing."""
    wire = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return wire
