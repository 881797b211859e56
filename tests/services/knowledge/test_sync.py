import asyncio
import os
import shutil
import signal
import subprocess
import sys
from contextlib import aclosing

import pytest

from ferrum.client import InvalidArgumentError, NotFoundError
from ferrum.host.dispatch import Dispatcher
from ferrum.services.knowledge import documents, indexing
from ferrum.services.knowledge.parser import Parser
from ferrum.services.knowledge.service import KnowledgeService
from tests.databases import long_on_postgres, on_sqlite_only
from tests.services.knowledge.support import Library, causes, counts, pdf
from tests.support import write_files

pytestmark = pytest.mark.usefixtures("no_parser_process")


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@on_sqlite_only
async def test_an_appended_note_is_found_by_old_and_new_words(library, workspace):
    write_files(workspace, {"note.md": "The axolotl.\n"})
    await library.add("note.md")
    with open(workspace / "note.md", "a") as note:
        note.write("The badger.\n")
    assert counts(await library.sync()) == {"updated": 1}
    assert await library.cites("axolotl") == await library.cites("badger") == ["note.md:1-2"]


@on_sqlite_only
async def test_the_same_title_twice_is_no_overwrite(library, workspace):
    write_files(workspace, {"a/plan.md": "# Plan\naxolotl", "b/plan.md": "# Plan\nbadger"})
    await library.add("a/plan.md")
    await library.add("b/plan.md")
    found = {hit.path for hit in await library.search("plan")}
    assert found == {f"{workspace}/a/plan.md", f"{workspace}/b/plan.md"}


@long_on_postgres
async def test_sync_opens_only_what_changed_and_drops_what_is_gone(library, workspace, monkeypatch):
    write_files(workspace, {f"{name}.md": name for name in ("same", "edit", "touch", "gone")})
    for file in workspace.iterdir():
        os.utime(file, (1, 1))
    await library.add()
    write_files(workspace, {"edit.md": "tide", "touch.md": "touch", "new.md": "new"})
    os.utime(workspace / "edit.md", (1, 1))  # neither its size nor its date tells
    (workspace / "gone.md").unlink()
    opened = []
    monkeypatch.setattr(indexing, "load", lambda path: opened.append(path) or documents.load(path))
    assert counts(await library.sync()) == {"added": 1, "updated": 1, "unchanged": 2, "removed": 1}
    assert [path.name for path in opened] == ["edit.md", "new.md", "touch.md"]
    assert (await library.cites("tide"), await library.cites("gone")) == (["edit.md:1-1"], [])


@on_sqlite_only
async def test_a_missing_folder_keeps_its_documents(library, workspace, monkeypatch):
    write_files(workspace, {"disk/a.md": "axolotl", "mount/b.md": "badger"})
    await library.add("disk")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: True)
        await library.add("mount")
    shutil.rmtree(workspace / "disk")
    (workspace / "mount/b.md").unlink()
    found = causes(await library.sync())
    assert "is missing" in found["disk"]
    assert "not mounted" in found["mount"]
    assert await library.names() == ["a.md", "b.md"]
    assert (await library.client.remove_source(path="disk")).removed == 1
    assert list(causes(await library.sync())) == ["mount"]


@on_sqlite_only
async def test_overlapping_sources_index_a_file_once(library, workspace):
    write_files(workspace, {".gitignore": "draft.md", "draft.md": "axolotl", "a/b.md": "badger"})
    for path in ("draft.md", "a/b.md", "a", ".", "."):
        await library.add(path)
    assert counts(await library.sync()) == {"unchanged": 2, "skipped": 1}
    assert await library.cites("badger") == ["b.md:1-1"]


async def test_what_is_removed_is_erased_and_stays_out(library, workspace, home, settings):
    write_files(workspace, {"diary.md": "xylophonist " * 900, "diary.md.txt": "badger"})
    await library.add()
    assert await library.search("xylophonist")

    def on_disk():
        # In another process: closing a file here would give up SQLite's locks on it.
        return subprocess.run(["grep", "-rq", "xylophonist", home]).returncode == 0

    assert on_disk() or settings.database_url
    removed = await library.client.remove_source(path="diary.md")
    assert (removed.removed, removed.erased) == (1, not settings.database_url)
    assert not on_disk()
    assert counts(await library.sync()) == {"unchanged": 1}
    assert not await library.search("xylophonist")
    assert counts(await library.add("diary.md")) == {"added": 1}
    with pytest.raises(NotFoundError, match="has nothing at"):
        await library.client.remove_source(path="DIARY.md")


