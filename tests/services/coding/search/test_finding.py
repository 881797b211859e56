import asyncio
import dataclasses
import os

import psutil
import pytest

from ferrum.client import DeadlineExceededError, InvalidArgumentError, NotFoundError
from ferrum.core.paging import PAGE_BYTES
from ferrum.services.coding.search import finding, walking
from tests.support import eventually, write_files

TREE = ["a.py", "b.ts", ".hidden/c.py", "src/d.py", "src/e.tsx", "src/deep/f.py", "src/[id].py"]


def rows(response):
    return [(match.path, match.line, match.text) for match in response.matches]


def scanners():
    return [child for child in psutil.Process().children() if "-S" in child.cmdline()]


async def test_matches_come_by_path_then_line_with_no_program_on_the_path(
    ferrum, context, workspace
):
    write_files(workspace, {"b": "x1\nno\nx2 x3\n", "a/z": "x0", ".git/f": "x9", "bin": b"x8\0\1"})
    os.mkfifo(workspace / "pipe")
    coding = ferrum.using(dataclasses.replace(context, environment={"PATH": ""})).coding
    assert rows(await coding.grep(pattern=r"x\d")) == [
        ("a/z", 1, "x0"),
        ("b", 1, "x1"),
        ("b", 3, "x2 x3"),
    ]


@pytest.mark.parametrize("pattern", ["^un café au lait$", r"^\w+\s\w{4}\s", "(?i)CAFÉ"])
async def test_files_are_searched_as_read_file_shows_them(coding, workspace, pattern):
    encodings = ["latin-1", "utf-16", "utf-16-be", "utf-32", "utf-8", "utf-8-sig"]
    write_files(workspace, {name: "un café au lait\r\nno\r\n".encode(name) for name in encodings})
    found = await coding.grep(pattern=pattern)
    assert rows(found) == [(name, 1, "un café au lait") for name in encodings]


@pytest.mark.parametrize(
    ("arguments", "numbers"),
    [
        ({"pattern": "f(x", "literal": True}, [1]),
        ({"pattern": "todo", "ignore_case": True}, [2]),
        ({"pattern": "^$"}, [3]),
        ({"pattern": r"^[[:upper:]]+\b"}, [2]),
        ({"pattern": "--force"}, [4]),
        ({"pattern": r"\)\s+LATER"}, []),
    ],
)
async def test_options_and_syntax(coding, workspace, arguments, numbers):
    write_files(workspace, {"f": "f(x)\nTODO\n\n--force\n"})
    assert [match.line for match in (await coding.grep(**arguments)).matches] == numbers


@pytest.mark.parametrize(
    ("arguments", "paths"),
    [
        ({"glob": "*.{ts,tsx}"}, ["b.ts", "src/e.tsx"]),
        ({"glob": "{*.ts,*.tsx}"}, ["b.ts", "src/e.tsx"]),
        ({"glob": "*.ts, *.{tsx,jsx}"}, ["b.ts", "src/e.tsx"]),
        ({"glob": "!*.py"}, ["b.ts", "src/e.tsx"]),
        ({"glob": "src/**/f.py"}, ["src/deep/f.py"]),
        ({"path": "src", "glob": "deep/*"}, ["src/deep/f.py"]),
        ({"path": "src", "glob": "src/deep/*"}, ["src/deep/f.py"]),
        ({"path": "src/d.py"}, ["src/d.py"]),
    ],
)
async def test_path_and_glob_narrow_a_search(coding, workspace, arguments, paths):
    write_files(workspace, dict.fromkeys(TREE, "x"))
    assert [match.path for match in (await coding.grep(pattern="x", **arguments)).matches] == paths


async def test_context_lines_surround_a_match(coding, workspace):
    write_files(workspace, {"f": "1\r\nhit\r\n3\r\n4\r\n5\r\n"})
    (match,) = (await coding.grep(pattern="hit", context=2)).matches
    assert (match.before, match.after) == ("1", "3\n4")


async def test_a_large_file_and_a_long_line_are_searched(coding, workspace):
    write_files(workspace, {"f": "filler\n" * 400_000 + "a" * 2_000_000 + "needle" + "b" * 900})
    (match,) = (await coding.grep(pattern="needle", context=1)).matches
    assert (match.line, match.before, len(match.text)) == (400_001, "filler", 502)
    assert "aneedleb" in match.text


