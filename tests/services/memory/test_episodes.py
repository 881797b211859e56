import asyncio
from dataclasses import replace

import pytest

from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import Ferrum, InvalidArgumentError, NotFoundError, from_json
from tests.databases import long_on_postgres, on_sqlite_only
from tests.support import make_repository


async def tasks(memory, **filters):
    return [episode.task for episode in (await memory.list_episodes(**filters)).episodes]


async def test_an_episode_comes_back_whole(ferrum):
    arguments = {"n": 2**62 + 1, "one": 1.0, "text": "é\0'; --", "list": [None, {"a": True}]}
    call = from_json({"name": "grep", "arguments": arguments, "result": "a\0b"}, ToolCall)
    logged = await ferrum.memory.log_episode(
        task="Fix 日付", tool_calls=[call], test_result="passed", reward=0.1, seconds=2.5
    )
    found = await ferrum.memory.get_episode(id=logged.id)
    assert list(found.tool_calls) == [call]
    episode = found.episode
    assert (episode.task, episode.test_result, episode.reward) == ("Fix 日付", "passed", 0.1)
    assert (episode.seconds, episode.tool_call_count) == (2.5, 1)
    assert episode.logged_at.seconds > 0


@long_on_postgres
async def test_retries_record_one_episode(memory):
    retries = [memory.log_episode(task="a", request_id="once") for _ in range(5)]
    assert len({reply.id for reply in await asyncio.gather(*retries)}) == 1
    assert await tasks(memory) == ["a"]


async def test_pages_run_from_the_newest_to_the_oldest(memory):
    for task in "abcde":
        await memory.log_episode(task=task)
    pages, token = [], ""
    while not pages or token:
        page = await memory.list_episodes(limit=2, page_token=token)
        pages.append("".join(episode.task for episode in page.episodes))
        token = page.next_page_token
    assert pages == ["ed", "cb", "a"]
    with pytest.raises(InvalidArgumentError, match="no page token"):
        await memory.list_episodes(page_token="next")


@long_on_postgres
async def test_a_long_episode_is_listed_short_and_fetched_in_pages(memory):
    calls = [ToolCall(name=str(number), result="x" * 12_000) for number in range(3)]
    logged = await memory.log_episode(task="t" * 600, tool_calls=calls)
    assert await tasks(memory) == ["t" * 500 + "…"]
    first = await memory.get_episode(id=logged.id)
    last = await memory.get_episode(id=logged.id, page_token=first.next_page_token)
    assert (list(first.tool_calls), list(last.tool_calls)) == (calls[:2], calls[2:])
    assert (last.episode.task, last.next_page_token) == ("t" * 600, "")


@on_sqlite_only
async def test_episodes_can_be_listed_by_run(memory, dispatcher, context):
    await Ferrum(dispatcher, replace(context, run_id="run-1")).memory.log_episode(task="a")
    await memory.log_episode(task="b")
    assert await tasks(memory, run_id="run-1") == ["a"]


@on_sqlite_only
async def test_episodes_follow_their_repository_and_no_other(memory, workspace):
    make_repository(workspace / "one", {"a": "one"})
    make_repository(workspace / "two", {"a": "two"})
    logged = await memory.log_episode(task="a", workspace="one")
    (workspace / "one").rename(workspace / "moved")
    assert await tasks(memory, workspace="moved") == ["a"]
    assert await tasks(memory, workspace="two") == []
    with pytest.raises(NotFoundError):
        await memory.get_episode(id=logged.id, workspace="two")


@on_sqlite_only
async def test_episodes_from_before_the_first_commit_stay(memory, workspace):
    await memory.log_episode(task="before")
    make_repository(workspace, {})
    await memory.log_episode(task="after")
    assert await tasks(memory) == ["after", "before"]


async def test_only_a_greater_revision_replaces_an_episode(memory):
    async def log(task, id, revision):
        logged = await memory.log_episode(task=task, id=id, revision=revision)
        return logged.known, logged.replaced

    assert await log("early", "a", 2) == (False, False)
    assert await log("again", "a", 2) == await log("older", "a", 1) == (True, False)
    assert await log("late", "a", 3) == (False, True)
    assert (await memory.get_episode(id="a")).episode.task == "late"
    assert not (await memory.replay_episodes(query="early")).samples
    await log("final", "b", 0)
    assert await log("other", "b", 9) == (True, False)


async def test_an_unknown_outcome_is_no_failure_and_moves_with_all_its_parts(memory):
    prompts = [pb.Prompt(text=letter * 12_000, after_calls=1) for letter in "abc"]
    logged = await memory.log_episode(
        task="a",
        tool_calls=[ToolCall(name="bash", exit_code=0)],
        omitted_calls=2,
        prompts=prompts,
        origin=pb.Origin(agent="codex"),
        usage=pb.Usage(prompt_tokens=2**40, cost="0.10"),
    )
    assert not (await memory.replay_episodes(strategy=pb.REPLAY_STRATEGY_FAILURE)).samples
    await memory.import_memories(items=(await memory.export_memories()).items, namespace="copy")
    first = await memory.get_episode(id=logged.id, namespace="copy")
    assert first == await memory.get_episode(id=logged.id)
    last = await memory.get_episode(id=logged.id, page_token=first.next_page_token)
    assert (list(first.prompts), list(last.prompts)) == (prompts[:2], prompts[2:])
    episode = first.episode
    assert (episode.outcome, episode.HasField("reward")) == (pb.OUTCOME_UNKNOWN, False)
    assert (episode.tool_call_count, episode.usage.prompt_tokens) == (3, 2**40)
