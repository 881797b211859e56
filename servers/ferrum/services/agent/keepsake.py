"""What an exercise has paid for, kept in files so that a retry doesn't pay for it again."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ferrum.services.agent.store import Checkpoint

M = TypeVar("M", bound=Message)


class Keepsake:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._asked: Counter[str] = Counter()

    def name_of(self, request: Message) -> str:
        """For its reply. A request that is made twice wants two replies."""
        digest = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()[:32]
        self._asked[digest] += 1
        return f"{digest}-{self._asked[digest]}"

    def read(self, name: str, kind: type[M]) -> M | None:
        try:
            return kind.FromString((self._folder / name).read_bytes())
        except (FileNotFoundError, DecodeError):
            return None

    def write(self, name: str, message: Message) -> None:
        self._put(name, message.SerializeToString())

    def checkpoint(self) -> Checkpoint:
        try:
            head, _, patch = (self._folder / "checkpoint").read_bytes().partition(b"\n")
            return Checkpoint(patch=patch, **json.loads(head))
        except (FileNotFoundError, ValueError):
            return Checkpoint()

    def save(self, checkpoint: Checkpoint) -> None:
        head = json.dumps({"attempts": checkpoint.attempts, "tests": list(checkpoint.tests)})
        self._put("checkpoint", b"\n".join([head.encode(), checkpoint.patch]))

    def _put(self, name: str, content: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (draft := self._folder / f"{name}.new").write_bytes(content)
        draft.replace(self._folder / name)
