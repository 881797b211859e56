import pytest

from ferrum.api.memory.v1.memories_pb2 import (
    RECORD_KIND_DECISION,
    RECORD_KIND_PROJECT,
    RECORD_KIND_TASK,
)
from ferrum.client import NotFoundError
from tests.databases import on_sqlite_only
from tests.services.memory.support import found

SUMMARY = """\
# Shop [active]

Sells tea.

## Decisions

- Use SQLite: One file.

## Tasks: 1 open, 1 done

- Add search [open]
- Write the schema [done]: Two tables. (depends_on "Use SQLite")"""


async def test_a_project_is_summarized_with_its_linked_records(memory):
    def record(kind, title, project="shop", **fields):
        return memory.store_record(kind=kind, title=title, project=project, **fields)

    decision = await record(RECORD_KIND_DECISION, "Use SQLite", text="One file.")
    task = await record(RECORD_KIND_TASK, "Write the schema", text="Two tables.")
    await record(RECORD_KIND_TASK, "Add search")
    await record(RECORD_KIND_PROJECT, "Shop", "", text="Sells tea.", status="Active")
    await memory.link_memories(source=task.id, relation="depends_on", target=decision.key)
    await record(RECORD_KIND_TASK, "Write the schema", status="done")
    await memory.store_memory(text="Water the plants", kind="task")
    assert (await memory.summarize_records(project="SHOP")).summary == SUMMARY
    everything = (await memory.summarize_records()).summary
    assert everything == f"{SUMMARY}\n\n# In no project\n\n## Tasks\n\n- Water the plants"
    with pytest.raises(NotFoundError, match="no project"):
        await memory.summarize_records(project="Farm")


@on_sqlite_only
async def test_a_title_that_is_written_twice_overwrites_nothing_silently(memory):
    first = await memory.store_record(kind=RECORD_KIND_DECISION, title="Cache", text="Redis")
    second = await memory.store_record(kind=RECORD_KIND_DECISION, title="Cache", text="None")
    [former] = (await memory.get_memory(id=second.id)).history
    assert (second.superseded, former.text) == (first.id, "Cache\n\nRedis")
    assert await found(memory, "cache") == ["Cache\n\nNone"]


async def test_a_link_goes_when_it_is_removed_or_an_end_is_forgotten(memory):
    a, b, c = [(await memory.store_memory(text=text)).id for text in "abc"]
    for target in (b, b, c):
        await memory.link_memories(source=a, relation="blocks", target=target)
    assert [link.target for link in (await memory.get_memory(id=a)).links] == [b, c]
    await memory.link_memories(source=a, relation="blocks", target=b, remove=True)
    await memory.forget_memories(ids=[c])
    assert not (await memory.get_memory(id=a)).links
    with pytest.raises(NotFoundError):
        await memory.link_memories(source=a, relation="blocks", target=c)
