import asyncio
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnavailableError,
)
from ferrum.services.coding import lines, locks
from tests.support import write_files

EDITS = {
    "dollar signs": (b"X\n", "X", r"$$1 $& \1", b"$$1 $& \\1\n"),
    "crlf": (b"a\r\nb\r\nc\r\n", "b", "B", b"a\r\nB\r\nc\r\n"),
    "lf text, crlf file": (b"a\r\nb\r\nc\r\n", "a\nb\n", "x\ny\nz\n", b"x\r\ny\r\nz\r\nc\r\n"),
    "new line in crlf file": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "starts at a crlf": (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
    "crlf text, lf file": (b"a\nb\n", "a\r\nb", "A\r\nB", b"A\nB\n"),
    "mixed ends": (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nB\nc\n", b"a\r\nB\nc\r\nd\n"),
    "mixed ends, shifted": (b"a\r\nb\nc\r\n", "a\nb\nc\n", "b\nc\nd\n", b"b\nc\r\nd\r\n"),
    "lone cr": (b"a\rb\n", "b", "B", b"a\rB\n"),
    "no final newline": (b"a\nb", "a", "A", b"A\nb"),
    "latin-1": (b"caf\xe9\nb\n", "b", "B", b"caf\xe9\nB\n"),
    "latin-1 text": (b"caf\xe9\n", "café", "thé", b"th\xe9\n"),
    "shift-jis": (b"\x93\xfa\x81\x40\nb\n", "b", "B", b"\x93\xfa\x81\x40\nB\n"),
    "bom": (b"\xef\xbb\xbfa\n", "a", "A", b"\xef\xbb\xbfA\n"),
    "quoted bom": (b"\xef\xbb\xbfa\n", "\ufeffa", "\ufeffA", b"\xef\xbb\xbfA\n"),
    "utf-16": ("a\r\n".encode("utf-16"), "a\n", "日\n", "日\r\n".encode("utf-16")),
    "deletion": (b"a\nb\n", "a\n", "", b"b\n"),
}


@pytest.mark.parametrize(("before", "old", "new", "after"), EDITS.values(), ids=EDITS)
async def test_an_edit_keeps_every_other_byte(coding, workspace, before, old, new, after):
    (workspace / "f").write_bytes(before)
    await coding.edit_file(path="f", old_text=old, new_text=new)
    assert (workspace / "f").read_bytes() == after
    assert os.listdir(workspace) == ["f"]


async def test_replace_all_reports_its_count(coding, workspace):
    (workspace / "f").write_bytes(b"a\r\nx\r\nx\n")
    done = await coding.edit_file(path="f", old_text="x", new_text="y\nz", replace_all=True)
    assert (done.replacements, done.line) == (2, 2)
    assert (workspace / "f").read_bytes() == b"a\r\ny\r\nz\r\ny\nz\n"


REFUSALS = {
    "ambiguous": (b"x=1\nx=1\n", "x=1", "x=2", PreconditionError, r"2 times in f \(lines 1, 2\)"),
    "overlapping": (b"aaa", "aa", "b", PreconditionError, "2 times"),
    "either line end": (b"a\r\nb a\nb", "a\nb", "c", PreconditionError, "2 times"),
    "empty old text": (b"a\n", "", "Z", InvalidArgumentError, "old_text"),
    "no change": (b"a\n", "a", "a", InvalidArgumentError, "are the same"),
    "indentation": (
        b"# top\ndef f():\n    if a:\n        b()\n",
        "if a:\n    b()",
        "if a:\n    c()",
        PreconditionError,
        r"only in whitespace, is at line 3:\n    if a:\n        b\(\)",
    ),
    "typo": (b"x\ntotal = price * 2\n", "totl = price*2", "", PreconditionError, "2:\ntotal = "),
    "nothing like it": (b"abc\n", "12345", "", PreconditionError, "Nothing in the file"),
    "not in the encoding": (b"caf\xe9\n", "caf", "日", InvalidArgumentError, "has no '日'"),
    "binary": (b"a\0\1\2", "a", "b", InvalidArgumentError, "binary"),
    "too many": (b"a" * 200_000, "a", "b", LimitExceededError, "200,000 times"),
}


@pytest.mark.parametrize(("data", "old", "new", "kind", "message"), REFUSALS.values(), ids=REFUSALS)
async def test_a_refused_edit_changes_nothing(coding, workspace, data, old, new, kind, message):
    (workspace / "f").write_bytes(data)
    with pytest.raises(kind, match=message):
        await coding.edit_file(path="f", old_text=old, new_text=new)
    assert (workspace / "f").read_bytes() == data


async def test_a_missing_or_huge_file_cannot_be_edited(coding, workspace):
    with pytest.raises(NotFoundError):
        await coding.edit_file(path="f", old_text="a", new_text="b")
    with (workspace / "f").open("wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(LimitExceededError, match="32 MiB"):
        await coding.edit_file(path="f", old_text="a", new_text="b")


@pytest.fixture(params=["write_file", "edit_file", "apply_patch"])
def change(request, coding):
    """Turns `old` into `new` with each tool that can."""
    return {
        "write_file": lambda path: coding.write_file(path=path, content="new\n"),
        "edit_file": lambda path: coding.edit_file(path=path, old_text="old", new_text="new"),
        "apply_patch": lambda path: coding.apply_patch(
            patch=f"*** Update File: {path}\n-old\n+new"
        ),
    }[request.param]


@pytest.mark.parametrize("mode", [0o755, 0o600])
async def test_the_mode_and_an_inner_link_survive(change, workspace, mode):
    (workspace / "f").write_text("old\n")
    (workspace / "f").chmod(mode)
    os.utime(workspace / "f", (0, 0))
    (workspace / "link").symlink_to("f")
    await change("link")
    assert (workspace / "link").is_symlink()
    assert (workspace / "f").read_text() == "new\n"
    assert (workspace / "f").stat().st_mode & 0o777 == mode
    assert (workspace / "f").stat().st_mtime > 0


async def test_another_hard_link_keeps_the_old_text(change, workspace):
    (workspace / "f").write_text("old\n")
    os.link(workspace / "f", workspace / "g")
    await change("f")
    assert [(workspace / name).read_text() for name in "fg"] == ["new\n", "old\n"]


async def test_a_read_only_file_is_refused(change, workspace):
    (workspace / "f").write_text("old\n")
    (workspace / "f").chmod(0o444)
    with pytest.raises(PermissionDeniedError, match="f is read-only"):
        await change("f")
    assert (workspace / "f").read_text() == "old\n"


async def test_the_owner_survives_an_edit_by_root(coding, workspace):
    (workspace / "f").write_text("old\n")
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(workspace / "f", *owner)
    await coding.write_file(path="f", content="new\n")
    assert ((workspace / "f").stat().st_uid, (workspace / "f").stat().st_gid) == owner


async def test_a_new_file_gets_its_folders_and_exact_content(coding, workspace):
    done = await coding.write_file(path="a/b/c/f", content="é\r\nb\n")
    assert (done.path, done.created, done.size) == ("a/b/c/f", True, 6)
    assert (workspace / "a/b/c/f").read_bytes() == "é\r\nb\n".encode()


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"a\r\n", "x\ny\n", b"x\r\ny\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nC\n", b"a\r\nb\nC\r\n"),
        (b"a\n", "x\r\ny\n", b"x\r\ny\n"),
        (b"\xef\xbb\xbfa", "x", b"\xef\xbb\xbfx"),
        (b"\xef\xbb\xbfa", "\ufeffx", b"\xef\xbb\xbfx"),
        (b"caf\xe9", "thé", b"th\xe9"),
        ("a".encode("utf-16"), "x", "x".encode("utf-16")),
        (b"a\n", "", b""),
    ],
)
async def test_writing_over_a_file_keeps_its_conventions(coding, workspace, before, content, after):
    (workspace / "f").write_bytes(before)
    assert not (await coding.write_file(path="f", content=content)).created
    assert (workspace / "f").read_bytes() == after


