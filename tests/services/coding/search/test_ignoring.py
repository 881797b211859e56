import asyncio
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ferrum.services.coding.search.walking import Walk
from tests.support import git, make_repository, write_files


async def found(coding, **arguments):
    paths = [match.path for match in (await coding.grep(pattern="^x", **arguments)).matches]
    listed = (await coding.glob(pattern="**", **arguments)).paths
    assert [path for path in listed if ".gitignore" not in path] == paths
    return paths


async def test_rules_hold_outside_a_repository_and_as_people_save_them(coding, workspace):
    write_files(workspace, dict.fromkeys(["a.log", "keep.log", "build/f", "src/b.log"], "x"))
    write_files(workspace, {".gitignore": "\ufeff*.log\r\n!keep.log\r\nbuild/\r\n"})
    assert await found(coding) == ["keep.log"]
    assert await found(coding, path="src") == []
    assert await found(coding, path="build") == ["build/f"]
    assert len(await found(coding, include_ignored=True)) == 4


async def test_rules_come_from_the_whole_repository_but_not_from_an_outer_one(coding, workspace):
    make_repository(workspace.parent, {".gitignore": "*.log\n/workspace/top\n"})
    write_files(workspace.parent, {".git/info/exclude": "private\n"})
    make_repository(workspace / "inner", {"b.log": "x"})
    write_files(workspace, dict.fromkeys(["a.log", "top", "private", "kept"], "x"))
    assert await found(coding) == ["inner/b.log", "kept"]


async def test_a_pipe_in_place_of_an_ignore_file_is_passed_over(coding, workspace):
    os.mkfifo(workspace / ".gitignore")
    write_files(workspace, {"f": "x"})
    assert await found(coding) == ["f"]


FILES = [
    f"{folder}{name}"
    for folder in ("", "a/", "a/b/", "a/b/a/", "c.x/")
    for name in ("f", "f.x", "g.y", ".x", "f.x.y", "#", "f ")
]
SEGMENTS = ["a", "b", "f", "*", "**", "*.x", "?.y", "f*", "[fg].*", "[!f]*", "*.[x-y]", "c.x"]
SEGMENTS += ["\\#", "#", "f\\ ", "f ", "*.*.y", "[[:alpha:]]"]
rules = st.builds(
    lambda sign, lead, segments, trail: sign + lead + "/".join(segments) + trail,
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/"]),
    st.lists(st.sampled_from(SEGMENTS), min_size=1, max_size=3),
    st.sampled_from(["", "", "/"]),
)


@pytest.mark.long
@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(outer=st.lists(rules, max_size=5), inner=st.lists(rules, max_size=3))
def test_the_same_files_are_ignored_as_by_git(workspace, reach, outer, inner):
    if not (workspace / ".git").exists():
        write_files(make_repository(workspace, {}), dict.fromkeys(FILES, ""))
    write_files(workspace, {".gitignore": "\n".join(outer), "a/.gitignore": "\n".join(inner)})

    async def walk():
        return {path async for batch in Walk(workspace, reach).batches() for path in batch}

    listed = git(workspace, "ls-files", "-z", "--others", "--exclude-standard")
    assert asyncio.run(walk()) == set(listed.split("\0")[:-1])
