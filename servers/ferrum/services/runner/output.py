"""What a job writes to a stream: its head and tail, its digest, and a tap for a live reader."""

import asyncio
import hashlib
import queue
from contextlib import suppress

# How much is held for masking. Longer output agrees with a replay's only if its bytes do.
MAX_MASKED_BYTES = 4 * 1024 * 1024
_MAX_WAITING_CHUNKS = 16


class Output:
    def __init__(self, kept: int) -> None:
        self._head_bytes, self._tail_bytes = kept - kept // 2, kept // 2
        self.head = self.tail = b""
        self.size = 0
        self.digest = hashlib.sha256()
        self.whole: bytearray | None = bytearray()

    @property
    def dropped(self) -> int:
        return self.size - len(self.head) - len(self.tail)

    def add(self, data: bytes) -> None:
        room = self._head_bytes - len(self.head)
        self.head += data[:room]
        tail = self.tail + data[room:]
        self.tail = tail[max(0, len(tail) - self._tail_bytes) :]
        self.size += len(data)
        self.digest.update(data)
        if self.whole is not None and self.size <= MAX_MASKED_BYTES:
            self.whole += data
        else:
            self.whole = None

    def text(self) -> str:
        gap = f"\n[{self.dropped} bytes dropped]\n".encode() if self.dropped > 0 else b""
        return (self.head + gap + self.tail).decode(errors="replace")


class Tap:
    """Carries output from a job's thread to the event loop in which it was made."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._chunks: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self.arrived = asyncio.Event()

    @property
    def full(self) -> bool:
        return self._chunks.qsize() >= _MAX_WAITING_CHUNKS

    def put(self, stream: str, data: bytes) -> None:
        self._chunks.put((stream, data))
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.arrived.set)

    def take(self) -> tuple[str, bytes] | None:
        self.arrived.clear()
        return None if self._chunks.empty() else self._chunks.get()