@pytest.mark.parametrize("path", ["folder", "new/", "picture"])
async def test_only_text_files_are_written_over(coding, workspace, snapshot, path):
    write_files(workspace, {"folder/f": "", "picture": b"\x89PNG\0\1\2"})
    before = snapshot(workspace)
    with pytest.raises(InvalidArgumentError, match=r"a folder|binary"):
        await coding.write_file(path=path, content="text")
    assert snapshot(workspace) == before


@given(st.text("ab\r\n"), st.text("ab\n"))
def test_restoring_line_ends_changes_nothing_else(old, new):
    assert lines.with_ends_of(old, new, "\r\n").replace("\r", "") == new
    if "\r\r" not in old:
        assert lines.with_ends_of(old, lines.with_lf(old), "\n") == old


async def test_parallel_edits_all_land(coding, workspace):
    (workspace / "f").write_text("".join(f"old{n}\n" for n in range(10)))
    await asyncio.gather(
        *(coding.edit_file(path="f", old_text=f"old{n}", new_text=f"new{n}") for n in range(10))
    )
    assert (workspace / "f").read_text() == "".join(f"new{n}\n" for n in range(10))


EDITOR = """
import sys
from pathlib import Path
from ferrum.api.coding.v1.coding_pb2 import EditFileRequest
from ferrum.client import CallContext
from ferrum.services.coding.editing import edit_file
from ferrum.services.coding.paths import Reach

workspace, home, name = sys.argv[1:]
reach = Reach(CallContext.local([workspace]), Path(home))
print(flush=True), input()
for n in range(40):
    request = EditFileRequest(path=name, old_text="END", new_text=f"{name}{n} END")
    edit_file(request, reach, Path(home))
"""


async def test_edits_from_several_processes_all_land(workspace, home):
    (workspace / "a").write_text("END")
    (workspace / "b").symlink_to("a")
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    editors = [
        await asyncio.create_subprocess_exec(
            sys.executable, "-c", EDITOR, workspace, home, name, **pipes
        )
        for name in "ab"
    ]
    for editor in editors:
        await editor.stdout.readline()
    await asyncio.gather(*(editor.communicate(b"\n") for editor in editors))
    expected = {f"{name}{n}" for name in "ab" for n in range(40)} | {"END"}
    assert set((workspace / "a").read_text().split()) == expected
    assert sorted(os.listdir(workspace)) == ["a", "b"]


async def test_the_wait_for_a_lock_has_a_limit(coding, reach, settings, monkeypatch):
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.05)
    with (
        locks.locked(settings.folder("locks"), [reach.locate("f")]),
        pytest.raises(UnavailableError, match="has been changing f"),
    ):
        await coding.write_file(path="f", content="")
