import os

import pytest

from ferrum.client import (
    CallContext,
    InvalidArgumentError,
    NotFoundError,
    PreconditionError,
    to_json,
)
from ferrum.core.paging import PAGE_BYTES
from tests.support import git, make_repository, write_files


async def test_status_names_the_branch_and_each_change(coding, workspace):
    make_repository(workspace, {"edited": "1", "gone": "2", "old name": "3", ".gitignore": "*.log"})
    write_files(workspace, {"edited": "x", "new/é": "", "a.log": ""})
    (workspace / "gone").unlink()
    git(workspace, "mv", "old name", "new name")
    status = to_json(await coding.git_status())
    assert (status["branch"], status["commit"]) == ("main", git(workspace, "rev-parse", "HEAD"))
    assert status["entries"] == [
        {"path": "edited", "staged": "none", "unstaged": "modified"},
        {"path": "gone", "staged": "none", "unstaged": "deleted"},
        {"path": "new name", "staged": "renamed", "unstaged": "none", "old_path": "old name"},
        {"path": "new/é", "staged": "none", "unstaged": "untracked"},
    ]
    assert [entry.path for entry in (await coding.git_status(path="new")).entries] == ["new/é"]


async def test_the_tools_work_before_the_first_commit_and_detached(coding, workspace):
    git(workspace, "init", "--initial-branch=trunk")
    write_files(workspace, {"f": "text\n"})
    status = await coding.git_status()
    assert (status.branch, status.commit) == ("trunk", "")
    assert "+text" in (await coding.git_diff()).diff
    assert (await coding.git_commit(message="First")).paths == ["f"]
    git(workspace, "checkout", "--detach")
    assert (await coding.git_status()).branch == ""


async def test_outside_a_repository_the_remedy_is_named(coding):
    for call in (coding.git_status(), coding.git_diff(), coding.git_commit(message="x")):
        with pytest.raises(PreconditionError, match="not in a git repository; run `git init`"):
            await call


async def test_a_diff_has_every_change_and_applies_again(coding, workspace, snapshot):
    make_repository(workspace, {"staged": "1\n", "edited": "2\r\n", "gone": "3\n"})
    git(workspace, "config", "diff.noprefix", "true")
    git(workspace, "config", "color.ui", "always")
    write_files(workspace, {"staged": "one\n", "edited": "two\r\n", "d/new é": "new", "empty": ""})
    (workspace / "gone").unlink()
    (workspace / "d/new é").chmod(0o755)
    git(workspace, "add", "staged")
    assert (await coding.git_diff(staged=True)).diff.count("diff --git") == 1
    assert (await coding.git_diff(path="d")).diff.count("diff --git") == 1
    diff, changed = (await coding.git_diff()).diff, snapshot(workspace)
    git(workspace, "stash", "--include-untracked")
    assert (await coding.git_diff()).diff == ""
    await coding.apply_patch(patch=diff)
    assert snapshot(workspace) == changed


async def test_status_and_diff_write_nothing_in_the_repository(coding, workspace, snapshot):
    make_repository(workspace, {"touched": "same", "edited": "1"})
    write_files(workspace, {"edited": "2", "new": "3"})
    os.utime(workspace / "touched", (1, 1))
    before = snapshot(workspace / ".git")
    await coding.git_status()
    assert "touched" not in (await coding.git_diff()).diff
    assert snapshot(workspace / ".git") == before
    git(workspace, "status")
    assert snapshot(workspace / ".git") != before


async def test_latin_1_and_binary_changes_are_shown(coding, workspace):
    make_repository(workspace, {"latin": b"caf\xe9\n", "picture": b"\0\1"})
    write_files(workspace, {"latin": b"th\xe9\n", "picture": b"\0\2", "utf": "日\n"})
    diff = (await coding.git_diff()).diff
    assert "-café\n+thé\n" in diff
    assert "+日\n" in diff
    assert "Binary files" in diff


async def test_a_base_is_a_commit_and_never_an_option(coding, workspace):
    make_repository(workspace, {"f": "1\n"})
    write_files(workspace, {"f": "2\n"})
    await coding.git_commit(message="Two")
    assert "-1\n+2\n" in (await coding.git_diff(base="HEAD~1")).diff
    for base in ("absent", "--output=marker", "HEAD:f"):
        with pytest.raises(NotFoundError, match="no branch, tag or commit"):
            await coding.git_diff(base=base)


async def test_long_results_are_paged(coding, workspace):
    make_repository(workspace, {})
    write_files(
        workspace, {f"{n:03}": "text\n" for n in range(600)} | {"long": "x" * 99_000 + "\n"}
    )
    first = await coding.git_status()
    second = await coding.git_status(offset=first.next_offset)
    assert (first.truncated, len(first.entries) + len(second.entries)) == (True, 601)
    pages = [await coding.git_diff()]
    while pages[-1].truncated:
        pages.append(await coding.git_diff(offset=pages[-1].next_offset))
    assert sum(page.diff.count("+text\n") for page in pages) == 600
    assert "line cut" in pages[-1].diff
    assert max(len(page.diff) for page in pages) < PAGE_BYTES + 100


async def test_a_root_inside_a_repository_sees_and_commits_only_itself(ferrum, workspace, environ):
    make_repository(workspace, {"app/f": "1\n", "private": "secret\n", "moved": "secret too\n"})
    write_files(workspace, {"app/f": "2\n", "private": "secret 2\n", "untracked": "secret"})
    git(workspace, "add", "private")
    git(workspace, "mv", "moved", "app/arrived")
    coding = ferrum.using(CallContext.local([workspace / "app"], environ)).coding
    status = await coding.git_status()
    assert [(entry.path, entry.old_path) for entry in status.entries] == [
        ("arrived", ""),
        ("f", ""),
    ]
    diff = (await coding.git_diff()).diff
    assert "--- a/f\n" in diff
    assert not any(name in diff for name in ("private", "moved", "untracked"))
    assert (await coding.git_commit(message="App")).paths == ["arrived", "f"]
    assert git(workspace, "diff", "--cached", "--name-only").split() == ["moved", "private"]


async def test_a_path_finds_a_repository_below_the_root(coding, workspace):
    write_files(make_repository(workspace / "project", {"f": "1\n"}), {"f": "2\n"})
    assert (await coding.git_status(path="project")).entries[0].path == "project/f"
    assert "--- a/project/f\n" in (await coding.git_diff(path="project")).diff
    assert (await coding.git_commit(message="Two", workspace="project")).paths == ["f"]


async def test_a_name_that_is_too_long_is_the_request_s_fault(coding, workspace):
    make_repository(workspace, {"a": "a"})
    with pytest.raises(InvalidArgumentError, match="too long"):
        await coding.git_status(path="x" * 300)
