"""The life of local engines, shown with a model of random weights."""

import asyncio
import dataclasses
import json
import logging
import os
import shutil
import subprocess
import sys

import httpx2
import psutil
import pytest

from ferrum.api.common.v1.value_pb2 import Value
from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client.errors import (
    InvalidArgumentError,
    LimitExceededError,
    PreconditionError,
    UnavailableError,
)
from ferrum.services.inference import exllama
from ferrum.services.inference.checkpoint import Checkpoint
from tests.services.inference import tiny_checkpoint
from tests.services.inference.helpers import user, workers
from tests.support import eventually, write_files


def babble(ferrum, model, text="a", max_tokens=5, **options):
    return ferrum.inference.generate(
        model=str(model), messages=user(text), max_tokens=max_tokens, **options
    )


async def test_one_request_gets_the_whole_context_and_no_more(direct, tiny_gguf):
    context = (await direct.inference.describe_model(model=str(tiny_gguf))).context_tokens
    for room in (1, 20):
        reply = await babble(direct, tiny_gguf, "x" * (context - room), max_tokens=1000)
        assert (reply.stop_reason, reply.usage.output_tokens) == (pb.STOP_REASON_MAX_TOKENS, room)
    with pytest.raises(LimitExceededError, match=f"has {context} tokens.* holds {context}"):
        await babble(direct, tiny_gguf, "x" * context)
    with pytest.raises(LimitExceededError, match="has 1000000 bytes"):
        await babble(direct, tiny_gguf, "x" * 1_000_000)


@pytest.mark.long
async def test_a_seed_repeats_a_sample_even_of_broken_characters(direct, tiny_gguf):
    async def sample(seed):
        return (
            await babble(direct, tiny_gguf, "é\0", max_tokens=60, temperature=2, seed=seed)
        ).text

    samples = [await sample(seed) for seed in range(3)]
    assert len(set(samples)) > 1
    assert [await sample(seed) for seed in range(3)] == samples


@pytest.mark.long
async def test_one_model_is_in_memory_at_a_time(direct, tiny_gguf, tmp_path):
    other = str(tmp_path / "other")
    write_files(other, tiny_checkpoint.files(max_position_embeddings=10))
    calls = asyncio.gather(
        *(babble(direct, name, max_tokens=50) for name in (tiny_gguf, other) * 2)
    )
    most = 0
    while not calls.done():
        most = max(most, len(workers("llama_server")))
        await asyncio.wait([calls], timeout=0.02)
    assert [reply.usage.output_tokens for reply in await calls] == [50, 9, 50, 9]
    assert most == 1


async def test_the_server_is_private_quiet_reached_without_a_proxy_and_ends_with_the_service(
    direct, dispatcher, tiny_gguf, hub, capfd, monkeypatch
):
    monkeypatch.delenv("no_proxy")
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, hub.url)
    await babble(direct, tiny_gguf)
    [server] = workers("llama_server")
    [address] = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
    assert address.ip == "127.0.0.1"
    async with httpx2.AsyncClient(trust_env=False) as http:
        response = await http.post(f"http://127.0.0.1:{address.port}/completion", json={})
    assert response.status_code == 401
    assert capfd.readouterr() == ("", "")

    await dispatcher.aclose()
    assert not workers("llama_server")


@pytest.mark.long
class TestAtDebugLevel:
    @pytest.fixture
    def settings(self, settings):
        return dataclasses.replace(settings, log_level="debug")

    async def test_the_server_logs_to_stderr(self, capfd, direct, tiny_gguf):
        await babble(direct, tiny_gguf)
        output = capfd.readouterr()
        assert "model loaded" in output.err
        assert output.out == ""


def connections_to(address):
    return {c.laddr for c in psutil.Process().net_connections("tcp") if c.raddr == address}


@pytest.mark.long
async def test_a_server_that_dies_fails_its_call_and_is_replaced(direct, tiny_gguf):
    first = await babble(direct, tiny_gguf)
    [server] = workers("llama_server")
    [address] = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
    server.suspend()
    earlier = connections_to(address)
    call = asyncio.ensure_future(babble(direct, tiny_gguf))
    await eventually(lambda: connections_to(address) - earlier)
    server.kill()
    with pytest.raises(UnavailableError, match=r"llama\.cpp stopped"):
        await call
    assert (await babble(direct, tiny_gguf)).text == first.text


