import asyncio
import json
from functools import cache

import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.memory.v1.memories_pb2 import NewMemory
from ferrum.client import InvalidArgumentError, LimitExceededError, NotFoundError
from ferrum.host.registry import SERVERS
from tests.databases import long_on_postgres, on_sqlite_only
from tests.services.memory.support import day, found, listed, store_all


def test_the_everyday_tools_are_three_and_small():
    tools = [tool["definition"] for tool in SERVERS["memory"].offers()["tools"] if tool["everyday"]]
    assert [tool["name"] for tool in tools] == ["memory_store", "memory_search", "memory_forget"]
    assert len(json.dumps(tools, separators=(",", ":"))) < 3500


async def test_a_memory_comes_back_exactly(ferrum):
    text = "  Cafe\u0301 hours:\r\n\t9–5 \u2028'; -- 😀 \n"
    stored = await ferrum.memory.store_memory(text=text, tags=["Town"], occurred_at=day(1))
    [result] = (await ferrum.memory.search_memories(query="hours")).results
    assert (result.id, result.text, result.occurred_at) == (stored.id, text, day(1))
    got = (await ferrum.memory.get_memory(id=stored.id)).memory
    assert (got.text, got.tags, got.kind) == (text, ["Town"], "note")


@on_sqlite_only
async def test_queries_are_plain_text_in_any_script(memory):
    notes = {
        "don't use agents": "Please don't use agents here",
        "Downloads/transcripts": "They are in ~/Downloads/transcripts",
        'error: foo AND "(': "It printed error: foo",
        "настройки сервера": "Настройки сервера лежат в папке конфигурации",
        "数据库": "我们的数据库在上海",
        "Alice Python": "Alice prefers tabs in Python",
    }
    await store_all(memory, notes.values())
    assert {query: (await found(memory, query))[0] for query in notes} == notes


@on_sqlite_only
async def test_without_the_model_a_memory_is_kept_and_search_says_that_it_is_lexical(memory):
    await memory.store_memory(text="The port is 7430")
    reply = await memory.search_memories(query="port")
    assert (len(reply.results), reply.mode, bool(reply.note)) == (1, "lexical", True)


@on_sqlite_only
async def test_a_batch_that_fails_midway_is_an_error_and_stores_nothing(memory, monkeypatch):
    def fail(*arguments):
        raise LimitExceededError("the disk is full")

    with monkeypatch.context() as patched:
        patched.setattr("ferrum.engines.retrieval.Corpus.add", fail)
        with pytest.raises(LimitExceededError):
            await store_all(memory, ["one", "two"])
    assert await listed(memory) == []


async def test_the_newer_version_of_a_key_wins_and_the_older_is_history(memory):
    old = await memory.store_memory(text="My name is Xavier", key="name")
    new = await memory.store_memory(text="My name is Yves", key="name")
    assert (new.superseded, await found(memory, "my name")) == (old.id, ["My name is Yves"])
    again = await memory.store_memory(text="My name is Xavier", key="name")
    got = await memory.get_memory(key="name")
    assert [got.memory.id, *(one.id for one in got.history)] == [again.id, new.id, old.id]


@on_sqlite_only
async def test_a_version_that_arrives_late_goes_straight_into_the_history(memory):
    await memory.store_memory(text="Lives in Oslo", key="home", occurred_at=day(9))
    late = await memory.store_memory(text="Lives in Rome", key="home", occurred_at=day(2))
    again = await memory.store_memory(text="Lives in Rome", key="home", occurred_at=day(2))
    assert (late.superseded, again.id) == (late.id, late.id)
    assert await found(memory, "lives") == ["Lives in Oslo"]


@on_sqlite_only
async def test_a_note_that_grows_is_found_by_old_and_new_words(memory):
    await memory.store_memory(text="Buy flour.", key="list")
    await memory.store_memory(text="Buy flour. And yeast.", key="list")
    assert await found(memory, "flour") == await found(memory, "yeast") == ["Buy flour. And yeast."]


@long_on_postgres
async def test_rival_writers_leave_one_current_version(memory):
    await asyncio.gather(*(memory.store_memory(text=f"value {n}", key="k") for n in range(8)))
    assert len(await found(memory, "value")) == 1
    assert len((await memory.get_memory(key="k")).history) == 7


@on_sqlite_only
async def test_a_long_history_comes_in_pages(memory):
    versions = [NewMemory(text=f"{n}" * 14_000, key="k") for n in range(5)]
    await memory.store_memories(memories=versions)
    first = await memory.get_memory(key="k")
    last = await memory.get_memory(key="k", page_token=first.next_page_token)
    assert [one.text[0] for one in (*first.history, *last.history)] == list("3210")
    assert (len(first.history), last.next_page_token) == (2, "")


