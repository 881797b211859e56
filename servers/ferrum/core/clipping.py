"""The head and the tail of a stream of any length."""


class Clipped:
    def __init__(self, kept: int) -> None:
        self._head_bytes = kept - kept // 2
        self._tail_bytes = kept // 2
        self.head = self.tail = b""
        self.size = 0

    @property
    def dropped(self) -> int:
        return self.size - len(self.head) - len(self.tail)

    def add(self, data: bytes) -> None:
        room = self._head_bytes - len(self.head)
        self.head += data[:room]
        tail = self.tail + data[room:]
        self.tail = tail[max(0, len(tail) - self._tail_bytes) :]
        self.size += len(data)

    def text(self) -> str:
        gap = f"\n[{self.dropped} bytes dropped]\n".encode() if self.dropped > 0 else b""
        return (self.head + gap + self.tail).decode(errors="replace")