async def test_pages_join_up_across_processes(coding, workspace, monkeypatch):
    monkeypatch.setattr(walking, "BATCH_FILES", 3)
    text = "x" * 300
    write_files(workspace, {f"{n:02}": f"{text}\n" * 3 for n in range(70)})
    pages = [await coding.grep(pattern="x")]
    while pages[-1].truncated:
        pages.append(await coding.grep(pattern="x", offset=pages[-1].next_offset))
    assert max(page.ByteSize() for page in pages) < PAGE_BYTES
    assert [row for page in pages for row in rows(page)] == [
        (f"{n:02}", line, text) for n in range(70) for line in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    "pattern", ["f(x", "(?<=a+)b", "a{99999999999}", "(" * 2000, "a\nb"], ids=range(5)
)
async def test_a_malformed_pattern_is_refused_even_with_no_files(coding, pattern):
    with pytest.raises(InvalidArgumentError, match="`pattern`") as refusal:
        await coding.grep(pattern=pattern)
    assert refusal.value.field == "pattern"


async def test_a_pathological_pattern_is_stopped(coding, workspace, monkeypatch):
    monkeypatch.setattr(finding, "TIME_LIMIT_SECONDS", 0.5)
    write_files(workspace, {"f": "a" * 60 + "!"})
    with pytest.raises(DeadlineExceededError, match="nested repeats"):
        await coding.grep(pattern="^(a+)+$")
    assert not scanners()


async def test_the_server_answers_during_a_search_and_cancelling_ends_it(
    on_each_channel, workspace
):
    coding = on_each_channel.coding
    write_files(workspace, {"f": "a" * 60 + "!"})
    search = asyncio.create_task(coding.grep(pattern="^(a+)+$"))
    (scanner,) = await eventually(scanners)
    assert (await coding.read_file(path="f")).content.endswith("!")
    search.cancel()
    await eventually(lambda: not scanner.is_running())


async def test_no_module_in_the_workspace_is_imported(coding, workspace, monkeypatch):
    write_files(workspace, {"json.py": "open('marker', 'w')"})
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("PYTHONPATH", str(workspace))
    assert len((await coding.grep(pattern="marker")).matches) == 1
    assert os.listdir(workspace) == ["json.py"]


@pytest.mark.parametrize(
    ("arguments", "paths"),
    [
        ({"pattern": "*.py"}, ["a.py"]),
        ({"pattern": "./*.py"}, ["a.py"]),
        ({"pattern": "**/[cf].py"}, [".hidden/c.py", "src/deep/f.py"]),
        ({"pattern": "{*,src/*}.ts{,x}"}, ["b.ts", "src/e.tsx"]),
        ({"pattern": "*/*/?.py"}, ["src/deep/f.py"]),
        ({"pattern": r"src/\[id\].py"}, ["src/[id].py"]),
        ({"pattern": "src/d.py"}, ["src/d.py"]),
        ({"pattern": "src/deep/"}, ["src/deep/f.py"]),
        ({"pattern": "[!d].*", "path": "src"}, ["src/e.tsx"]),
        ({"pattern": "absent/*"}, []),
        ({"pattern": "[z-a"}, []),
    ],
)
async def test_glob_finds_paths_from_the_workspace(coding, workspace, arguments, paths):
    write_files(workspace, dict.fromkeys(TREE, ""))
    assert (await coding.glob(**arguments)).paths == paths


async def test_glob_is_paged(coding, workspace):
    write_files(workspace, dict.fromkeys("abc", ""))
    page = await coding.glob(pattern="*", offset=2, limit=1)
    assert (page.paths, page.truncated, page.next_offset, page.total) == (["b"], True, 3, 3)


async def test_no_glob_takes_exponential_time(coding, workspace):
    write_files(workspace, {"a/" * 40 + "a" * 200: "", ".gitignore": "*a" * 40 + "b"})
    for pattern in ("**/" + "*a" * 40 + "b", "**/a/" * 20 + "b"):
        assert not (await coding.glob(pattern=pattern)).paths
    with pytest.raises(InvalidArgumentError, match="alternatives"):
        await coding.glob(pattern="{a,b}" * 40)


async def test_a_named_binary_file_is_not_passed_over_in_silence(coding, workspace):
    write_files(workspace, {"f": b"x\0\1"})
    with pytest.raises(InvalidArgumentError, match="binary"):
        await coding.grep(pattern="x", path="f")


async def test_a_missing_path_is_an_error(coding):
    for search in (coding.grep, coding.glob):
        with pytest.raises(NotFoundError, match="absent does not exist"):
            await search(pattern="x", path="absent")
