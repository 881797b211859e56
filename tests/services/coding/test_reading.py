import asyncio
import os
import tracemalloc

import pytest

from ferrum.client import InvalidArgumentError, LimitExceededError, NotFoundError
from ferrum.core.paging import PAGE_BYTES
from ferrum.services.coding import reading
from ferrum.services.coding.paging import LARGE_PAGE_BYTES


async def read_all(coding, path):
    pages = [await coding.read_file(path=path)]
    while pages[-1].truncated:
        last = pages[-1]
        pages.append(
            await coding.read_file(
                path=path, offset=last.next_offset, column=last.next_column or None
            )
        )
    return [page.content for page in pages]


@pytest.mark.parametrize("text", ["", "a", "a\nb\n", "a\r\nb\nc\r", "\n\n", "a\fb\u2028c\n"])
async def test_content_is_the_exact_text(coding, workspace, text):
    (workspace / "f").write_bytes(text.encode())
    page = await coding.read_file(path="f")
    assert (page.content, page.truncated, page.HasField("next_offset")) == (text, False, False)


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"]
)
async def test_other_encodings_read_as_the_same_text(coding, workspace, encoding):
    (workspace / "f").write_bytes("un café, s'il vous plait\n".encode(encoding))
    page = await coding.read_file(path="f")
    assert page.content == "un café, s'il vous plait\n"
    assert page.HasField("encoding") == (encoding != "utf-8-sig")


async def test_offset_and_limit_count_lines_from_one(coding, workspace):
    (workspace / "f").write_text("1\n2\n3\n4")
    page = await coding.read_file(path="f", offset=2, limit=2)
    assert (page.content, page.next_offset, page.total_lines) == ("2\n3\n", 4, 4)
    assert page.truncated
    assert not (await coding.read_file(path="f", offset=2, limit=3)).truncated


async def test_a_character_on_a_buffer_boundary_is_intact(coding, workspace):
    (workspace / "f").write_text("a" * 1023 + "あ\nb\n")
    assert (await coding.read_file(path="f", limit=1)).content == "a" * 1023 + "あ\n"


@pytest.mark.parametrize(("tail", "expected"), [(1, "b\n"), (2, "a\nb\n"), (9, "a\nb\n")])
async def test_tail_gives_the_last_lines(coding, workspace, tail, expected):
    (workspace / "f").write_text("a\nb\n")
    assert (await coding.read_file(path="f", tail=tail)).content == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"limit": 0}, "limit"),
        ({"offset": -1}, "offset"),
        ({"offset": 3}, "the last line is 2"),
        ({"offset": 99}, "the last line is 2"),
        ({"column": 5}, "past the end of line 1"),
        ({"tail": 1, "offset": 1}, "can't be combined"),
    ],
)
async def test_an_impossible_range_is_refused(coding, workspace, arguments, message):
    (workspace / "f").write_text("a\nb\n")
    with pytest.raises(InvalidArgumentError, match=message):
        await coding.read_file(path="f", **arguments)


async def test_pages_are_bounded_and_join_up_even_through_an_enormous_line(coding, workspace):
    text = "short\n" * 3000 + "é日" * 40_000 + "\nend"
    (workspace / "f").write_text(text)
    pages = await read_all(coding, "f")
    assert "".join(pages) == text
    assert max(len(page.encode()) for page in pages) <= PAGE_BYTES


async def test_a_huge_file_is_paged_without_being_loaded(coding, workspace):
    (workspace / "f").write_text(("x" * 98 + "é\n") * 200_000 + "last\n")
    tracemalloc.start()
    try:
        first = await coding.read_file(path="f", limit=1_000_000)
        deep = await coding.read_file(path="f", offset=200_000)
        tail = await coding.read_file(path="f", tail=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert first.truncated
    assert len(first.content.encode()) <= LARGE_PAGE_BYTES
    assert (deep.content, deep.total_lines) == ("x" * 98 + "é\nlast\n", 200_001)
    assert tail.content == "last\n"
    assert peak < 12_000_000


async def test_a_large_file_may_turn_out_to_be_latin_1(coding, workspace):
    (workspace / "f").write_bytes(b"plain\n" * 200_000 + b"caf\xe9\n")
    assert (await coding.read_file(path="f", tail=1)).content == "café\n"


async def test_the_scan_of_a_huge_file_has_a_limit(coding, workspace, monkeypatch):
    monkeypatch.setattr(reading, "MAX_SCANNED_BYTES", 2_000_000)
    (workspace / "f").write_text("line\n" * 1_000_000)
    assert (await coding.read_file(path="f", limit=1)).content == "line\n"
    with pytest.raises(LimitExceededError, match="only the first"):
        await coding.read_file(path="f", tail=1)


async def test_a_small_read_takes_no_thread(coding, workspace, monkeypatch):
    monkeypatch.delattr(asyncio, "to_thread")
    (workspace / "f").write_text("x" * 4096)
    assert len((await coding.read_file(path="f")).content) == 4096


@pytest.mark.parametrize("size", [10, 2_000_000])
async def test_a_binary_file_is_refused(coding, workspace, size):
    (workspace / "f").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(size))
    with pytest.raises(InvalidArgumentError, match="f is a binary file"):
        await coding.read_file(path="f")


async def test_what_is_not_a_file_is_named_for_what_it_is(coding, workspace):
    os.mkfifo(workspace / "pipe")
    (workspace / "folder").mkdir()
    with pytest.raises(InvalidArgumentError, match="pipe is a pipe"):
        await coding.read_file(path="pipe")
    with pytest.raises(InvalidArgumentError, match="folder is a folder"):
        await coding.read_file(path="folder")
    with pytest.raises(NotFoundError, match="absent does not exist"):
        await coding.read_file(path="absent")
