import dataclasses
import os

import pytest

from ferrum.client import (
    CallContext,
    FerrumError,
    InvalidArgumentError,
    PermissionDeniedError,
    PreconditionError,
)
from tests.support import git, make_repository, write_files

WRITERS = {
    "write_file": lambda path: {"path": path, "content": "new\n"},
    "write_test": lambda path: {"path": path, "content": "new\n"},
    "edit_file": lambda path: {"path": path, "old_text": "secret", "new_text": "new"},
    "apply_patch": lambda path: {"patch": f"*** Update File: {path}\n-secret\n+new\n"},
}
TOOLS = WRITERS | {
    "read_file": lambda path: {"path": path},
    "list_dir": lambda path: {"path": os.path.dirname(path) or path},
    "grep": lambda path: {"pattern": "secret", "path": path},
    "glob": lambda path: {"pattern": f"{path}/*"},
}


def rooted(ferrum, environ, *roots):
    return ferrum.using(CallContext.local(roots, environ)).coding


@pytest.mark.parametrize("tool", TOOLS)
async def test_no_path_leaves_the_roots(coding, workspace, snapshot, tool):
    outside = workspace.with_name("workspace-other")
    write_files(outside, {"f": "secret\n"})
    (workspace / "file_link").symlink_to(outside / "f")
    (workspace / "folder_link").symlink_to(outside)
    (workspace / "dangling").symlink_to(outside / "new")
    before = snapshot(outside)
    for path in ("../workspace-other/f", f"{outside}/f", "file_link", "folder_link/f", "dangling"):
        with pytest.raises(PermissionDeniedError, match="outside the workspace roots"):
            await getattr(coding, tool)(**TOOLS[tool](path))
    assert snapshot(outside) == before


@pytest.mark.parametrize("way", ["loop/../out/f", "absent/../loop/../out/f", "absent/../out/f"])
async def test_a_loop_of_links_hides_no_way_out(coding, workspace, way):
    write_files(workspace.parent, {"outside/f": "secret"})
    (workspace / "loop").symlink_to("loop")
    (workspace / "out").symlink_to("../outside")
    with pytest.raises((InvalidArgumentError, PermissionDeniedError)):
        await coding.read_file(path=way)


async def test_searches_follow_no_link_out(coding, workspace):
    write_files(workspace.parent, {"outside/f": "secret", "workspace/real": "secret"})
    (workspace / "folder").symlink_to("../outside")
    (workspace / "file").symlink_to("../outside/f")
    (workspace / "inner").symlink_to("real")
    assert [match.path for match in (await coding.grep(pattern="secret")).matches] == ["real"]
    assert (await coding.glob(pattern="**")).paths == ["inner", "real"]


async def test_a_symlinked_root_works_in_either_spelling(on_each_channel, workspace, environ):
    ferrum = on_each_channel
    make_repository(workspace, {"f": "text"})
    link = workspace.with_name("link")
    link.symlink_to(workspace)
    coding = rooted(ferrum, environ, link)
    for root in (link, workspace):
        assert (await coding.read_file(path=f"{root}/f")).content == "text"
        assert (await coding.glob(pattern=f"{root}/*")).paths == ["f"]
        assert (await coding.git_status(path=str(root))).branch == "main"


@pytest.mark.parametrize(("stored", "asked"), [("e\u0301", "\xe9"), ("\xe9", "e\u0301")])
async def test_accents_match_composed_or_not(coding, workspace, stored, asked):
    write_files(workspace, {f"{stored}/{stored}.txt": "old"})
    await coding.write_file(path=f"{asked}/{asked}.txt", content="new")
    assert (await coding.read_file(path=f"{asked}/{asked}.txt")).content == "new"
    assert (await coding.glob(pattern=f"**/{asked}*")).paths == [f"{stored}/{stored}.txt"]


