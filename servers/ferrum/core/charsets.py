"""Which characters a file's bytes stand for.

Search processes import this as they start, so it needs nothing but the standard library.
"""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

HEAD_BYTES = 1024 * 1024
"""How much of a file `decode_stream` should have to judge by."""

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SAMPLE_BYTES = 512
_STRAY_BYTES = "ferrum.stray_bytes"


class Text(NamedTuple):
    """A file's characters, line ends untouched, and how they were stored."""

    content: str
    encoding: str = "utf-8"
    bom: bytes = b""

    def encode(self) -> bytes:
        """The bytes of the file. Raises UnicodeEncodeError if the encoding lacks a character."""
        return self.bom + self.content.encode(self.encoding)

    def legible(self) -> str:
        """For what is only read: one stray byte doesn't make Windows-1252 of a file's UTF-8."""
        if self.encoding.startswith("utf"):
            return self.content
        return decode_mixed(self.encode().removeprefix(codecs.BOM_UTF8))


def decode(data: bytes, *, whole: bool = True) -> Text | None:
    """The text that `data` holds, or None if it is binary. A part may end within a character."""
    for bom, encoding in _candidates(data):
        try:
            content = codecs.getincrementaldecoder(encoding)().decode(data[len(bom) :], whole)
        except UnicodeDecodeError:
            continue
        return None if "\0" in content else Text(content, encoding, bom)
    return None


def decode_stream(head: bytes, rest: Iterable[bytes]) -> tuple[str, Iterator[str]] | None:
    """The encoding of a large file and its text in pieces, or None if its head is binary."""
    if (text := decode(head, whole=False)) is None:
        return None
    errors = _STRAY_BYTES if text.encoding == "utf-8" else "replace"
    pieces = chain([head[len(text.bom) :]], rest)
    return text.encoding, codecs.iterdecode(pieces, text.encoding, errors)


def decode_mixed(data: bytes) -> str:
    """Output that quotes files of several encodings: UTF-8 where it can be, else Windows-1252."""
    return data.decode("utf-8", _STRAY_BYTES)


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


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_STRAY_BYTES, _as_windows_1252)
