"""Reads a GGUF file's context length. The `gguf` package takes seconds, parsing the vocabulary."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

from ferrum.client.errors import PreconditionError

_STRING, _ARRAY = 8, 9
_SCALARS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_MAX_KEY_BYTES = 65535


def context_length(path: Path) -> int:
    """The context that the model was trained for. Raises PreconditionError for any other file."""
    problem = f"{path} is not a GGUF model; name a .gguf file, or a folder of safetensors"
    try:
        with path.open("rb") as file:
            magic, version, _, entries = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF" or version < 2:
                raise PreconditionError(problem)
            for _ in range(entries):
                key = file.read(min(_number(file, "Q"), _MAX_KEY_BYTES))
                kind = _number(file, "I")
                if key.endswith(b".context_length"):
                    return _number(file, _SCALARS[kind])
                _skip(file, kind)
    except (struct.error, KeyError, ValueError, OverflowError) as error:
        raise PreconditionError(problem) from error
    except OSError as error:
        raise PreconditionError(f"{path} can't be read: {error.strerror}") from error
    raise PreconditionError(problem)


def _number(file: BinaryIO, code: str) -> int:
    return int(struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0])


def _skip(file: BinaryIO, kind: int) -> None:
    count = 1
    if kind == _ARRAY:
        kind, count = _number(file, "I"), _number(file, "Q")
    if kind == _STRING:
        for _ in range(count):
            file.seek(_number(file, "Q"), os.SEEK_CUR)
    else:
        file.seek(count * struct.calcsize(_SCALARS[kind]), os.SEEK_CUR)
