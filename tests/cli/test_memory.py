import asyncio
import json
from pathlib import Path

import pytest

from ferrum.api.memory.v1.memories_pb2 import RECORD_KIND_TASK, NewMemory
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.cli.common.paging import pages
from ferrum.cli.memory.files import parse
from ferrum.client import Ferrum, InvalidArgumentError, from_json
from tests.services.memory.support import day, found, listed
from tests.support import make_repository

# As @modelcontextprotocol/server-memory 2026.8.31 wrote it, from calls made for this test.
REFERENCE = Path(__file__).with_name("reference_memory.jsonl")


@pytest.fixture
def memory(dispatcher, context):
    return Ferrum(dispatcher, context).memory


@pytest.fixture
def command(cli):
    """In a thread, since a command has an event loop of its own."""

    async def run(*arguments, **options):
        done = await asyncio.to_thread(cli, "memory", *arguments, **options)
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return run


async def test_a_person_stores_finds_and_forgets_from_any_folder(
    command, memory, workspace, environ, berlin
):
    make_repository(workspace, {"src/a.py": ""})
    stored = ("store", "-", "--at", "2024-03-01")
    id = (await command(*stored, cwd=workspace / "src", input=b"Tabs\x1b[2J")).strip()
    assert await listed(memory) == ["Tabs\x1b[2J"]
    assert await command("search", "use", "tabs") == f"{id}  2024-03-01 00:00\n    Tabs\\x1b[2J\n"
    assert (await command("show", id, "--json"))["memory"]["occurred_at"] == "2024-02-29T23:00:00Z"
    assert (await command("search", "tabs", "--json", cwd=environ["HOME"], code=1))["results"] == []
    assert await command("forget", id) == "Forgot 1.\n"
    assert "say what to forget" in (await command("forget", "--json", code=2))["error"]
    await command("forget", "--all", code=1)


class TestOnBothDatabases:
    @pytest.fixture
    def settings(self, stored_settings):
        return stored_settings

    async def test_a_round_trip_loses_nothing(self, command, memory, tmp_path):
        versions = [NewMemory(text=f"line\u2028{n}\r\n", key="k", tags=["T"]) for n in range(2)]
        many = [NewMemory(text=f"n {n}", session_id="s", occurred_at=day(1)) for n in range(250)]
        await memory.store_memories(memories=versions + many)
        await memory.close_session(session_id="s")
        await memory.open_session(session_id="open", title="Later", ttl_seconds=3600)
        await memory.append_to_session(session_id="open", text="draft")
        await memory.store_record(kind=RECORD_KIND_TASK, title="Ship", project="Shop")
        call = from_json({"name": "grep", "arguments": {"n": 2**62}, "result": "\0"}, ToolCall)
        await memory.log_episode(task="t" * 600, tool_calls=[call], reward=0.1, priority=0)

        file = tmp_path / "export.jsonl"
        assert await command("export", file, "--json") == {"exported": 259}
        assert (await command("import", file, "-n", "copy", "--json"))["added"] == 259
        assert (await command("import", file, "-n", "copy", "--json"))["added"] == 0
        assert await command("export", "-n", "copy") == file.read_bytes().decode()
        assert await found(memory, "line draft", namespace="copy") == [versions[1].text]
        assert (await memory.store_memories(memories=many, namespace="copy")).duplicates == 250

    async def test_a_later_export_keeps_the_entries_of_a_session_that_has_closed(self, memory):
        async def carry():
            exported = [page async for page in pages(memory.export_memories)]
            items = [item for page in exported for item in page.items]
            return (await memory.import_memories(items=items, namespace="copy")).added

        await memory.append_to_session(session_id="s", text="a clue")
        assert [await carry(), await carry()] == [2, 0]
        await memory.close_session(session_id="s")
        assert [await carry(), await carry()] == [1, 0]
        await memory.close_session(session_id="s", discard=True, namespace="copy")
        assert await found(memory, "clue", namespace="copy") == ["a clue"]

    async def test_the_reference_servers_file_is_imported_once(self, memory):
        items = parse(REFERENCE.read_bytes(), "file").items
        assert [(await memory.import_memories(items=items)).added for _ in range(2)] == [9, 0]
        assert (await found(memory, "Zoë Python"))[0] == "Zoë: Prefers tabs in Python"
        relations = await listed(memory, kind="relation")
        assert relations == ["Zoë knows Nobody", "Zoë works_at Acme"]
        [acme] = (await memory.list_memories(kind="entity", tags=["acme"])).memories
        assert [one.relation for one in (await memory.get_memory(id=acme.id)).links] == ["works_at"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_saved_another_way_reads_the_same(encoding):
    saved = REFERENCE.read_text("utf-8").replace("\n", " \r\n\r\n").encode(encoding)
    assert parse(saved, "file") == parse(REFERENCE.read_bytes(), "file")


@pytest.mark.parametrize("appended", [b"", b"\n" + REFERENCE.read_bytes()], ids=["end", "middle"])
def test_a_file_cut_off_within_a_character_keeps_its_encoding(appended):
    data = REFERENCE.read_bytes()
    contents = parse(data[: data.rindex("ë".encode()) + 1] + appended, "file")
    assert (contents.items[0].memory.text, len(contents.problems)) == ("Zoë (person)", 1)


async def test_a_damaged_line_is_named_and_costs_only_itself(command):
    good = REFERENCE.read_text("utf-8").splitlines()[1]
    texts = ("\ud83d", " ", "a" * 40_000)
    bad = [
        good[:30],
        "[" * 100_000,
        "{}",
        *(json.dumps({"memory": {"id": "a", "text": t}}) for t in texts),
    ]
    reply = await command("import", "-", "--json", input="\n".join([*bad, good]).encode(), code=1)
    causes = ["JSON", "JSON", "neither", "surrogate", "blank", "limit"]
    for number, (problem, cause) in enumerate(zip(reply["problems"], causes, strict=True), 1):
        assert (problem.startswith(f"line {number}:"), cause in problem) == (True, True), problem
    assert reply["added"] == 1
    with pytest.raises(InvalidArgumentError, match="binary"):
        parse(b"SQLite format 3\0\x10\0\1\1", "file")