@pytest.mark.long
async def test_the_server_ends_when_its_parent_is_killed(tiny_gguf):
    script = """if True:
        import asyncio, sys
        from ferrum.services.inference.llama_cpp import LlamaCppEngine
        async def main():
            engine = await LlamaCppEngine.load(sys.argv[1], 256, verbose=False)
            print(flush=True)
            await asyncio.Event().wait()
        asyncio.run(main())"""
    with subprocess.Popen(
        [sys.executable, "-c", script, tiny_gguf], stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.readline()
        [server] = psutil.Process(parent.pid).children()
        parent.kill()

    def ended():
        try:
            return server.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await eventually(ended)


@pytest.mark.long
async def test_a_gguf_file_is_loaded_again_when_it_changes(direct, tiny_gguf, tmp_path):
    copy = shutil.copy(tiny_gguf, tmp_path / "my modèle.GGUF")
    await babble(direct, copy)
    [server] = workers("llama_server")
    os.utime(copy, (0, 0))
    await babble(direct, copy)
    assert not server.is_running()
    os.truncate(copy, copy.stat().st_size - 1000)
    with pytest.raises(PreconditionError, match=r"couldn't load .*incomplete"):
        await babble(direct, copy)


@pytest.mark.long
async def test_a_gpu_that_fails_to_load_gives_way_to_the_cpu(direct, tiny, monkeypatch, caplog):
    monkeypatch.setattr(exllama, "installed", lambda: True)
    monkeypatch.setattr(exllama, "obstacle", lambda checkpoint: None)
    monkeypatch.setitem(sys.modules, "exllamav2", None)
    assert (await direct.inference.describe_model(model=tiny)).tier == "exllamav2"
    with caplog.at_level(logging.WARNING):
        assert [(await babble(direct, tiny)).tier for _ in range(2)] == ["llama.cpp"] * 2
    [logged] = caplog.messages
    assert "runs on llama.cpp: ExLlamaV2 couldn't load" in logged


@pytest.mark.long
async def test_the_gpu_hands_a_schema_over_to_the_cpu(direct, tiny, monkeypatch, caplog):
    monkeypatch.setattr(exllama, "installed", lambda: True)
    monkeypatch.setattr(exllama, "obstacle", lambda checkpoint: None)
    with caplog.at_level(logging.WARNING):
        reply = await babble(direct, tiny, output_schema={"string_value": '{"const": 7}'})
    assert (reply.tier, reply.text) == ("llama.cpp", "7")
    assert "schemas need llama.cpp" in caplog.text


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"architectures": ["SmolLM3ForCausalLM"]}, "SmolLM3ForCausalLM"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "rope_parameters"),
        ({"architectures": ["MistralForCausalLM"], "sliding_window": 100}, "sliding_window"),
    ],
)
def test_the_gpu_tier_declines_what_it_would_get_wrong(tmp_path, config, reason):
    write_files(tmp_path, tiny_checkpoint.files(**config))
    assert reason in exllama.obstacle(Checkpoint(tmp_path))


async def test_a_malformed_conversation_is_refused(direct, tiny_gguf):
    answered = [*user("a"), pb.Message(role=pb.ROLE_ASSISTANT, content="b")]
    for messages, cause in [
        ([], "messages"),
        (answered, "must end with"),
        ([pb.Message(content="a")], "role"),
    ]:
        with pytest.raises(InvalidArgumentError, match=cause):
            await direct.inference.generate(model=str(tiny_gguf), messages=messages)
    with pytest.raises(InvalidArgumentError, match="an empty string"):
        await babble(direct, tiny_gguf, stop=[""])


@pytest.mark.long
def test_importing_the_service_and_naming_a_host_loads_no_heavy_library():
    script = """if True:
        import sys
        from ferrum.services.inference import hosted, names, service
        hosted.connect(names.parse("ollama/x"), {})
        print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"anthropic", "openai", "huggingface_hub", "numpy", "torch", "xllamacpp"} & {*loaded}


async def test_a_stream_is_made_of_whole_characters(direct, tiny_gguf):
    text = "😀 naïve 漢字 🦀"
    stream = direct.inference.stream_generation(
        model=str(tiny_gguf),
        messages=user("Hi"),
        output_schema=Value(string_value=json.dumps({"const": text})),
    )
    pieces = [piece async for piece in stream]
    assert "".join(piece.text for piece in pieces) == pieces[-1].reply.text
    assert json.loads(pieces[-1].reply.text) == text
