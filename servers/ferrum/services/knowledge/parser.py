"""Documents are parsed in a child process, so one that crashes or stalls it fails alone."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path

from ferrum.services.knowledge.chunks import Chunk, UnreadableError

MAX_SECONDS = 120

_COMMAND = (sys.executable, "-P", "-m", "ferrum.services.knowledge.parsing")
_MAX_REPLY_BYTES = 1 << 30


class Parser:
    """Starts its process for the first document, and another after one that ended it."""

    def __init__(self) -> None:
        self._process: Process | None = None

    async def chunks(self, path: Path, data: bytes) -> list[Chunk]:
        """Raises UnreadableError."""
        try:
            async with asyncio.timeout(MAX_SECONDS):
                line = await self._exchange([path.suffix.lower(), len(data), 2 * MAX_SECONDS], data)
        except TimeoutError:
            await self.aclose()
            raise UnreadableError(f"it took more than {MAX_SECONDS} seconds to read") from None
        if not line.endswith(b"\n"):
            await self.aclose()
            raise UnreadableError("it crashed the parser: it is damaged, or needs too much memory")
        if isinstance(reply := json.loads(line), str):
            raise UnreadableError(reply)
        return [Chunk(**fields) for fields in reply]

    async def aclose(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _exchange(self, header: object, data: bytes) -> bytes:
        self._process = self._process or await asyncio.create_subprocess_exec(
            *_COMMAND, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=_MAX_REPLY_BYTES
        )
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps(header).encode() + b"\n" + data)
        return await self._process.stdout.readline()
