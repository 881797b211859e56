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
from tests.services.knowledge.support import Library, causes, counts, epub, filler, pdf
from tests.support import write_files

pytestmark = pytest.mark.anyio


@pytest.fixture
def settings(stored_settings):
    return stored_settings


async def test_every_format_is_found_and_cites_its_place(library, workspace):
    files = {
        "guide.MD": f"# Guide\n\n{filler(40)}\n\n## Feeding\n\nThe axolotl eats worms.\n",
        "notes.txt": "\nA badger lives here.\n",
        "api.rst": f"API\n===\n\n{filler(40)}\n\nCalls\n-----\n\nAsk the capybara.\n",
        "page.html": "<script>dingo()</script>\n<p>An <b>ech</b>idna\n&amp; more</p>",
        "paper.pdf": pdf("Nothing yet.", "The ferret sleeps."),
        "book.epub": epub({"one.xhtml": "<p>Start</p>", "two.xhtml": "\n<p>A gecko.</p>"}),
        "zoo.py": f'"""{filler(40)}"""\n\n\n@cached\ndef feed():\n    return "heron"\n',
    }
    write_files(workspace, files)
    assert counts(await library.add()) == {"added": 7}
    assert await library.cites("axolotl") == ["guide.MD:5-7"]
    assert await library.cites("badger") == ["notes.txt:2-2"]
    assert await library.cites("capybara") == ["api.rst:6-9"]
    assert await library.cites("echidna") == ["page.html:2-3"]
    assert await library.cites("dingo") == []
    assert await library.cites("gecko") == ["book.epub#text/two.xhtml:2-2"]
    assert await library.cites("heron") == ["zoo.py:4-6"]
    (hit,) = await library.search("ferret")
    assert (hit.source, hit.page) == (f"{workspace}/paper.pdf#page=2", 2)
    assert (hit.text, hit.heading) == ("The ferret sleeps.", "Part 2")


async def test_an_appended_note_is_found_by_old_and_new_words(library, workspace):
    write_files(workspace, {"note.md": "The axolotl.\n"})
    await library.add("note.md")
    with open(workspace / "note.md", "a") as note:
        note.write("The badger.\n")
    assert counts(await library.sync()) == {"updated": 1}
    assert await library.cites("axolotl") == await library.cites("badger") == ["note.md:1-2"]


async def test_the_same_title_twice_is_no_overwrite(library, workspace):
    write_files(workspace, {"a/plan.md": "# Plan\naxolotl", "b/plan.md": "# Plan\nbadger"})
    await library.add("a/plan.md")
    await library.add("b/plan.md")
    found = {hit.path for hit in await library.search("plan")}
    assert found == {f"{workspace}/a/plan.md", f"{workspace}/b/plan.md"}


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


async def test_indexing_resumes_after_sigkill(library, workspace, environ):
    write_files(workspace, {f"{number}.md": "axolotl" for number in range(59)})
    write_files(workspace, {"z.md": "last axolotl"})
    argv = [sys.executable, "-c", KILLED_WHILE_WRITING, "kb", "add", workspace]
    assert subprocess.run(argv, env=environ).returncode == -signal.SIGKILL
    kept = len(await library.names())
    assert 0 < kept < 60
    assert counts(await library.sync()) == {"unchanged": kept, "added": 60 - kept}
    assert len(await library.search("axolotl", limit=100)) == 60
