import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from ferrum.client import FerrumError, NotFoundError
from ferrum.engines import packs, parcels
from tests.support import git, make_repository, write_files


@pytest.fixture
def post(settings):
    with closing(parcels.Parcels(settings)) as post:
        yield post


def contents(folder):
    files = (path for path in folder.rglob("*") if ".git" not in path.parts and not path.is_dir())
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in files
    }


def stored_bytes(home):
    with closing(sqlite3.connect(home / "db/parcels.sqlite3")) as database:
        return database.execute("SELECT sum(length(content)) FROM pieces").fetchone()[0]


async def test_a_repository_arrives_as_it_was_without_what_git_ignores(post, workspace, context):
    make_repository(workspace, {"kept": "1", "gone": "2", "changed": "3", ".gitignore": ".env"})
    (workspace / "gone").unlink()
    (workspace / "link").symlink_to("kept")
    write_files(workspace, {"changed": b"\r\n\xff", "new dir/ü\n": "4", ".env": "KEY=1"})
    expected, status = contents(workspace), git(workspace, "status", "--porcelain")
    objects = git(workspace, "count-objects")

    parcel = await post.send(context)

    assert git(workspace, "count-objects") == objects
    shutil.rmtree(workspace)
    del expected[".env"]
    for _ in ("fetched", "cached"):
        async with post.opened(parcel, context, []) as there:
            assert contents(there.roots[0]) == expected
            assert git(there.roots[0], "status", "--porcelain") == status
        assert not there.roots[0].exists()


async def test_sending_again_costs_only_what_has_changed(post, workspace, context, home):
    make_repository(workspace, {"large": os.urandom(200_000)})
    first = await post.send(context)
    write_files(workspace, {"small": "1"})
    git(workspace, "add", "small")
    git(workspace, "commit", "--message=Second")
    write_files(workspace, {"loose": "2"})
    second = await post.send(context)
    git(workspace, "reset", "--hard", "HEAD~")
    earlier = await post.send(context, git(workspace, "rev-parse", "HEAD"))

    assert (earlier, stored_bytes(home) // 10_000) == (first, 20)
    async with post.opened(second, context, []) as there:
        assert git(there.roots[0], "log", "--format=%s").split() == ["Second", "Start"]
        assert sorted(contents(there.roots[0])) == ["large", "loose", "small"]


@pytest.mark.parametrize("files", [{}, {"a/b": "1"}])
async def test_a_plain_folder_travels_too(post, workspace, context, files):
    write_files(workspace, files)
    async with post.opened(await post.send(context), context, []) as there:
        assert contents(there.roots[0]) == contents(workspace)
        assert not (there.roots[0] / ".git").exists()


async def test_only_a_clone_of_the_same_history_lends_its_toolchain(post, workspace, context):
    make_repository(workspace, {"a": "1"})
    stranger = make_repository(workspace.with_name("stranger"), {"b": "2"})
    git(workspace.parent, "clone", workspace, clone := workspace.with_name("clone"))
    parcel = await post.send(context)
    for lenders, lender in (([stranger], None), ([stranger, clone], clone)):
        async with post.opened(parcel, context, lenders) as there:
            assert there.origin == lender


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({".gitmodules": ""}, "submodules"),
        ({".git/lfs/objects/a": ""}, "LFS"),
        ({"a": "", "b": "", "c": ""}, "neither committed nor ignored"),
    ],
)
async def test_what_would_not_arrive_whole_is_refused(post, context, monkeypatch, files, why):
    monkeypatch.setattr(parcels, "MAX_LOOSE_FILES", 2)
    write_files(make_repository(context.roots[0], {}), files)
    with pytest.raises(FerrumError, match=why):
        await post.send(context)


async def test_the_data_folder_never_travels(post, context, home):
    with pytest.raises(FerrumError, match="own data"):
        await post.send(replace(context, roots=(home.parent,)))


async def test_a_parcel_that_nobody_uses_is_dropped(post, workspace, context, monkeypatch):
    parcel = await post.send(context, git(make_repository(workspace, {}), "rev-parse", "HEAD"))
    assert await post.packs.drop_unused() == 0
    monkeypatch.setattr(packs, "KEPT_SECONDS", 0)
    assert await post.packs.drop_unused() == 1
    for name in (parcel, "../:--all:"):
        with pytest.raises(NotFoundError):
            await post.opened(name, context, []).__aenter__()
