"""Text files as people really save them."""

import os
from pathlib import Path

from ferrum.client.errors import InvalidArgumentError, LimitExceededError, NotFoundError
from ferrum.core.charsets import Text, decode

__all__ = ["Text", "decode", "printable", "read_document"]

_MIB = 1024 * 1024


def printable(name: Path | str) -> str:
    """A file's name as a message can carry it: bytes that aren't UTF-8 are shown as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def read_document(path: Path, max_mib: int = 1) -> str:
    """A small file that a person wrote, such as a task list or settings, with LF line ends."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidArgumentError(f"{path} is not a regular file")
        with path.open("rb") as file:
            data = file.read(max_mib * _MIB + 1)
    except FileNotFoundError:
        raise NotFoundError(f"{path} does not exist") from None
    except OSError as error:
        raise InvalidArgumentError(f"can't read {path}: {error.strerror}") from error
    if len(data) > max_mib * _MIB:
        raise LimitExceededError(f"{path} is larger than the limit of {max_mib} MiB")
    if (text := decode(data)) is None:
        raise InvalidArgumentError(f"{path} is a binary file, not text")
    return text.legible().replace("\r\n", "\n").replace("\r", "\n")
