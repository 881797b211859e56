"""Pulling through the service, whose puller is a process of its own."""

import asyncio
import shutil
from pathlib import Path

import pytest

from ferrum.client.errors import (
    InvalidArgumentError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
)
from ferrum.services.inference import library
from ferrum.services.inference.names import HubModel, parse
from tests.services.inference import tiny_checkpoint
from tests.services.inference.helpers import pull, user, workers
from tests.services.inference.hub_mock import MODEL
from tests.support import eventually, write_files

SHARDS = ["model-0.safetensors", "model-1.safetensors"]


def weights_fetched(hub):
    return [name for name in hub.downloads if name in SHARDS]


async def test_a_pull_fetches_what_was_described_and_then_needs_no_hub(direct, hub, tmp_path):
    before = await direct.inference.describe_model(model=MODEL)
    assert (before.ready, before.hosted, before.context_tokens) == (False, False, 300)
    assert weights_fetched(hub) == []
    unfetched = [data for name, data in hub.files.items() if name not in hub.downloads]
    assert before.download_bytes == sum(map(len, unfetched))

    steps = await pull(direct, MODEL)
    assert list(dict.fromkeys(step.stage for step in steps)) == ["downloading", "converting"]
    for stage in ("downloading", "converting"):
        done = [step.done_bytes for step in steps if step.stage == stage]
        assert done == sorted(done)
        assert {step.total_bytes for step in steps if step.stage == stage} == {done[-1]}
    assert steps[0].total_bytes == before.download_bytes

    hub.close()
    shutil.rmtree(tmp_path / "hf")
    after = await direct.inference.describe_model(model=MODEL.upper())
    assert (after.ready, after.download_bytes, after.context_tokens) == (True, 0, 300)
    taken = after.disk_bytes + sum(map(len, hub.files.values()))
    assert before.disk_bytes == pytest.approx(taken, rel=0.05)
    assert await pull(direct, MODEL) == []


@pytest.mark.long
async def test_generate_pulls_by_itself_and_once(direct, hub):
    calls = [direct.inference.generate(model=MODEL, messages=user("a"), max_tokens=3) for _ in "ab"]
    assert [reply.usage.output_tokens for reply in await asyncio.gather(*calls)] == [3, 3]
    assert weights_fetched(hub) == SHARDS


@pytest.mark.long
async def test_two_processes_that_pull_at_once_do_the_work_once(direct, hub):
    hub.flowing.clear()
    pulls = asyncio.gather(pull(direct, MODEL), pull(direct, MODEL))
    await eventually(lambda: weights_fetched(hub) and len(workers("puller")) == 2)
    hub.flowing.set()
    assert sorted(map(bool, await pulls)) == [False, True]
    assert weights_fetched(hub) == SHARDS
    assert (await direct.inference.describe_model(model=MODEL)).ready


@pytest.mark.long
async def test_a_pull_that_is_cancelled_or_killed_goes_on_from_its_bytes(
    direct, hub, tmp_path, settings
):
    half = len(hub.files[SHARDS[0]]) // 2
    hub.flowing.clear()
    task = asyncio.create_task(pull(direct, MODEL))
    await eventually(lambda: [half] == [f.stat().st_size for f in tmp_path.rglob("*.incomplete")])
    with pytest.raises(PreconditionError, match="being pulled"):
        await library.Library(settings).remove(HubModel(MODEL))
    task.cancel()
    await eventually(lambda: not workers("puller"))
    assert not list(tmp_path.rglob("*.safetensors"))

    task = asyncio.create_task(pull(direct, MODEL))
    await eventually(lambda: len(weights_fetched(hub)) == 2)
    workers("puller")[0].kill()
    with pytest.raises(UnavailableError, match="ended with status"):
        await task
    hub.flowing.set()
    steps = await pull(direct, MODEL)
    assert hub.starts[-4:] == [0, half, half, 0]
    assert steps[0].total_bytes == sum(len(hub.files[shard]) for shard in SHARDS) - half


async def test_an_unknown_model_is_not_found(direct, hub):
    with pytest.raises(NotFoundError, match="no model nobody/nothing"):
        await direct.inference.describe_model(model="nobody/nothing")


@pytest.mark.long
async def test_a_silent_hub_is_given_up_on(direct, hub, monkeypatch):
    monkeypatch.setattr(library, "LOOK_UP_SECONDS", 0.2)
    hub._server.shutdown()  # It still listens.
    with pytest.raises(UnavailableError, match="no answer"):
        await direct.inference.describe_model(model=MODEL)
    assert not workers("puller")


@pytest.mark.long
async def test_a_folder_is_converted_again_when_it_changes(direct, tiny, settings):
    assert {step.stage for step in await pull(direct, tiny)} == {"converting"}
    assert (await direct.inference.describe_model(model=tiny)).ready
    write_files(tiny, tiny_checkpoint.files(max_position_embeddings=100_000))
    assert await pull(direct, tiny)
    assert (await direct.inference.describe_model(model=tiny)).context_tokens == 8192
    assert len(list(settings.model_cache.rglob("*.gguf"))) == 1


@pytest.mark.parametrize(
    "name", ["./m", "~/m", "m.gguf", "a/m.GGUF", "a/b/c", "a b", "a/../b", "a/b:", "a/b:../c"]
)
def test_a_malformed_name_is_refused(name):
    with pytest.raises(InvalidArgumentError, match="absolute path"):
        parse(name)


async def test_a_path_that_is_no_model_is_refused(direct, tiny):
    with pytest.raises(NotFoundError, match="no model file or folder"):
        await direct.inference.describe_model(model=f"{tiny}/absent.gguf")
    with pytest.raises(PreconditionError, match="not a GGUF model"):
        await direct.inference.describe_model(model=f"{tiny}/{SHARDS[0]}")
    Path(tiny, SHARDS[0]).unlink()
    with pytest.raises(PreconditionError, match=f"has no {SHARDS[0]}"):
        await direct.inference.describe_model(model=tiny)
