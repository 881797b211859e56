import asyncio

import pytest

from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.host.catalogue import Catalogue
from ferrum.services.knowledge.parser import Parser
from tests.host.test_mcp_progress import Reports, connect
from tests.services.knowledge.support import Library, last
from tests.support import write_files


@pytest.fixture
def gate(workspace, monkeypatch):
    """Indexing halts at the second of two files until this is set."""

    async def held(parser, path, data):
        if path.name == "b.md":
            await opened.wait()
        return await chunks(parser, path, data)

    opened, chunks = asyncio.Event(), Parser.chunks
    write_files(workspace, {"a.md": "axolotl", "b.md": "badger"})
    monkeypatch.setattr(Parser, "chunks", held)
    return opened


async def test_an_mcp_client_hears_progress_and_finds_what_it_added(
    gate, dispatcher, context, workspace
):
    reports = Reports(lambda message: message == f"{workspace}/b.md" and gate.set())
    async with connect(Catalogue.of(["knowledge"]), dispatcher, context, "legacy") as client:
        added = await client.call_tool("knowledge_add", {"path": "."}, progress_callback=reports)
        found = await client.call_tool("knowledge_search", {"query": "badger", "limit": 1})
    assert (1, 2, f"{workspace}/b.md") in reports
    assert added.structured_content["report"]["added"] == 2
    (hit,) = found.structured_content["results"]
    assert (hit["source"], hit["text"]) == (f"{workspace}/b.md:1-1", "badger")


async def test_indexing_goes_on_past_the_callers_patience(gate, ferrum, context):
    hasty = ferrum.using(context.new_call(patience=0.05)).knowledge
    state = await last(hasty.add_source(path="."))
    assert state.status == pb.STATUS_RUNNING
    gate.set()
    assert (await last(ferrum.knowledge.wait_operation(id=state.id))).report.added == 2
    assert await Library(ferrum.knowledge).cites("badger") == ["b.md:1-1"]


async def test_a_caller_that_leaves_stops_its_indexing(gate, library, dispatcher):
    states = library.client.add_source(path=".")
    await anext(states)
    assert dispatcher.background_work
    await states.aclose()
    assert not dispatcher.background_work