@long_on_postgres
async def test_a_removed_file_stays_out_when_its_subfolder_goes_and_returns(library, workspace):
    write_files(workspace, {"home/diary.md": "axolotl", "home/oven.md": "badger"})
    await library.add()
    for path in ("home/diary.md", "home"):
        await library.client.remove_source(path=path)
    await library.add("home")
    assert await library.names() == ["oven.md"]
    await library.client.remove_source(path=".")
    assert counts(await library.add()) == {"added": 2}


@on_sqlite_only
async def test_a_file_removed_while_it_is_read_does_not_return(library, workspace, monkeypatch):
    async def remove_first(parser, path, data):
        await library.client.remove_source(path=".")
        return await chunks(parser, path, data)

    write_files(workspace, {"a.md": "axolotl"})
    chunks = Parser.chunks
    monkeypatch.setattr(Parser, "chunks", remove_first)
    await library.add()
    assert await library.names() == []


async def test_libraries_are_apart_and_listed_in_pages(library, workspace):
    write_files(workspace, {"a.md": "axolotl", "b.md": "badger", "c.md": "capybara"})
    await library.add(library="work: 2026/é")
    found = await library.client.search_passages(query="axolotl")
    assert not found.results
    assert "set `library` to one of: work: 2026/é" in found.note
    assert await library.cites("axolotl", library="work: 2026/é") == ["a.md:1-1"]
    first = await library.client.list_documents(limit=2)
    second = await library.client.list_documents(limit=2, page_token=first.next_page_token)
    assert [one.path[-4:] for one in (*first.documents, *second.documents)] == [
        "a.md",
        "b.md",
        "c.md",
    ]
    assert (first.total, first.folders[0].path, second.next_page_token) == (3, str(workspace), "")
    with pytest.raises(InvalidArgumentError, match="page_token"):
        await library.client.list_documents(page_token="x")


@pytest.mark.long
async def test_two_servers_indexing_one_folder_keep_one_copy(library, workspace, settings, context):
    write_files(workspace, {f"{number}.md": "axolotl" for number in range(70)})
    async with aclosing(Dispatcher(lambda _: KnowledgeService(settings, None))) as other:
        await asyncio.gather(library.add(), Library.of(other, context).add())
    assert len(await library.search("axolotl", limit=100)) == len(await library.names()) == 70


KILLED_WHILE_WRITING = """
import os, signal
from ferrum.cli.main import main
from ferrum.engines.retrieval import Corpus

def add(corpus, transaction, prepared, add=Corpus.add):
    ids = add(corpus, transaction, prepared)
    if "last" in prepared[0].passage.text:
        os.kill(os.getpid(), signal.SIGKILL)
    return ids

Corpus.add = add
main()
"""


@on_sqlite_only
@pytest.mark.long
async def test_indexing_resumes_after_sigkill(library, workspace, environ):
    write_files(workspace, {f"{number}.md": "axolotl" for number in range(59)})
    write_files(workspace, {"z.md": "last axolotl"})
    argv = [sys.executable, "-c", KILLED_WHILE_WRITING, "kb", "add", workspace]
    assert subprocess.run(argv, env=environ).returncode == -signal.SIGKILL
    kept = len(await library.names())
    assert 0 < kept < 60
    assert counts(await library.sync()) == {"unchanged": kept, "added": 60 - kept}
    assert len(await library.search("axolotl", limit=100)) == 60


@long_on_postgres
async def test_a_file_that_failed_is_reported_once_until_it_changes(library, workspace):
    write_files(workspace, {"a.md": "axolotl", "b.pdf": "Sign in"})
    os.utime(workspace / "b.pdf", (1, 1))
    assert counts(await library.add()) == {"added": 1, "failed": 1}

    report = await library.sync()
    assert (counts(report), causes(report)) == ({"unchanged": 1, "skipped": 1}, {})
    assert "ferrum kb list" in report.note
    assert "not a PDF" in (await library.client.list_documents()).documents[1].problem

    write_files(workspace, {"b.pdf": "Sign in again"})
    assert "not a PDF" in causes(await library.sync())["b.pdf"]


@on_sqlite_only
async def test_adding_one_file_that_cant_be_read_fails_and_changes_nothing(library, workspace):
    write_files(workspace, {"a.md": "axolotl", "scan.pdf": pdf(""), ".env": "A=1"})
    await library.add("a.md")
    write_files(workspace, {"a.md": bytes(range(256))})

    for name, cause in {"a.md": "binary", "scan.pdf": "scanned", ".env": "secrets"}.items():
        with pytest.raises(InvalidArgumentError, match=f"{name} wasn't added: .*{cause}") as raised:
            await library.add(name)
        assert raised.value.field == "path"

    assert (await library.names(), await library.cites("axolotl")) == (["a.md"], ["a.md:1-1"])
    assert list(causes(await library.sync())) == ["a.md"]
