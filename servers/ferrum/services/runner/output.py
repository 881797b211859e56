"""What a job writes to a stream: its head and tail, its digest, and a tap for a live reader."""

import asyncio
import hashlib
import queue
from contextlib import suppress

from ferrum.api.runner.v1.runner_pb2 import StreamCommandResponse
from ferrum.core.clipping import Clipped

# How much is held for masking. Longer output agrees with a replay's only if its bytes do.
MAX_MASKED_BYTES = 4 * 1024 * 1024
_MAX_WAITING_CHUNKS = 16


class Output(Clipped):
    def __init__(self, kept: int) -> None:
        super().__init__(kept)
        self.digest = hashlib.sha256()
        self.whole: bytearray | None = bytearray()

    def add(self, data: bytes) -> None:
        super().add(data)
        self.digest.update(data)
        if self.whole is not None and self.size <= MAX_MASKED_BYTES:
            self.whole += data
        else:
            self.whole = None


class Tap:
    """Carries output from a job's thread to the event loop in which it was made."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._chunks: queue.SimpleQueue[StreamCommandResponse] = queue.SimpleQueue()
        self.arrived = asyncio.Event()

    @property
    def full(self) -> bool:
        return self._chunks.qsize() >= _MAX_WAITING_CHUNKS

    def put(self, stream: str, data: bytes) -> None:
        chunk = StreamCommandResponse()
        setattr(chunk, stream, data)
        self._chunks.put(chunk)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.arrived.set)

    def take(self) -> StreamCommandResponse | None:
        self.arrived.clear()
        return None if self._chunks.empty() else self._chunks.get()
