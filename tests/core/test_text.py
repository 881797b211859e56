import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.client import InvalidArgumentError, LimitExceededError, NotFoundError
from ferrum.core.charsets import decode_stream
from ferrum.core.text import decode, read_document

MARKS = [
    b"",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"\xfe\xff",
    b"\xff\xfe\0\0",
    "plain".encode("utf-16-le"),
]


@given(st.sampled_from(MARKS), st.binary())
def test_whatever_decodes_encodes_to_the_same_bytes(mark, data):
    text = decode(mark + data)
    assert text.encode() == mark + data if text else b"\0" in mark + data


@given(st.text(st.characters(codec="utf-8", min_codepoint=1)), st.integers(8, 20))
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_stream_may_be_cut_within_a_character(encoding, text, cut):
    data = text.encode(encoding)
    _, pieces = decode_stream(data[:cut], (bytes([byte]) for byte in data[cut:]))
    assert "".join(pieces) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_document_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "f").write_bytes("- [ ] charge five € for it\r\nand more\r".encode(encoding))
    assert read_document(tmp_path / "f") == "- [ ] charge five € for it\nand more\n"


def test_what_is_no_document_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "binary").write_bytes(b"\x7fELF\0\0\1")
    (tmp_path / "huge").write_bytes(b"x" * 2_000_000)
    for name, kind in {
        "pipe": InvalidArgumentError,
        "binary": InvalidArgumentError,
        "huge": LimitExceededError,
        "absent": NotFoundError,
    }.items():
        with pytest.raises(kind, match=name):
            read_document(tmp_path / name)


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_a_stray_byte_garbles_no_other_character(tmp_path, mark):
    (file := tmp_path / "TASKS.md").write_bytes(mark + "Zoë".encode() + b"\x92s")
    assert read_document(file) == "Zo\u00eb\u2019s"
