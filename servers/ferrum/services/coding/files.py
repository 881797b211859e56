"""Opens regular files, and nothing that could block."""

import os
import stat

from ferrum.client.errors import InvalidArgumentError, LimitExceededError
from ferrum.core.charsets import HEAD_BYTES, Text, decode
from ferrum.services.coding.paths import Place, explaining

MAX_EDIT_BYTES = 32 * 1024 * 1024

# The checked file may have been swapped for a pipe or a link since.
_FLAGS = os.O_RDONLY | sum(
    getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOFOLLOW", "O_BINARY")
)


def stat_file(place: Place) -> os.stat_result:
    """The status of a regular file. Raises NotFoundError or InvalidArgumentError otherwise."""
    with explaining(place):
        status = os.lstat(place.path)
    if stat.S_ISDIR(status.st_mode):
        raise InvalidArgumentError(
            f"{place.name} is a folder, not a file; list_dir shows its files"
        )
    if not stat.S_ISREG(status.st_mode):
        kind = "a symbolic link" if stat.S_ISLNK(status.st_mode) else "a pipe, socket or device"
        raise InvalidArgumentError(f"{place.name} is {kind}, not a regular file")
    return status


def open_file(place: Place) -> int:
    """A descriptor for reading, which the caller closes."""
    return os.open(place.path, _FLAGS)


def read_bytes(place: Place, status: os.stat_result) -> bytes:
    """The whole of the file that `stat_file` found."""
    if status.st_size > MAX_EDIT_BYTES:
        raise LimitExceededError(
            f"{place.name} has {status.st_size:,} bytes, and files over 32 MiB can't be changed"
        )
    with explaining(place), open(open_file(place), "rb", buffering=0) as file:
        return file.readall()


def require_text(place: Place) -> None:
    """Raise unless the file's head is text."""
    stat_file(place)
    with explaining(place), open(open_file(place), "rb") as file:
        if decode(file.read(HEAD_BYTES), whole=False) is None:
            raise binary_file(place)


def as_text(place: Place, data: bytes) -> Text:
    """Decode a file's bytes. Raises InvalidArgumentError if it is binary."""
    if (text := decode(data)) is None:
        raise binary_file(place)
    return text


def as_bytes(place: Place, text: Text) -> bytes:
    """Encode a file's new text. Raises InvalidArgumentError if its encoding can't hold it."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(
            f"{place.name} is encoded in {text.encoding}, which has no "
            f"{error.object[error.start]!r}; use an escape, or convert the file to UTF-8 first"
        ) from error


def binary_file(place: Place) -> InvalidArgumentError:
    return InvalidArgumentError(f"{place.name} is a binary file, and this tool handles only text")
