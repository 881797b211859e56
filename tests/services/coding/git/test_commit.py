import asyncio
import os
import subprocess

import pytest

from ferrum.client import (
    CallContext,
    InvalidArgumentError,
    PermissionDeniedError,
    PreconditionError,
    UnavailableError,
)
from ferrum.services.coding.git import index
from tests.support import eventually, git, make_repository, require_program, write_files


@pytest.fixture
def configure_user(environ, workspace):
    file = f"{environ['HOME']}/.gitconfig"
    return lambda key, value: git(workspace, "config", "--file", file, key, value)


def program(path, script):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)
    return str(path)


async def test_without_paths_every_change_is_committed(coding, workspace):
    make_repository(workspace, {"edited": "1", "gone": "2", "was_file": "3", ".gitignore": "*.log"})
    (workspace / "gone").unlink()
    (workspace / "was_file").unlink()
    write_files(workspace, {"edited": "x", "was_file/new": "", "a.log": ""})
    message = "--amend $(date)\n\n# not a comment"
    done = await coding.git_commit(message=message)
    assert (done.commit, done.branch) == (git(workspace, "rev-parse", "HEAD"), "main")
    assert done.paths == ["edited", "gone", "was_file", "was_file/new"]
    assert git(workspace, "log", "-1", "--format=%an%n%B") == f"Test\n{message}"
    assert git(workspace, "status", "--porcelain") == ""


async def test_a_dot_stages_nothing_from_dot_git(coding, workspace):
    write_files(make_repository(workspace, {}), {"f": ""})
    await coding.git_commit(message="All", paths=["."])
    assert git(workspace, "ls-files") == "f"


async def test_paths_are_literal_and_other_staged_changes_stay_staged(coding, workspace):
    make_repository(workspace, {"removed/f": "1", "same": "2"})
    write_files(workspace, {"*": "", "-n": "", "other": "", "staged": ""})
    (workspace / "link").symlink_to("other")
    git(workspace, "add", "staged")
    git(workspace, "rm", "removed/f")
    done = await coding.git_commit(message="Some", paths=["*", "-n", "link", "removed/f", "same"])
    assert done.paths == ["*", "-n", "link", "removed/f"]
    assert git(workspace, "status", "--porcelain").split("\n") == ["A  staged", "?? other"]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"message": " \n"}, InvalidArgumentError, "blank"),
        ({"paths": [""]}, InvalidArgumentError, "empty"),
        ({"paths": ["same"]}, PreconditionError, "nothing to commit in same"),
        ({"paths": [".git/config"]}, PreconditionError, "nothing to commit"),
        ({"paths": ["new", "typo"]}, PreconditionError, "typo doesn't exist"),
        ({"paths": ["new", "a.log"]}, PreconditionError, "a.log .* is ignored"),
        ({"paths": ["../outside"]}, PermissionDeniedError, "outside"),
        ({}, PreconditionError, "failed to sign"),
    ],
)
async def test_a_failed_commit_leaves_the_index_as_it_was(
    coding, workspace, configure_user, arguments, kind, message
):
    make_repository(workspace, {"same": "", ".gitignore": "*.log"})
    write_files(workspace, {"new": "", "staged": "1", "a.log": ""})
    git(workspace, "add", "staged")
    write_files(workspace, {"staged": "2"})
    configure_user("commit.gpgSign", "true")
    configure_user("gpg.program", "false")
    before = (workspace / ".git/index").read_bytes()
    with pytest.raises(kind, match=message):
        await coding.git_commit(**{"message": "Try"} | arguments)
    assert (workspace / ".git/index").read_bytes() == before
    assert git(workspace, "rev-list", "--count", "HEAD") == "1"
    assert not list(workspace.glob(".git/*.lock"))


async def test_a_cancelled_commit_leaves_no_lock(
    on_each_channel, workspace, tmp_path, configure_user
):
    coding = on_each_channel.coding
    write_files(make_repository(workspace, {}), {"f": ""})
    configure_user("commit.gpgSign", "true")
    configure_user("gpg.program", program(tmp_path / "slow", f"touch {tmp_path}/began; sleep 100"))
    commit = asyncio.create_task(coding.git_commit(message="Slow", paths=["f"]))
    await eventually((tmp_path / "began").exists)
    commit.cancel()
    await eventually(lambda: not list(workspace.glob(".git/*.lock")))
    assert git(workspace, "status", "--porcelain") == "?? f"


