from collections import Counter

import pytest

from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.client import InvalidArgumentError, NotFoundError


async def tasks(memory, **fields):
    return [sample.episode.task for sample in (await memory.replay_episodes(**fields)).samples]


async def test_draws_follow_the_priorities_and_weights_undo_the_bias(memory):
    assert await tasks(memory) == []
    for task, priority in (("a", 1), ("b", 4), ("c", 25)):
        await memory.log_episode(task=task, priority=priority)
    samples = (await memory.replay_episodes(limit=1000, alpha=0.5, beta=1, seed=0)).samples
    stated = {one.episode.task: (one.probability, one.weight) for one in samples}
    assert stated == {"a": (1 / 8, 1), "b": (2 / 8, 1 / 2), "c": (5 / 8, 1 / 5)}
    counts = Counter(one.episode.task for one in samples)
    assert counts == pytest.approx({"a": 125, "b": 250, "c": 625}, abs=45)
    even = (await memory.replay_episodes(alpha=0)).samples
    assert {(one.probability, one.weight) for one in even} == {(1 / 3, 1)}
    draws = [await tasks(memory, limit=40, seed=seed) for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]


async def test_priorities_change_together_or_not_at_all(memory):
    async def prioritize(priorities):
        changes = [pb.EpisodePriority(id=id, priority=value) for id, value in priorities.items()]
        await memory.prioritize_episodes(priorities=changes)

    failed = await memory.log_episode(task="failed", reward=0)
    await memory.log_episode(task="passed", reward=1)
    with pytest.raises(NotFoundError):
        await prioritize({failed.id: 0, "none": 1})
    assert set(await tasks(memory, alpha=3, seed=1)) == {"failed"}
    await prioritize({failed.id: 0})
    assert set(await tasks(memory, alpha=3, seed=1)) == {"passed"}


async def test_episodes_replay_by_recency_failure_and_similarity(memory):
    for task, reward in (("Fix dates", 0), ("Add a cache", 0.5), ("Rename a flag", 1)):
        await memory.log_episode(task=task, reward=reward)
    await memory.store_memory(text="A cache is a memory, not an episode")
    recent = await tasks(memory, strategy=pb.REPLAY_STRATEGY_RECENCY, limit=2)
    assert recent == ["Rename a flag", "Add a cache"]
    assert await tasks(memory, strategy=pb.REPLAY_STRATEGY_FAILURE) == ["Fix dates", "Add a cache"]
    assert await tasks(memory, query="the cache is stale", limit=1) == ["Add a cache"]
    with pytest.raises(InvalidArgumentError, match="needs a `query`"):
        await tasks(memory, strategy=pb.REPLAY_STRATEGY_SIMILARITY)
