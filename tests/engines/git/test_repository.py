import asyncio
import dataclasses
import shutil

import psutil
import pytest

from ferrum.client import (
    DeadlineExceededError,
    LimitExceededError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.engines.git import Git, process
from tests.support import eventually, git, make_repository, write_files


async def test_work_is_cloned_fetched_and_merged(workspace, context, tmp_path):
    make_repository(workspace, {"d/f": "1"})
    origin = await Git.open(workspace / "d", context)
    assert origin.top == workspace
    await origin.run("clone", str(workspace), str(tmp_path / "clone"))
    clone = await Git.open(tmp_path / "clone", context)
    await clone.run("commit", "--allow-empty", "--file=-", stdin=b"Work")
    await origin.run("fetch", str(clone.top), "main:task")
    await origin.run("merge", "task")
    assert await origin.text("log", "--format=%s") == "Work\nStart"


async def test_a_failure_carries_gits_message(workspace, context):
    repository = await Git.open(make_repository(workspace, {}), context)
    assert not await repository.succeeds("show", "absent")
    with pytest.raises(PreconditionError, match=r"git show failed: .*'absent': unknown revision"):
        await repository.run("show", "absent")
    with pytest.raises(ValueError, match="only -c"):
        await repository.run("-C", "..", "status")


async def test_a_missing_git_is_named(workspace, context):
    with pytest.raises(PreconditionError, match="git is not on the PATH"):
        await Git.open(workspace, dataclasses.replace(context, environment={"PATH": ""}))


async def test_a_working_tree_set_elsewhere_is_refused(workspace, context, tmp_path):
    write_files(tmp_path, {"outside/secret": ""})
    git(make_repository(workspace, {}), "config", "core.worktree", tmp_path / "outside")
    assert "secret" in git(workspace, "status")
    with pytest.raises(PermissionDeniedError, match=r"unset core\.worktree"):
        await Git.open(workspace, context)


@pytest.mark.parametrize("way", ["file", "link", "commondir", "another's worktree"])
async def test_a_history_outside_the_roots_is_refused(workspace, context, tmp_path, way):
    outside = make_repository(tmp_path / "outside", {"secret": ""})
    git(outside, "worktree", "add", tmp_path / "tree")
    if way == "link":
        (workspace / ".git").symlink_to(outside / ".git")
    else:
        files = {
            "file": {".git": f"gitdir: {outside}/.git"},
            "commondir": {".git/HEAD": "ref: refs/heads/main", ".git/commondir": f"{outside}/.git"},
            "another's worktree": {".git": (tmp_path / "tree/.git").read_text()},
        }
        write_files(workspace, files[way])
    assert "secret" in git(workspace, "status")
    with pytest.raises(PermissionDeniedError, match="outside the roots"):
        await Git.open(workspace, context)


async def test_ordinary_files_are_not_taken_for_a_repository(workspace, context, tmp_path):
    shutil.copytree(make_repository(tmp_path / "other", {}) / ".git", workspace / "fake")
    assert git(workspace / "fake", "log", "--format=%s") == "Start"
    with pytest.raises(PreconditionError, match="not in a git repository"):
        await Git.open(workspace / "fake", context)


def stubborn(folder):
    return "-c", f"alias.hang=!trap '' TERM; echo $$ > {folder}/pid; exec sleep 100", "hang"


def has_ended(file):
    try:
        return psutil.Process(int(file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_cancelling_ends_git_and_its_children(workspace, context, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.2)
    repository = await Git.open(make_repository(workspace, {"pid": ""}), context)
    call = asyncio.create_task(repository.run(*stubborn(workspace)))
    await eventually((workspace / "pid").read_text)
    call.cancel()
    await asyncio.wait([call])
    await eventually(lambda: has_ended(workspace / "pid"))


async def test_time_and_output_are_bounded(workspace, context, monkeypatch):
    repository = await Git.open(make_repository(workspace, {}), context)
    monkeypatch.setattr(process, "MAX_OUTPUT_BYTES", 1 << 20)
    with pytest.raises(LimitExceededError, match="1 MiB"):
        await repository.run("-c", "alias.flood=!yes", "flood")
    monkeypatch.setattr(process, "TIME_LIMIT_SECONDS", 0.5)
    with pytest.raises(DeadlineExceededError, match="git was stopped"):
        await repository.run("-c", "alias.hang=!sleep 100", "hang")