async def test_what_the_user_staged_is_committed_as_they_staged_it(coding, workspace):
    make_repository(workspace, {".gitattributes": "*.key filter=crypt", "d/.env": "private"})
    git(workspace, "config", "filter.crypt.clean", "tr a-z A-Z")
    write_files(workspace, {"d/a.key": "plain", "d/.gitignore": ".env", "other": ""})
    os.utime(workspace / "d/a.key", (1, 1))
    git(workspace, "rm", "--cached", "d/.env")
    git(workspace, "add", "d/a.key", "other")
    await coding.git_commit(message="Keys", paths=["d"])
    assert git(workspace, "ls-tree", "--name-only", "HEAD:d").split() == [".gitignore", "a.key"]
    assert git(workspace, "show", "HEAD:d/a.key") == "PLAIN"


@pytest.mark.parametrize(
    "setup",
    [
        "update-index --split-index",
        "update-index --index-version=4",
        "sparse-checkout set --sparse-index d",
    ],
)
async def test_other_forms_of_the_index_work(coding, workspace, setup):
    git(make_repository(workspace, {"d/f": "1\n", "e/f": "1\n"}), *setup.split())
    write_files(workspace, {"d/f": "2\n", "d/new": "3\n", "staged": ""})
    git(workspace, "add", "staged")
    assert (await coding.git_diff()).diff.count("diff --git") == 3
    assert (await coding.git_commit(message="D", paths=["d"])).paths == ["d/f", "d/new"]
    assert git(workspace, "status", "--porcelain") == "A  staged"


async def test_parallel_commits_all_land(coding, workspace):
    write_files(make_repository(workspace, {}), dict.fromkeys("abc", ""))
    done = await asyncio.gather(*(coding.git_commit(message=name, paths=[name]) for name in "abc"))
    assert [commit.paths for commit in done] == [["a"], ["b"], ["c"]]
    assert git(workspace, "status", "--porcelain") == ""


async def test_the_lock_of_another_git_is_respected(coding, workspace, monkeypatch):
    monkeypatch.setattr(index, "LOCK_WAIT_SECONDS", 0.05)
    write_files(make_repository(workspace, {}), {"f": "", ".git/index.lock": ""})
    with pytest.raises(UnavailableError, match="another git command holds"):
        await coding.git_commit(message="Wait")
    assert (workspace / ".git/index.lock").exists()


async def test_a_merge_is_concluded_once_its_markers_are_gone(coding, workspace, environ):
    make_repository(workspace, {"f": "base\n"})
    for branch in ("theirs", "ours"):
        git(workspace, "checkout", "-b", branch, "main")
        write_files(workspace, {"f": f"{branch}\n"})
        git(workspace, "commit", "-am", branch)
    subprocess.run(["git", "merge", "theirs"], cwd=workspace, env=environ, capture_output=True)
    assert "+<<<<<<<" in (await coding.git_diff()).diff
    with pytest.raises(PreconditionError, match="f still has conflict markers"):
        await coding.git_commit(message="Merge")
    write_files(workspace, {"f": "both\n", "g": ""})
    with pytest.raises(PreconditionError, match="committed whole"):
        await coding.git_commit(message="Merge", paths=["g"])
    assert (await coding.git_commit(message="Merge", paths=["f"])).paths == ["f"]
    assert git(workspace, "rev-parse", "HEAD^2") == git(workspace, "rev-parse", "theirs")


@pytest.mark.parametrize("folder", [".git/hooks", ".husky"])
async def test_hooks_are_skipped_and_named(coding, workspace, tmp_path, folder):
    make_repository(workspace, {})
    hooks = [
        "pre-commit",
        "commit-msg",
        "post-commit",
        "post-index-change",
        "reference-transaction",
    ]
    if folder == ".husky":
        git(workspace, "config", "core.hooksPath", folder)
    for hook in hooks:
        program(workspace / folder / hook, f"echo {hook} >> {tmp_path}/marker")
    write_files(workspace, {"f": "1"})
    assert (await coding.git_commit(message="One")).skipped_hooks == hooks
    assert not (tmp_path / "marker").exists()
    write_files(workspace, {"f": "2"})
    git(workspace, "commit", "-am", "Two")
    assert set((tmp_path / "marker").read_text().split()) == set(hooks)


