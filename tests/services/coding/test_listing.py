import os

import pytest

from ferrum.client import InvalidArgumentError, NotFoundError, to_json
from tests.support import write_files


async def test_entries_have_kinds_and_sizes(coding, workspace):
    write_files(workspace, {"b.txt": "abc", "a/inner": "", ".gitignore": "*"})
    (workspace / "c").symlink_to("a")
    os.mkfifo(workspace / "d")
    assert to_json(await coding.list_dir())["entries"] == [
        {"name": ".gitignore", "kind": "file", "size": 1},
        {"name": "a", "kind": "directory"},
        {"name": "b.txt", "kind": "file", "size": 3},
        {"name": "c", "kind": "symlink"},
        {"name": "d", "kind": "other"},
    ]


async def test_a_long_listing_is_paged(coding, workspace):
    write_files(workspace, {f"d/{number:03}": "" for number in range(600)})
    first = await coding.list_dir(path="d")
    second = await coding.list_dir(path="d", offset=first.next_offset)
    assert (first.truncated, second.truncated, first.total) == (True, False, 600)
    assert [e.name for e in [*first.entries, *second.entries]] == [f"{n:03}" for n in range(600)]


async def test_a_name_that_is_not_utf_8_is_shown_with_escapes(on_each_channel, workspace):
    coding = on_each_channel.coding
    write_files(workspace, {os.fsdecode(b"caf\xe9"): "needle"})
    assert (await coding.list_dir()).entries[0].name == r"caf\xe9"
    assert (await coding.glob(pattern="*")).paths == [r"caf\xe9"]
    assert (await coding.grep(pattern="needle")).matches[0].path == r"caf\xe9"


async def test_a_file_or_a_missing_folder_is_refused(coding, workspace):
    (workspace / "f").touch()
    with pytest.raises(InvalidArgumentError, match="f is a file"):
        await coding.list_dir(path="f")
    with pytest.raises(NotFoundError):
        await coding.list_dir(path="absent")
