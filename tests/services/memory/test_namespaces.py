import shutil
from dataclasses import replace

import pytest

from ferrum.client import Ferrum, InvalidArgumentError
from ferrum.engines.git import Git
from tests.databases import long_on_postgres, on_sqlite_only
from tests.services.memory.support import found, listed
from tests.support import git, make_repository


@long_on_postgres
async def test_memories_follow_their_repository_from_before_its_first_commit(memory, workspace):
    (workspace / "one").mkdir()
    await memory.store_memory(text="note early", workspace="one")
    await memory.store_memory(text="note old", key="k", workspace="one")
    git(workspace / "one", "init", "--initial-branch=main")
    await memory.append_to_session(session_id="s", text="scratch", workspace="one")
    make_repository(workspace / "one", {"a": "one"})
    await memory.store_memory(text="note new", key="k", workspace="one")
    await memory.append_to_session(session_id="s", text="more scratch", workspace="one")
    (workspace / "one").rename(workspace / "moved")
    assert sorted(await found(memory, "note", workspace="moved")) == ["note early", "note new"]
    await memory.close_session(session_id="s", discard=True, workspace="moved")
    assert not (await memory.read_session(session_id="s", workspace="moved")).entries

    (workspace / "one").mkdir()
    assert await listed(memory, workspace="one") == []
    await memory.store_memory(text="note of a stranger", workspace="one")
    assert len(await found(memory, "note", workspace="moved")) == 2


@on_sqlite_only
async def test_a_subfolder_has_its_repositorys_memories_before_and_after_the_first_commit(
    dispatcher, context, memory, workspace
):
    (workspace / "src").mkdir()
    part = Ferrum(dispatcher, replace(context, roots=(workspace / "src",))).memory
    git(workspace, "init", "--initial-branch=main")
    await part.store_memory(text="of the part")
    await memory.store_memory(text="from the top")
    await memory.store_memory(text="from below", workspace="src")
    assert await listed(memory) == ["from below", "from the top"]
    make_repository(workspace, {"src/a": ""})
    assert await listed(memory, workspace="src") == ["from below", "from the top", "of the part"]
    assert await listed(memory) == ["from below", "from the top"]
    assert await listed(part) == ["of the part"]


@on_sqlite_only
async def test_git_is_asked_again_only_when_the_repository_changes(memory, workspace, monkeypatch):
    make_repository(workspace, {"a": "first"})
    await memory.store_memory(text="of the first")
    with monkeypatch.context() as patched:
        patched.delattr(Git, "open")
        assert await listed(memory) == ["of the first"]
    shutil.rmtree(workspace / ".git")
    make_repository(workspace, {"a": "second"})
    assert await listed(memory) == []


@on_sqlite_only
async def test_a_named_namespace_is_shared_and_needs_no_root(dispatcher, context, memory):
    rootless = Ferrum(dispatcher, replace(context, roots=())).memory
    await memory.store_memory(text="shared", namespace="team")
    assert await found(rootless, "shared", namespace="team") == ["shared"]
    assert await listed(memory) == await listed(rootless) == []


@on_sqlite_only
async def test_with_no_root_each_caller_has_a_personal_namespace(dispatcher, context, memory):
    owner, guest = (
        Ferrum(dispatcher, replace(context, roots=(), principal=principal)).memory
        for principal in ("local", "token:guest")
    )
    await owner.store_memory(text="tea at five")
    assert await found(owner, "tea") == await listed(memory, namespace="personal") != []
    assert await found(guest, "tea") == []
    assert "ferrum roots add" in (await guest.search_memories(query="tea")).note
    assert "ferrum roots add" not in (await memory.search_memories(query="tea")).note


@long_on_postgres
async def test_odd_names_are_namespaces_of_their_own_or_refused_at_once(memory):
    names = ["session-agent:main:main", "../..", "a b", "A b", "%", "*", "'; --", "日本", "git:0"]
    for name in names:
        await memory.store_memory(text=f"note of {name}", namespace=name)
    for name in names:
        assert await found(memory, "note", namespace=name) == [f"note of {name}"]
    for name in (" ", "team ", "a\nb"):
        with pytest.raises(InvalidArgumentError, match="namespace"):
            await memory.store_memory(text="a", namespace=name)
