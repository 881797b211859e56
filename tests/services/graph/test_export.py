import sqlite3
from contextlib import aclosing, closing
from dataclasses import replace

import pytest

from ferrum.client import Ferrum, NotFoundError, PermissionDeniedError, to_json
from ferrum.graph import Graph, NewStep
from ferrum.services.graph.storage import Store

pytestmark = pytest.mark.anyio


@pytest.fixture
def graph(settings):
    with closing(Store.open(settings)) as store:
        yield Graph.over(store, "default")


async def test_an_export_is_of_the_moment_at_which_it_began(ferrum, graph):
    ids = graph.load([(n, "A", {"text": "x" * 300_000}) for n in range(3)], [(0, "T", 2, {})])
    batches = []
    async for batch in ferrum.graph.export():
        if not batches:
            graph.delete_node(ids[2], detach=True)
        batches.append(to_json(batch))
    assert len(batches) > 2
    assert [node["id"] for batch in batches for node in batch["nodes"]] == list(ids.values())
    assert [edge["target"] for batch in batches for edge in batch["edges"]] == [ids[2]]


async def test_an_export_that_is_left_gives_up_its_snapshot(dispatcher, context, graph, home):
    graph.load((n, "A", {"text": "x" * 300_000}) for n in range(3))
    async with aclosing(Ferrum(dispatcher, context).graph.export()) as batches:
        await anext(batches)
    graph.add_node()
    with closing(sqlite3.connect(home / "db/graph.sqlite3", timeout=0)) as database:
        assert database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)


async def test_a_token_exports_only_its_own_graphs(dispatcher, context, graph):
    theirs, mine = (graph.named(n).plans.create(n, [NewStep("a", "A")]) for n in ("theirs", "mine"))
    client = Ferrum(dispatcher, replace(context, namespaces=frozenset({"mine"}))).graph
    with pytest.raises(PermissionDeniedError):
        await anext(client.export(graph="theirs"))
    with pytest.raises(NotFoundError):
        await anext(client.export(plan_id=theirs))
    assert [len(batch.nodes) async for batch in client.export(plan_id=mine)] == [3]
