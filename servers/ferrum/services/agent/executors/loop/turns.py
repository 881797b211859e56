"""The pieces of a conversation, and their sizes in bytes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import to_json


@dataclass(frozen=True)
class Exchange:
    """A tool call, and what came of it."""

    call: pb.ToolCall
    result: str
    failed: bool = False

    @property
    def action(self) -> str:
        return action_of(self.call)


@dataclass(frozen=True, kw_only=True)
class Turn:
    """What is kept or dropped as a whole, so that no call is parted from its result."""

    said: str = ""
    exchanges: Sequence[Exchange] = ()
    notice: str = ""
    """What Ferrum says next."""

    def messages(self, result_bytes: int) -> list[pb.Message]:
        """The results share `result_bytes`, and the short ones leave more to the long ones."""
        calls, messages = [exchange.call for exchange in self.exchanges], []
        if calls or self.said.strip():
            messages.append(pb.Message(role=pb.ROLE_ASSISTANT, content=self.said, tool_calls=calls))
        share = _share([size(exchange.result) for exchange in self.exchanges], result_bytes)
        for exchange in self.exchanges:
            messages.append(
                pb.Message(
                    role=pb.ROLE_TOOL,
                    tool_call_id=exchange.call.id,
                    content=pruned(exchange.result, share),
                    is_error=exchange.failed,
                )
            )
        if self.notice:
            messages.append(pb.Message(role=pb.ROLE_USER, content=self.notice))
        return messages


def action_of(call: pb.ToolCall) -> str:
    arguments = to_json(call)["arguments"]
    return f"{call.name} {json.dumps(arguments, ensure_ascii=False, sort_keys=True)}"


def size(text: str) -> int:
    return len(text.encode())


def size_of(messages: Iterable[pb.Message]) -> int:
    return sum(
        size(message.content + message.tool_call_id)
        + sum(size(call.id + action_of(call)) for call in message.tool_calls)
        for message in messages
    )


def pruned(text: str, room: int) -> str:
    """The start and the end of a text that is longer than `room` bytes."""
    data = text.encode()
    if len(data) <= room:
        return text
    gap = f"\n[… cut here: the whole has {len(data):,} bytes …]\n"
    half = max(room - size(gap), 0) // 2
    head, tail = data[:half], data[len(data) - half :]
    return head.decode(errors="ignore") + gap + tail.decode(errors="ignore")


def _share(sizes: Sequence[int], room: int) -> int:
    """The most that any one may take, if together they may take `room`."""
    for index, smallest in enumerate(sorted(sizes)):
        if smallest > (even := room // (len(sizes) - index)):
            return even
        room -= smallest
    return max(sizes, default=0)