@long_on_postgres
async def test_an_exact_duplicate_is_stored_once_in_each_session(memory):
    twins = [memory.store_memory(text="Thanks", session_id="a") for _ in range(5)]
    replies = await asyncio.gather(*twins)
    assert (len({one.id for one in replies}), sum(one.duplicate for one in replies)) == (1, 4)
    batch = [NewMemory(text="Thanks", session_id=session) for session in "abb"]
    assert (await memory.store_memories(memories=batch)).duplicates == 2
    assert await listed(memory) == ["Thanks", "Thanks"]


@on_sqlite_only
async def test_a_retry_doesnt_bring_a_superseded_version_back(memory):
    first = await memory.store_memory(text="red", key="colour", request_id="1")
    await memory.store_memory(text="blue", key="colour", request_id="2")
    assert (await memory.store_memory(text="red", key="colour", request_id="1")).id == first.id
    assert await listed(memory) == ["blue"]


@long_on_postgres
async def test_filters_find_the_few_that_qualify_among_many_better_matches(memory):
    await store_all(memory, [f"deploy deploy {n}" for n in range(150)])
    rare = [
        NewMemory(text="deploy it a", tags=["Ops", "eu"], occurred_at=day(1), session_id="s"),
        NewMemory(text="deploy it b", tags=["ops"], occurred_at=day(5), kind="Decision"),
    ]
    await memory.store_memories(memories=rare)
    for filters, letters in [
        ({"tags": ["OPS"]}, "ab"),
        ({"tags": ["ops", "eu"]}, "a"),
        ({"tags": ["none"]}, ""),
        ({"kind": "decision"}, "b"),
        ({"session_id": "s"}, "a"),
        ({"until": day(5)}, "a"),
        ({"since": day(5), "until": day(6)}, "b"),
    ]:
        for texts in (await found(memory, "deploy", **filters), await listed(memory, **filters)):
            assert "".join(sorted(text[-1] for text in texts)) == letters, filters


@on_sqlite_only
async def test_results_that_have_no_room_are_named_and_none_is_cut(memory):
    texts = [f"log {n} " + "x " * 10_000 for n in range(3)]
    ids = await store_all(memory, texts)
    reply = await memory.search_memories(query="log")
    [result] = reply.results
    assert result.text in texts
    assert {id for id in ids if id in reply.note} == set(ids) - {result.id}
    assert sorted(await found(memory, "log", limit=20)) == texts


@on_sqlite_only
async def test_bad_input_is_refused_with_its_cause(memory):
    for kind, cause, fields in [
        (InvalidArgumentError, "can't be empty", {"text": ""}),
        (InvalidArgumentError, "blank", {"text": " \n"}),
        (InvalidArgumentError, "NUL", {"text": "a\0"}),
        (LimitExceededError, "limit is 32,000", {"text": "a" * 5_000_000}),
        (InvalidArgumentError, "years", {"text": "a", "occurred_at": Timestamp(seconds=2**60)}),
    ]:
        with pytest.raises(kind, match=cause):
            await memory.store_memory(**fields)
    with pytest.raises(InvalidArgumentError, match=r"memories\[1\].text"):
        await store_all(memory, ["fine", " "])
    with pytest.raises(InvalidArgumentError, match="blank"):
        await found(memory, " ")
    with pytest.raises(NotFoundError):
        await memory.get_memory(id="none")
    assert await listed(memory) == []


@pytest.mark.long
async def test_the_longest_of_everything_and_the_ends_of_time_fit(memory):
    @cache
    def wide(length):
        return "".join(chr(0x20000 + n * 7919 % 40_000) for n in range(length))

    name = wide(200)
    for seconds in (-62135596800, 0, 253402300799):
        moment = Timestamp(seconds=seconds)
        fields = {"session_id": name, "request_id": f"{seconds}{name}"[:200], "tags": [name]}
        await memory.store_memory(
            text=wide(32_000), key=wide(500), namespace=name, occurred_at=moment, **fields
        )
        [result] = (await memory.search_memories(query=wide(9), namespace=name)).results
        assert result.occurred_at == moment


@on_sqlite_only
async def test_a_request_id_that_another_client_used_loses_nothing(memory):
    for text in ("first", "second"):
        await memory.store_memory(text=text, request_id="1")
    assert await listed(memory) == ["second", "first"]


@on_sqlite_only
async def test_a_date_alone_is_no_older_than_a_time_on_that_day(memory):
    noon, midnight = Timestamp(seconds=86400 + 43200), Timestamp(seconds=86400)
    await memory.store_memory(text="Paris", key="city", occurred_at=noon)
    await memory.store_memory(text="Berlin", key="city", occurred_at=midnight)
    assert await listed(memory) == ["Berlin"]


@on_sqlite_only
async def test_forgetting_by_two_selectors_is_refused(memory):
    await memory.store_memory(text="kept", session_id="b")
    with pytest.raises(InvalidArgumentError, match="just one"):
        await memory.forget_memories(everything=True, session_id="a")
    assert await listed(memory) == ["kept"]