async def test_a_file_that_needs_the_repositorys_filter_is_refused(coding, workspace, tmp_path):
    make_repository(workspace, {".gitattributes": "*.key filter=crypt", "a.key": "1"})
    clean = program(tmp_path / "clean", f"touch {tmp_path}/marker; cat")
    git(workspace, "config", "filter.crypt.clean", clean)
    git(workspace, "config", "filter.crypt.required", "true")
    write_files(workspace, {"a.key": "2", "plain": ""})
    assert (await coding.git_status()).skipped_settings == ["filter.crypt.clean"]
    assert "+2" in (await coding.git_diff()).diff
    with pytest.raises(PreconditionError, match=r"a\.key needs the filter 'crypt'"):
        await coding.git_commit(message="Key")
    assert (await coding.git_commit(message="Plain", paths=["plain"])).paths == ["plain"]
    assert not (tmp_path / "marker").exists()
    git(workspace, "add", "a.key")
    assert (tmp_path / "marker").exists()


async def test_lfs_works_from_the_users_configuration_and_is_refused_without(
    coding, workspace, environ
):
    require_program("git-lfs")
    write_files(
        make_repository(workspace, {".gitattributes": "*.bin filter=lfs"}), {"a.bin": "big"}
    )
    with pytest.raises(PreconditionError, match="run `git lfs install`"):
        await coding.git_commit(message="Big")
    subprocess.run(["git", "lfs", "install"], cwd=workspace, env=environ, capture_output=True)
    assert (await coding.git_commit(message="Big")).skipped_hooks == ["post-commit"]
    assert git(workspace, "show", "HEAD:a.bin").startswith("version https://git-lfs")
    assert not (await coding.git_status()).entries


async def test_commits_are_signed_by_the_users_program(coding, workspace, tmp_path, configure_user):
    key = tmp_path / "key"
    subprocess.run(
        [require_program("ssh-keygen"), "-qN", "", "-t", "ed25519", "-f", key], check=True
    )
    write_files(make_repository(workspace, {}), {"f": ""})
    configure_user("commit.gpgSign", "true")
    configure_user("gpg.format", "ssh")
    configure_user("user.signingKey", str(key))
    git(workspace, "config", "gpg.ssh.program", "false")
    assert (await coding.git_commit(message="Signed")).skipped_settings == ["gpg.ssh.program"]
    assert "BEGIN SSH SIGNATURE" in git(workspace, "cat-file", "commit", "HEAD")


async def test_a_submodule_is_committed_inside_and_then_recorded(ferrum, workspace, environ):
    library = make_repository(workspace.with_name("library"), {"f": "1"})
    make_repository(workspace, {})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    git(workspace, "init", "scratch")
    write_files(workspace, {"lib/f": "2"})
    done = await ferrum.coding.git_commit(message="Add")
    assert (done.paths, done.skipped_repositories) == ([".gitmodules", "lib"], ["lib", "scratch"])
    inside = ferrum.using(CallContext.local([workspace / "lib"], environ)).coding
    inner = await inside.git_commit(message="Inner")
    assert f"+Subproject commit {inner.commit}" in (await ferrum.coding.git_diff()).diff
    await ferrum.coding.git_commit(message="Record", paths=["lib"])
    assert git(workspace, "rev-parse", "HEAD:lib") == inner.commit


async def test_a_linked_worktree_commits_to_its_own_branch(coding, workspace):
    main = make_repository(workspace.with_name("main"), {"f": "1"})
    git(main, "worktree", "add", "-b", "side", workspace)
    write_files(workspace, {"f": "2"})
    done = await coding.git_commit(message="Side")
    assert (done.branch, done.commit) == ("side", git(main, "rev-parse", "side"))
    assert git(main, "status", "--porcelain") == git(workspace, "status", "--porcelain") == ""
