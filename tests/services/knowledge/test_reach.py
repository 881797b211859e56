import shutil

import pytest

from ferrum.client.context import OPERATOR, USE
from ferrum.client.errors import PermissionDeniedError
from tests.databases import long_on_postgres, on_sqlite_only
from tests.services.knowledge.support import Library, causes, counts
from tests.support import write_files

pytestmark = pytest.mark.usefixtures("no_parser_process")


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@pytest.fixture
def outside(workspace):
    """Its name begins with the workspace's."""
    folder = workspace.with_name("workspace-private")
    write_files(folder, {"diary.md": "axolotl diary"})
    return folder


@pytest.fixture
def owner(dispatcher, context):
    return Library.of(dispatcher, context, roots=(), scopes=frozenset({USE, OPERATOR}))


@on_sqlite_only
async def test_a_tool_indexes_nothing_outside_its_roots(library, workspace, outside):
    write_files(workspace, {"docs/a.md": "badger"})
    (workspace / "folder").symlink_to(outside)
    (workspace / "file.md").symlink_to(outside / "diary.md")
    for path in (outside, "../workspace-private", "folder", "file.md"):
        with pytest.raises(PermissionDeniedError, match="outside the workspace roots"):
            await library.add(path)
    await library.add()
    await library.add("docs")
    shutil.rmtree(workspace / "docs")
    (workspace / "docs").symlink_to(outside)
    assert "now a link" in causes(await library.sync())["docs"]
    assert await library.names() == ["a.md"]
    assert (await library.client.remove_source(path="docs")).removed == 1


@on_sqlite_only
async def test_nobody_indexes_the_data_folder(owner, home, outside):
    write_files(home, {"note.md": "badger"})
    with pytest.raises(PermissionDeniedError, match="data folder"):
        await owner.add(home / "note.md")
    await owner.add(home.parent)
    assert await owner.names() == ["diary.md"]


@on_sqlite_only
async def test_a_local_tool_searches_all_and_changes_only_its_roots(
    library, owner, outside, dispatcher, context
):
    await owner.add(outside)
    assert await Library.of(dispatcher, context, roots=()).cites("axolotl") == ["diary.md:1-1"]
    write_files(outside, {"new.md": "badger"})
    report = await library.sync()
    assert not counts(report)
    assert "outside the roots" in report.note
    with pytest.raises(PermissionDeniedError):
        await library.client.remove_source(path=str(outside))


async def test_a_token_sees_only_its_roots(owner, workspace, outside, dispatcher, context):
    write_files(workspace, {"shared.md": "axolotl"})
    await owner.add(workspace)
    await owner.add(outside)
    await owner.add(outside, library="hidden")
    scopes = frozenset({USE, OPERATOR})
    token = Library.of(dispatcher, context, principal="token:ci", scopes=scopes)
    assert await token.cites("axolotl diary", limit=1) == ["shared.md:1-1"]
    listed = await token.client.list_documents()
    assert (listed.total, [one.path for one in listed.folders]) == (1, [str(workspace)])
    assert not (await token.ask("diary")).model
    assert "hidden" not in (await token.client.search_passages(query="a", library="x")).note
    assert counts(await token.sync()) == {"unchanged": 1}
    with pytest.raises(PermissionDeniedError):
        await token.add(outside)
    rootless = Library.of(dispatcher, context, principal="token:ci", roots=())
    assert not await rootless.search("axolotl")


@long_on_postgres
async def test_a_token_has_only_the_libraries_of_its_namespaces(
    library, workspace, dispatcher, context
):
    write_files(workspace, {"a.md": "axolotl", "b.md": "badger"})
    await library.add("a.md")
    token = Library.of(dispatcher, context, principal="token:ci", namespaces=frozenset({"team"}))
    await token.add("b.md", library="team")
    assert await token.names() == ["b.md"]
    assert counts(await token.sync()) == {"unchanged": 1}
    with pytest.raises(PermissionDeniedError, match="one of: team"):
        await token.search("axolotl")
