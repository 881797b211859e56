"""Indexes follow the database, whoever writes to it."""

import asyncio
import random
import threading
from dataclasses import replace

import pytest

from ferrum.engines.retrieval import Passage, backlog
from tests.databases import on_sqlite_only
from tests.support import eventually


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@pytest.mark.long
async def test_one_that_caught_up_step_by_step_finds_what_a_new_one_does(start):
    chance, writer, follower, live = random.Random(0), start(), start(), []
    words = [f"w{number}" for number in range(12)]
    for _ in range(40):
        if live and chance.random() < 0.3:
            await writer.remove(live.pop(chance.randrange(len(live))))
        else:
            live += await writer.add(" ".join(chance.sample(words, 2)), thread=chance.choice("ab"))
        if chance.random() < 0.5:
            await follower.find("w0")
    fresh = start()
    for word in words:
        assert sorted(await follower.find(word, 99)) == sorted(await fresh.find(word, 99)) != []


async def test_a_write_that_began_first_and_commits_late_isnt_missed(start):
    slow, quick, reader = start(), start(), start()
    prepared = await slow.corpus.prepare([Passage("s", "slow word")])
    begun, release = threading.Event(), threading.Event()

    def hold(transaction):
        slow.corpus.add(transaction, prepared)
        begun.set()
        release.wait(30)

    await quick.find("word"), await reader.find("word")
    holding = asyncio.create_task(slow.database.write(hold))
    await asyncio.to_thread(begun.wait)
    adding = asyncio.create_task(quick.add("quick word"))
    await asyncio.wait([adding], timeout=0.3)
    await reader.find("word")
    release.set()
    await asyncio.gather(holding, adding)
    assert sorted(await reader.find("word")) == ["quick word", "slow word"]


@on_sqlite_only
async def test_a_database_that_was_replaced_is_indexed_afresh(process, start):
    await process.add("old word")
    assert await process.find("word") == ["old word"]
    start().database.set_aside()
    restored = start()
    await restored.add("of another scope", scope="other")
    await restored.add("new word")
    assert await process.find("word") == ["new word"]


@pytest.mark.long
@on_sqlite_only
async def test_what_was_stored_without_this_model_is_embedded_later(
    embeddings, start, settings, tmp_path
):
    without = start(replace(settings, embedding_model="none"))
    await without.add("I adopted a puppy", "Taxes are due")
    assert await without.find("dog") == []
    assert "FERRUM_EMBEDDING_MODEL is none" in without.found.note
    (tmp_path / "another").symlink_to(embeddings)
    for model in (embeddings, str(tmp_path / "another")):
        process = start(replace(settings, embedding_model=model))
        assert (await process.find("dog"))[0] == "I adopted a puppy"
        assert (process.found.mode, process.found.note) == ("hybrid", "")


@pytest.mark.long
@on_sqlite_only
async def test_a_long_backlog_is_worked_off_behind_searches_that_say_so(
    embeddings, start, settings, monkeypatch
):
    await start(replace(settings, embedding_model="none")).add(*(f"note {n}" for n in range(40)))
    monkeypatch.setattr(backlog, "WAIT_SECONDS", 0)
    searched, whole_text = threading.Event(), backlog.whole_text
    monkeypatch.setattr(backlog, "whole_text", lambda *it: searched.wait() and whole_text(*it))
    process = start()
    try:
        assert (await process.find("note 7"))[0] == "note 7"
    finally:
        searched.set()
    assert "still being embedded" in process.found.note

    async def is_whole():
        return await process.find("note") and not process.found.note

    await eventually(is_whole)


@pytest.mark.long
async def test_damaged_vectors_are_made_again_and_sound_ones_never(embeddings, start, monkeypatch):
    writer = start()
    puppy, _ = await writer.add("I adopted a puppy", "Taxes are due")

    def damage(transaction):
        vectors = transaction.tables["passage_vectors"]
        transaction.sql.execute(vectors.update().filter_by(id=puppy).values(vector=b"cut"))

    await writer.database.write(damage)
    embedded, whole_text = [], backlog.whole_text
    monkeypatch.setattr(
        backlog, "whole_text", lambda *parts: embedded.append(parts[1]) or whole_text(*parts)
    )
    for process in (start(), start()):
        assert (await process.find("dog"))[0] == "I adopted a puppy"
    assert embedded == ["I adopted a puppy"]


async def test_removed_text_is_in_no_file(process, start, settings, home):
    (id,) = await process.add("swordfish " * 2000, heading="swordfish", thread="swordfish")
    await start().find("swordfish")
    await process.remove(id)
    assert await process.database.scrub() == (not settings.database_url)
    assert not [file for file in home.rglob("*.*") if b"swordfish" in file.read_bytes()]
