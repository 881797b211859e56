"""A local machine while it runs: a sandbox that the runner holds, and the line to its guest."""

import asyncio
import json
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing, suppress
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2
from ferrum.client import Ferrum, FerrumError, PreconditionError
from ferrum.services.machines.drivers import guest
from ferrum.services.machines.drivers.base import Command, StoppedError

_START_SECONDS = 60
_PIPE_BYTES = 1024 * 1024


class Boot:
    def __init__(self, id: str, ferrum: Ferrum) -> None:
        self._id, self._runner = id, ferrum.runner
        self._holding: asyncio.Task[None] | None = None
        self._guest: socket.socket | None = None
        self.sandbox = runner_pb2.HoldSandboxResponse()
        self.ended = ""
        """Why it has, if nobody asked."""

    @property
    def runs(self) -> bool:
        return bool(self._holding and not self._holding.done())

    async def start(self, disk: Path, memory: int) -> None:
        # The socket is gone again before any command has run that could put a link in its place.
        with tempfile.TemporaryDirectory() as temporary, socket.socket(socket.AF_UNIX) as door:
            folder = os.path.realpath(temporary)
            door.bind(f"{folder}/door")
            door.listen()
            door.setblocking(False)
            script = shutil.copy(guest.__file__, f"{folder}/init")
            events = self._runner.hold_sandbox(
                id=self._id,
                argv=[sys.executable, "-I", "-S", script, f"{folder}/door"],
                home=str(disk),
                writable=[folder],
                memory_bytes=memory,
            )
            started = asyncio.Event()
            self._holding = asyncio.create_task(self._hold(events, started))
            accepting = asyncio.create_task(self._accept(door, started))
            try:
                await asyncio.wait(
                    [accepting, self._holding],
                    timeout=_START_SECONDS,
                    return_when=asyncio.FIRST_COMPLETED,
                )
            finally:
                if accepting.cancel():
                    await self.end()
        if not self.runs:
            raise PreconditionError(self.ended or f"it didn't start in {_START_SECONDS} s")

    async def signal(self, signal: runner_pb2.SandboxSignal.ValueType) -> None:
        await self._runner.signal_sandbox(id=self._id, signal=signal)

    async def end(self) -> None:
        """Returns once its processes are gone."""
        if self._holding:
            if not self._holding.cancelling():
                self._holding.cancel()
            await asyncio.wait([self._holding])

    async def run(self, command: Command) -> int:
        loop = asyncio.get_running_loop()
        channel, theirs = socket.socketpair()
        channel.setblocking(False)
        described = {name: getattr(command, name) for name in ("folder", "argv", "environment")}
        with ExitStack() as reading, channel, suppress(OSError, ValueError):
            with theirs, ExitStack() as lent:
                files = [theirs.fileno(), command.stdin.fileno()]
                for sink in (command.stdout, command.stderr):
                    pipe = _Pipe(sink)
                    files.append(pipe.writer)
                    lent.callback(os.close, pipe.writer)
                    reading.callback(pipe.leave)
                if self._guest:
                    socket.send_fds(self._guest, [b"."], files)
            await loop.sock_sendall(channel, json.dumps(described).encode() + b"\n")
            return int(await loop.sock_recv(channel, 16)) % 256
        raise StoppedError("the machine stopped while the command ran")

    async def _accept(self, door: socket.socket, started: asyncio.Event) -> None:
        self._guest = (await asyncio.get_running_loop().sock_accept(door))[0]
        await started.wait()

    async def _hold(
        self, events: AsyncGenerator[runner_pb2.HoldSandboxResponse, None], started: asyncio.Event
    ) -> None:
        try:
            async with aclosing(events):
                self.sandbox = await anext(events)
                started.set()
                self.ended = (await anext(events)).ended
        except FerrumError as error:
            self.ended = str(error)
        finally:
            if self._guest:
                self._guest.close()


class _Pipe:
    """A command's output. What its background processes write after it has ended is dropped."""

    def __init__(self, sink: Callable[[bytes], None]) -> None:
        self._sink: Callable[[bytes], None] | None = sink
        self._loop = asyncio.get_running_loop()
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._loop.add_reader(self._reader, self._read)

    def leave(self) -> None:
        if self._sink:
            self._read()
        self._sink = None

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(self._reader, _PIPE_BYTES)):
                self._loop.remove_reader(self._reader)
                os.close(self._reader)
                self._sink = None
            elif self._sink:
                self._sink(data)
