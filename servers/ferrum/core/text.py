"""Text files as people really save them, decoded so that they encode back to the same bytes."""

import codecs
from dataclasses import dataclass
from pathlib import Path

from ferrum.client.errors import InvalidArgumentError, LimitExceededError, NotFoundError

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SAMPLE_BYTES = 8192
_MAX_DOCUMENT_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Text:
    """A file's characters, line ends untouched, and how they were stored."""

    content: str
    encoding: str = "utf-8"
    bom: bytes = b""

    def encode(self) -> bytes:
        """The bytes of the file. Raises UnicodeEncodeError if the encoding lacks a character."""
        return self.bom + self.content.encode(self.encoding)


def decode(data: bytes) -> Text | None:
    """The text that `data` holds, or None if it is binary."""
    for bom, encoding in _candidates(data):
        try:
            content = data[len(bom) :].decode(encoding)
        except UnicodeDecodeError:
            continue
        return None if "\0" in content else Text(content, encoding, bom)
    return None


def read_document(path: Path) -> str:
    """A small file that a person wrote, such as a task list or settings, with LF line ends."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidArgumentError(f"{path} is not a regular file")
        with path.open("rb") as file:
            data = file.read(_MAX_DOCUMENT_BYTES + 1)
    except FileNotFoundError:
        raise NotFoundError(f"{path} does not exist") from None
    except OSError as error:
        raise InvalidArgumentError(f"can't read {path}: {error.strerror}") from error
    if len(data) > _MAX_DOCUMENT_BYTES:
        raise LimitExceededError(f"{path} is larger than the limit of 1 MiB")
    if (text := decode(data)) is None:
        raise InvalidArgumentError(f"{path} is a binary file, not text")
    return text.content.replace("\r\n", "\n").replace("\r", "\n")


def _candidates(data: bytes) -> list[tuple[bytes, str]]:
    for bom, encoding in _MARKS:
        if data.startswith(bom):
            return [(bom, encoding), (b"", "latin-1")]
    sample = data[:_SAMPLE_BYTES]
    if b"\0" in sample:
        return _unmarked_utf16(sample)
    # Latin-1 gives every byte a character, so text in any other encoding survives an edit too.
    return [(b"", "utf-8"), (b"", "cp1252"), (b"", "latin-1")]


def _unmarked_utf16(sample: bytes) -> list[tuple[bytes, str]]:
    """UTF-16 without a mark is recognised when it is nearly all printable ASCII."""
    for encoding in ("utf-16-le", "utf-16-be"):
        text = sample.decode(encoding, errors="replace")
        plain = sum(" " <= character <= "~" or character in "\t\r\n" for character in text)
        if len(text) > 1 and plain >= 0.9 * len(text):
            return [(b"", encoding)]
    return []
