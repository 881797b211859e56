import asyncio

import pytest

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import InvalidArgumentError, LimitExceededError
from tests.databases import long_on_postgres, on_sqlite_only


@pytest.fixture
def settings(stored_settings):
    return stored_settings


async def texts(client, query="", **arguments):
    found = await client.search_interactions(query=query, **arguments)
    return [entry.text for entry in found.interactions]


async def test_entries_are_found_by_plain_text_with_their_source(agent):
    said = ["Don't use agents in Downloads/transcripts", "Предпочитаю табуляцию", "请使用中文回答"]
    for text in said:
        await agent.log_interaction(text=text, said_by="user")
    for query, text in zip(["don't use agents", "табуляцию", "中文"], said, strict=True):
        assert await texts(agent, query) == [text]
    assert await texts(agent) == said[::-1]
    assert await texts(agent, "agents", namespace="bob") == []
    found = await agent.search_interactions(query="agents")
    source = found.interactions[0].source
    assert (found.mode, source.author, source.said_by) == ("lexical", pb.AUTHOR_AGENT, "user")
    assert found.note


@long_on_postgres
async def test_retries_are_logged_once_and_pages_miss_nothing(agent):
    retries = [agent.log_interaction(text=f"note {n}", request_id=str(n)) for n in [0, 1, 2] * 3]
    assert len({one.id for one in await asyncio.gather(*retries)}) == 3
    for query in ("", "note"):
        first = await agent.search_interactions(query=query, limit=2)
        rest = await agent.search_interactions(query=query, page_token=first.next_page_token)
        seen = [entry.text for entry in (*first.interactions, *rest.interactions)]
        assert (sorted(seen), rest.next_page_token) == (["note 0", "note 1", "note 2"], "")


@long_on_postgres
async def test_forgetting_erases_the_text_and_keeps_to_its_namespace(agent, settings):
    secret = await agent.log_interaction(text="the word is zanzibar", namespace="alice")
    await agent.log_interaction(text="another word", namespace="alice")
    bobs = await agent.log_interaction(text="a word of Bob's", namespace="bob")
    assert len(await texts(agent, "word", namespace="alice")) == 2
    gone = await agent.forget_interactions(ids=[secret.id, bobs.id], namespace="alice")
    assert (gone.forgotten, gone.erased) == (1, not settings.database_url)
    assert await texts(agent, "word", namespace="alice") == ["another word"]
    assert not [f for f in settings.home.glob("db/*") if b"zanzibar" in f.read_bytes()]
    assert (await agent.forget_interactions(everything=True, namespace="alice")).forgotten == 1
    assert await texts(agent, namespace="bob") == ["a word of Bob's"]


@on_sqlite_only
async def test_bad_input_is_refused_with_its_cause(agent):
    with pytest.raises(InvalidArgumentError, match="blank"):
        await agent.log_interaction(text="\n")
    with pytest.raises(LimitExceededError, match="8,000"):
        await agent.log_interaction(text="x" * 8001)
    for arguments in ({}, {"ids": ["a"], "everything": True}):
        with pytest.raises(InvalidArgumentError, match="either"):
            await agent.forget_interactions(**arguments)
