"""Each case plants a program that leaves a marker. The engine must not run it; plain git must."""

import dataclasses
import os
import shutil
import socket
import subprocess

import pytest

from ferrum.engines.git import Git
from tests.support import git, make_repository, require_program, write_files

ATTRIBUTES = "* filter=x diff=x merge=x\n"


@pytest.fixture
def planted(workspace, tmp_path):
    path = workspace.with_name("planted")
    path.write_text(f"#!/bin/sh\n: > {tmp_path}/marker\nexit 1\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def check(workspace, tmp_path, context):
    """Runs a command through the engine, and then with plain git."""

    async def run_both(*command, context=context, between=lambda: None):
        worked = await (await Git.open(workspace, context)).succeeds(*command)
        assert not (tmp_path / "marker").exists()
        between()
        quiet = {"stdin": subprocess.DEVNULL, "capture_output": True}
        subprocess.run(["git", *command], cwd=workspace, env=context.environment, **quiet)
        assert (tmp_path / "marker").exists()
        return worked

    return run_both


def changed_repository(folder):
    make_repository(folder, {".gitattributes": ATTRIBUTES, "f": "1\n"})
    write_files(folder, {"f": "2\n"})
    return folder


@pytest.mark.parametrize(
    ("key", "command", "works"),
    [
        ("core.fsmonitor", "status", True),
        ("filter.x.clean", "status", True),
        ("filter.x.process", "diff", True),
        ("filter.x.smudge", "cat-file --filters HEAD:f", True),
        ("diff.external", "diff", True),
        ("diff.x.command", "diff", True),
        ("diff.x.textconv", "log --patch", True),
        ("diff.x.textconv", "blame f", True),
        ("core.editor", "commit --allow-empty --amend", True),
        ("gpg.program", "commit --allow-empty -m x -Sabsent", False),
        ("gpg.openpgp.program", "commit --allow-empty -m x -Sabsent", False),
        ("gpg.ssh.program", "-c gpg.format=ssh commit --allow-empty -m x -Sabsent", False),
        ("gpg.ssh.defaultKeyCommand", "-c gpg.format=ssh commit --allow-empty -m x -S", False),
        ("trailer.x.cmd", "commit --allow-empty -m x --trailer x=1", True),
        ("remote.self.uploadpack", "-c remote.self.url=. fetch self", True),
    ],
)
@pytest.mark.parametrize("included", [False, True])
async def test_no_setting_runs_a_program(workspace, planted, check, key, command, works, included):
    changed_repository(workspace)
    git(workspace, "config", "include.path", "../settings")
    git(workspace, "config", *(["--file", "settings"] if included else []), key, planted)
    assert await check(*command.split()) == works


async def test_no_ssh_command_runs(workspace, planted, check):
    git(make_repository(workspace, {}), "config", "core.sshCommand", planted)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert not await check("fetch", f"ssh://127.0.0.1:{deaf.getsockname()[1]}/absent")


async def test_no_alias_runs_a_program(workspace, planted, check):
    git(make_repository(workspace, {}), "config", "alias.mine", f"!{planted}")
    assert not await check("mine")


async def test_a_worktrees_own_settings_run_no_program(workspace, planted, check):
    git(changed_repository(workspace), "config", "extensions.worktreeConfig", "true")
    git(workspace, "config", "--worktree", "filter.x.clean", planted)
    assert await check("status")


async def test_no_pager_runs_even_on_a_terminal(workspace, planted, context, tmp_path):
    git(make_repository(workspace, {}), "config", "core.pager", planted)
    assert "Start" in await (await Git.open(workspace, context)).text("log")
    assert not (tmp_path / "marker").exists()
    terminal = os.openpty()
    subprocess.run(["git", "log"], cwd=workspace, env=context.environment, stdout=terminal[1])
    for descriptor in terminal:
        os.close(descriptor)
    assert (tmp_path / "marker").exists()


async def test_no_merge_driver_runs(workspace, planted, check):
    make_repository(workspace, {".gitattributes": ATTRIBUTES, "f": "base\n"})
    for branch in ("theirs", "ours"):
        git(workspace, "checkout", "-b", branch, "main")
        write_files(workspace, {"f": f"{branch}\n"})
        git(workspace, "commit", "-am", branch)
    git(workspace, "config", "merge.x.driver", planted)
    assert not await check("merge", "theirs", between=lambda: git(workspace, "merge", "--abort"))


@pytest.mark.parametrize("key", ["core.fsmonitor", "filter.x.clean"])
@pytest.mark.parametrize("command", ["status", "add --all", "diff"])
async def test_a_nested_repositorys_settings_run_nothing(workspace, planted, check, key, command):
    innermost = changed_repository(workspace / "a" / "b")
    make_repository(workspace / "a", {})
    make_repository(workspace, {".gitmodules": '[submodule "a"]\npath = a\nignore = none\n'})
    git(innermost, "config", key, planted)
    write_files(innermost, {"f": "3\n"})
    assert await check(*command.split())


async def test_a_missing_object_is_not_fetched(workspace, planted, check):
    make_repository(workspace, {"f": "1\n"})
    blob = git(workspace, "rev-parse", "HEAD:f")
    (workspace / ".git/objects" / blob[:2] / blob[2:]).unlink()
    for key, value in {"url": ".", "promisor": "true", "uploadpack": planted}.items():
        git(workspace, "config", f"remote.origin.{key}", value)
    assert not await check("show", "HEAD:f")


async def test_an_lfs_extension_does_not_run(workspace, planted, check, environ):
    require_program("git-lfs")
    write_files(make_repository(workspace, {".gitattributes": "f filter=lfs"}), {"f": "big"})
    subprocess.run(["git", "lfs", "install"], cwd=workspace, env=environ, capture_output=True)
    git(workspace, "config", "lfs.extension.x.clean", planted)
    git(workspace, "config", "lfs.extension.x.priority", "0")
    assert not await check("add", "f")


@pytest.mark.parametrize("name", ["git", "cleaner"])
async def test_no_program_on_the_path_inside_a_root_runs(workspace, planted, check, context, name):
    changed_repository(workspace)
    variables = context.environment
    git(
        workspace,
        "config",
        "--file",
        f"{variables['HOME']}/.gitconfig",
        "filter.x.clean",
        "cleaner",
    )
    shutil.copy(planted, workspace / name)
    variables = {**variables, "PATH": f"{workspace}:.:{variables['PATH']}"}
    assert await check("status", context=dataclasses.replace(context, environment=variables))


async def test_a_global_file_inside_a_root_is_not_the_users_own(workspace, planted, check, environ):
    git(changed_repository(workspace), "config", "--file", "dotfile", "filter.x.clean", planted)
    file = f"{environ['HOME']}/.gitconfig"
    git(workspace, "config", "--file", file, "include.path", workspace / "dotfile")
    assert await check("status")


async def test_the_users_own_filter_takes_the_place_of_the_repositorys(
    workspace, planted, context, environ
):
    git(changed_repository(workspace), "config", "filter.x.clean", planted)
    git(workspace, "config", "--file", f"{environ['HOME']}/.gitconfig", "filter.x.clean", "tr 2 9")
    await (await Git.open(workspace, context)).run("add", "f")
    assert git(workspace, "show", ":f") == "9"
