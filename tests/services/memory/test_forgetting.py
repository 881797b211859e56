import asyncio
import random
import re

import pytest

from ferrum.api.memory.v1.memories_pb2 import NewMemory
from ferrum.client import InvalidArgumentError
from tests.databases import long_on_postgres, on_sqlite_only
from tests.services.memory.support import files_with, found, listed


async def test_forgetting_all_of_one_namespace_leaves_the_others(memory):
    for name in ("alice", "bob"):
        await memory.store_memory(text=f"note of {name}", namespace=name, session_id="s")
        await memory.log_episode(task="a task", namespace=name)
    assert (await memory.forget_memories(everything=True, namespace="alice")).forgotten == 2
    assert not (await memory.export_memories(namespace="alice")).items
    assert await found(memory, "note", namespace="alice") == []
    assert await found(memory, "note", namespace="bob") == ["note of bob"]
    with pytest.raises(InvalidArgumentError, match="say what to forget"):
        await memory.forget_memories(namespace="bob")


async def test_a_current_version_takes_its_history_and_a_former_one_only_itself(memory):
    ids = [(await memory.store_memory(text=text, key="k")).id for text in "abc"]
    await memory.store_memory(text="other")
    assert (await memory.forget_memories(ids=ids[:1])).forgotten == 1
    assert (await memory.forget_memories(ids=ids[2:])).forgotten == 2
    assert (await memory.forget_memories(ids=ids)).forgotten == 0
    assert await listed(memory) == ["other"]


async def test_forgotten_text_is_in_no_file(memory, home, settings):
    await memory.store_memory(text="zebra1 " * 3000, key="zebrakey", tags=["zebratag"])
    await memory.store_memory(text="zebra2", key="zebrakey")
    entry = await memory.append_to_session(session_id="s", text="zebra3")
    await memory.close_session(session_id="s")
    await memory.open_session(session_id="t", title="zebra4")
    await memory.append_to_session(session_id="t", text="zebra5")
    episode = await memory.log_episode(task="zebra6")
    await memory.store_memory(text="a horse")
    assert await found(memory, "zebra3") == ["zebra3"]
    assert settings.database_url or files_with(home, "zebra")
    count = 0
    for selector in ({"key": "zebrakey"}, {"ids": [entry.id, episode.id]}, {"session_id": "t"}):
        count += (reply := await memory.forget_memories(**selector)).forgotten
    assert (count, files_with(home, "zebra")) == (5, [])
    assert ("PostgreSQL" in reply.note) == bool(settings.database_url)
    assert (await found(memory, "zebra3"), await listed(memory)) == ([], ["a horse"])


@pytest.mark.long
@on_sqlite_only
async def test_no_trace_is_left_of_rows_that_moved_between_pages(memory, home):
    chance, kept = random.Random(1), {}
    for start in range(0, 1500, 500):
        names = [f"zebra{n}x" for n in range(start, start + 500)]
        batch = [NewMemory(text=f"{name} " * chance.randint(1, 40), tags=[name]) for name in names]
        kept |= zip(names, (await memory.store_memories(memories=batch)).ids, strict=True)
    for _ in range(20):
        gone = chance.sample(sorted(kept), len(kept) // 10)
        await memory.forget_memories(ids=[kept.pop(name) for name in gone])
        data = b"".join(file.read_bytes() for file in (home / "db").iterdir())
        assert {name.decode() for name in re.findall(rb"zebra\d+x", data)} == set(kept)


@long_on_postgres
async def test_stores_and_forgets_in_parallel_all_take_effect(memory):
    async def churn(number):
        doomed = await memory.store_memory(text=f"doomed {number}")
        await memory.store_memory(text=f"kept {number}")
        await memory.forget_memories(ids=[doomed.id])

    await asyncio.gather(*map(churn, range(8)))
    assert sorted(await found(memory, "kept doomed")) == [f"kept {n}" for n in range(8)]