async def test_with_several_roots_only_a_relative_path_needs_a_workspace(
    ferrum, workspace, environ
):
    other = workspace.with_name("other")
    write_files(workspace.parent, {"workspace/f": "one", "other/f": "two"})
    coding = rooted(ferrum, environ, workspace, other)
    with pytest.raises(InvalidArgumentError, match="set `workspace`"):
        await coding.read_file(path="f")
    assert (await coding.read_file(path="f", workspace="other")).content == "two"
    assert (await coding.read_file(path=f"{other}/f")).content == "two"
    assert (await coding.glob(pattern="*", path=str(other))).paths == ["f"]


async def test_a_root_that_was_removed_is_not_made_again(coding, workspace):
    workspace.rmdir()
    with pytest.raises(FerrumError, match="no longer exists"):
        await coding.write_file(path="f", content="")
    assert not workspace.exists()


async def test_without_a_root_the_remedy_is_named(ferrum, context, workspace):
    coding = ferrum.using(dataclasses.replace(context, roots=())).coding
    for path in ("f", f"{workspace}/f"):
        with pytest.raises(PreconditionError, match="--root"):
            await coding.read_file(path=path)


@pytest.mark.parametrize("tool", WRITERS)
async def test_file_tools_do_not_write_inside_dot_git(coding, workspace, tool):
    make_repository(workspace, {})
    git(workspace, "init", "--quiet", "--separate-git-dir=store", "inner")
    (workspace / "alias").symlink_to(".git")
    names = [".git/config", ".GIT/config", "a/.Git/hooks/x", "alias/config", "a/../.git/x"]
    for path in [*names, "inner/.git", "store/config", ".git./x", "GIT~1/x", ".g\u200cit/x"]:
        with pytest.raises(PermissionDeniedError, match=r"inside \.git"):
            await getattr(coding, tool)(**WRITERS[tool](path))


async def test_names_that_only_begin_like_dot_git_are_ordinary(coding):
    for path in (".gitignore", ".github/ci.yml", "a.git/b"):
        assert (await coding.write_file(path=path, content="")).created


@pytest.mark.parametrize("tool", TOOLS)
async def test_the_data_folder_is_out_of_reach_under_a_root(ferrum, home, environ, tool):
    write_files(home, {"f": "secret\n"})
    for root, path in ((home.parent, "data/f"), (home.parent, "DATA/f"), (home, "f")):
        with pytest.raises(PermissionDeniedError, match="data folder"):
            await getattr(rooted(ferrum, environ, root), tool)(**TOOLS[tool](path))


async def test_the_data_folder_shows_in_no_result(ferrum, home, environ):
    make_repository(home.parent, {})
    write_files(home.parent, {"data/f": "secret\n", "mine": "plain\n"})
    coding = rooted(ferrum, environ, home.parent)
    assert not (await coding.grep(pattern="secret")).matches
    assert not (await coding.glob(pattern="**/f")).paths
    assert "data" not in [entry.name for entry in (await coding.list_dir()).entries]
    assert [entry.path for entry in (await coding.git_status()).entries] == ["mine"]
    assert "secret" not in (await coding.git_diff()).diff
    assert (await coding.git_commit(message="All")).paths == ["mine"]


async def test_a_root_inside_the_data_folder_is_in_reach(ferrum, home, environ):
    coding = rooted(ferrum, environ, make_repository(home / "clones" / "one", {}))
    await coding.write_file(path="d/f", content="text")
    assert (await coding.grep(pattern="text")).matches[0].path == "d/f"
    assert (await coding.git_commit(message="Add")).paths == ["d/f"]


@pytest.mark.parametrize("tool", [*WRITERS, "read_file", "grep"])
@pytest.mark.parametrize("path", ["test_pipe", "file/test_a", "test_" + "x" * 300])
async def test_an_unusable_path_gets_a_clear_error(coding, workspace, tool, path):
    os.mkfifo(workspace / "test_pipe")
    (workspace / "file").touch()
    with pytest.raises(FerrumError, match=r"is a pipe|uses a file as if|too long"):
        await getattr(coding, tool)(**TOOLS[tool](path))
