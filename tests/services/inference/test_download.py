"""The puller, in this process: what it fetches, how it resumes, and what removal then takes."""

import json
import shutil

import huggingface_hub
import pytest
from huggingface_hub import constants

from ferrum.client.errors import (
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnavailableError,
)
from ferrum.services.inference import puller, quantizations
from ferrum.services.inference.library import Library
from ferrum.services.inference.names import parse
from tests.services.inference.hub_mock import MODEL, Repository
from tests.support import write_files

SHARD = "model-1.safetensors"
BASED = {"tags": [f"base_model:quantized:{MODEL}"]}


@pytest.fixture
def hub(hub, tmp_path, monkeypatch):
    with hub.for_this_process(tmp_path / "hf", monkeypatch):
        yield hub


@pytest.fixture
def library(settings):
    return Library(settings)


@pytest.fixture
def pull(hub, settings):
    def run(name=MODEL):
        job = {"action": "pull", "name": name, "for_gpu": False}
        steps = []
        puller.run(job | {"shelf": settings.model_cache / "models"}, steps.append)
        return steps

    return run


@pytest.fixture
def gguf(tiny_gguf):
    return tiny_gguf.read_bytes()


def cached(tmp_path, name):
    return next((tmp_path / "hf").rglob(name))


def weights_fetched(hub):
    return [name for name in hub.downloads if name.endswith(".safetensors")]


def stored_bytes(*folders):
    files = [file for folder in folders for file in folder.rglob("*") if not file.is_symlink()]
    wanted = [f for f in files if f.parent.name == "blobs" or f.suffix == ".gguf"]
    return sum(file.stat().st_size for file in wanted)


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_cut_off_file_is_never_used_and_is_finished_later(
    pull, hub, library, tmp_path, takes_ranges
):
    hub.cut_off, hub.takes_ranges = SHARD, takes_ranges
    with pytest.raises(UnavailableError, match=r"cut off at .* try again"):
        pull()
    assert not library.is_ready(parse(MODEL))
    assert not list(tmp_path.rglob(SHARD))
    hub.cut_off = None
    pull()
    assert hub.starts[-1] == (len(hub.files[SHARD]) // 2 if takes_ranges else 0)
    assert cached(tmp_path, SHARD).read_bytes() == hub.files[SHARD]


def test_one_pull_outlasts_dropped_connections_and_others_can_use_its_files(pull, hub):
    hub.drops_midway = True
    pull()
    for name, data in hub.files.items():
        with open(
            huggingface_hub.hf_hub_download(MODEL, name, local_files_only=True), "rb"
        ) as file:
            assert file.read() == data
    assert not huggingface_hub.scan_cache_dir().warnings


@pytest.mark.parametrize("name", ["config.json", SHARD])
def test_a_file_that_comes_damaged_is_deleted(pull, hub, tmp_path, name):
    hub.damaged = name
    with pytest.raises(UnavailableError, match=f"{name} .* damaged"):
        pull()
    assert not [*tmp_path.rglob(name), *tmp_path.rglob("*.incomplete")]


def test_damage_on_disk_is_fetched_again(pull, hub, settings, tmp_path):
    hub.cut_off = SHARD
    with pytest.raises(UnavailableError):
        pull()
    hub.cut_off = None
    cached(tmp_path, "*.incomplete").write_bytes(b"wrong")
    pull()
    assert hub.starts[-2:] == [5, 0]

    next(settings.model_cache.rglob("*.gguf")).unlink()
    cached(tmp_path, SHARD).write_bytes(bytes(len(hub.files[SHARD])))
    pull()
    assert cached(tmp_path, SHARD).read_bytes() == hub.files[SHARD]


async def test_removal_frees_all_that_was_listed_and_no_other_model(pull, library, tmp_path):
    pull()
    pull(f"{MODEL}:q4_0")
    first, second = await library.list()
    assert (str(first.model), first.tier, str(second.model)) == (
        MODEL,
        "llama.cpp",
        f"{MODEL}:q4_0",
    )
    assert second.disk_bytes < first.disk_bytes

    before = stored_bytes(tmp_path)
    assert await library.remove(parse(MODEL.upper())) == before - second.disk_bytes
    assert await library.list() == [second]
    assert await library.remove(second.model) == second.disk_bytes
    assert not list(tmp_path.glob("hf/hub/models--*"))
    with pytest.raises(NotFoundError, match="nothing is kept"):
        await library.remove(second.model)


async def test_an_unfinished_pull_is_not_listed_but_can_be_removed(pull, hub, library, tmp_path):
    hub.cut_off = SHARD
    with pytest.raises(UnavailableError):
        pull()
    before = stored_bytes(tmp_path)
    assert (await library.list(), await library.remove(parse(MODEL))) == ([], before)
    assert not list(tmp_path.glob("hf/hub/models--*"))


async def test_another_programs_download_is_used_and_never_deleted(pull, hub, library, tmp_path):
    hub.cut_off = SHARD
    with pytest.raises(UnavailableError):
        pull()
    hub.cut_off = None
    huggingface_hub.hf_hub_download(MODEL, SHARD)
    hub.downloads.clear()
    pull()
    await library.remove(parse(MODEL))
    assert hub.downloads == []
    assert stored_bytes(tmp_path) == len(cached(tmp_path, SHARD).read_bytes()) > 0

    cached(tmp_path, SHARD).write_bytes(b"edited")
    with pytest.raises(PreconditionError, match="another program downloaded, is damaged"):
        pull()
    assert cached(tmp_path, SHARD).read_bytes() == b"edited"


async def test_a_users_own_files_are_never_removed(pull, library, tiny, tmp_path, gguf):
    write_files(tmp_path, {"own.gguf": gguf})
    with pytest.raises(NotFoundError, match="the file is yours"):
        await library.remove(parse(str(tmp_path / "own.gguf")))
    pull(tiny)
    assert await library.remove(parse(tiny)) == len(gguf) == stored_bytes(tmp_path)
    pull(tiny)
    (tmp_path / "tiny").rename(tmp_path / "moved")
    assert await library.list() == []
    assert await library.remove(parse(tiny, may_be_gone=True)) == len(gguf)


@pytest.mark.parametrize(
    ("repository", "info", "taken"),
    [
        (f"{MODEL}-GGUF", BASED, True),
        ("ggml-org/tiny-GGUF", BASED, True),
        ("stranger/tiny-GGUF", BASED, False),
        ("ggml-org/tiny-GGUF", {"tags": ["base_model:quantized:another/tiny"]}, False),
        (f"{MODEL}-GGUF", BASED | {"id": "stranger/tiny-GGUF"}, False),
        (f"{MODEL}-GGUF", BASED | {"gated": "manual"}, False),
    ],
)
def test_only_a_trusted_gguf_replaces_conversion(pull, hub, gguf, repository, info, taken):
    hub.repositories[repository] = Repository({"tiny-Q8_0.gguf": gguf}, info)
    stages = {step["stage"] for step in pull()}
    assert ("converting" in stages, hub.downloads == ["tiny-Q8_0.gguf"]) == (not taken, taken)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", {"architectures": ["Qwen3ForCausalLM"]}),
        ("tokenizer.json", {"model": {"type": "Unigram"}}),
    ],
)
def test_cached_weights_that_dont_convert_give_way_to_a_gguf(pull, hub, gguf, name, content):
    hub.files[name] = json.dumps(content).encode()
    for file in hub.files:
        huggingface_hub.hf_hub_download(MODEL, file)
    with pytest.raises(PreconditionError, match="convert"):
        pull()
    hub.repositories[f"{MODEL}-GGUF"] = Repository({"tiny-Q8_0.gguf": gguf}, BASED)
    pull()
    assert hub.downloads[-1] == "tiny-Q8_0.gguf"


def test_a_file_cannot_be_named_out_of_the_cache(pull, hub, gguf):
    hub.repositories["a/b"] = Repository({"../../../../b-Q8_0.gguf": gguf})
    with pytest.raises(UnavailableError, match="malformed"):
        pull("a/b")


FILES = {
    "m-F16.gguf": 8e9,
    "m.q4_0.gguf": 2e9,
    "m-Q4_K_M.gguf": 2.5e9,
    "m-Q4_K_M-00001-of-00002.gguf": 2e9,
    "m-Q4_K_M-00002-of-00002.gguf": 0.5e9,
    "m-IQ4_XS.gguf": 2e9,
    "Q8_0/m-Q8_0-00002-of-00002.gguf": 1e9,
    "Q8_0/m-Q8_0-00001-of-00002.gguf": 3e9,
    "m-Q6_K-00001-of-00002.gguf": 2e9,
    "mmproj-m-Q8_0.gguf": 1e8,
}


@pytest.mark.parametrize(
    ("files", "wanted", "parts"),
    [
        (FILES, "", ["m-Q4_K_M.gguf"]),
        (FILES, "Q4_0", ["m.q4_0.gguf"]),
        (FILES, "m-f16.gguf", ["m-F16.gguf"]),
        (FILES, "q8_0", [f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]),
        ({"m-Q8_0.gguf": 2e8, "m-Q4_K_M.gguf": 1e8}, "", ["m-Q8_0.gguf"]),
        ({"model.gguf": 1, "README.md": 1}, "", ["model.gguf"]),
    ],
)
def test_a_quantization_is_chosen(files, wanted, parts):
    assert list(quantizations.choose("a/b", quantizations.variants(files), wanted).parts) == parts


@pytest.mark.parametrize(
    ("files", "wanted", "message"),
    [
        (FILES, "Q6_K", "no Q6_K GGUF; choose among IQ4_XS, Q4_0, Q4_K_M, Q8_0, F16, as in"),
        ({"a-Q4_0.gguf": 1, "b-Q4_0.gguf": 2}, "", "several .* a-Q4_0, b-Q4_0, as in a/b:a-Q4_0"),
    ],
)
def test_no_quantization_is_guessed(files, wanted, message):
    with pytest.raises(PreconditionError, match=message):
        quantizations.choose("a/b", quantizations.variants(files), wanted)


def test_a_mirror_that_lists_only_the_top_folder_will_do(pull, hub, library):
    hub.lists_trees, hub.files["onnx/model.onnx"] = False, b"another format"
    pull()
    assert library.is_ready(parse(MODEL))


def test_too_little_disk_is_said_before_any_weights_are_fetched(pull, hub):
    hub.claimed_sizes[SHARD] = 10**16
    with pytest.raises(LimitExceededError, match=r"needs 10,000,000\.00 GB"):
        pull()
    assert weights_fetched(hub) == []


@pytest.mark.parametrize(
    ("refused", "status", "error", "message"),
    [
        ("", 403, PermissionDeniedError, "HTTP 403"),
        (SHARD, 403, PermissionDeniedError, "HTTP 403"),
        ("", 503, UnavailableError, "HTTP 503"),
    ],
)
def test_a_refusal_by_the_hub_is_explained(pull, hub, refused, status, error, message):
    hub.refusals[refused] = status
    with pytest.raises(error, match=f"{MODEL}.*{message}"):
        pull()


def test_an_unreachable_hub_is_unavailable(pull, hub):
    hub.close()
    with pytest.raises(UnavailableError, match="check the connection"):
        pull()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", {"architectures": ["BertModel"]}, "architecture BertModel"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, "byte-level tokenizers"),
        ("tokenizer_config.json", {}, "no chat template"),
        (SHARD, None, f"has no {SHARD}"),
    ],
)
def test_an_unusable_model_costs_no_weights(pull, hub, name, content, message):
    hub.files[name] = json.dumps(content).encode()
    if content is None:
        del hub.files[name]
    with pytest.raises(PreconditionError, match=message):
        pull()
    assert weights_fetched(hub) == []


def test_a_cache_that_cannot_be_written_is_named(pull, tiny, settings):
    settings.model_cache.write_text("not a folder")
    with pytest.raises(PreconditionError, match=str(settings.model_cache)):
        pull(tiny)


def test_offline_mode_is_named_as_the_cause(pull, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(PreconditionError, match="HF_HUB_OFFLINE"):
        pull()


def test_a_downloaded_model_converts_without_the_hub(pull, hub, settings):
    pull()
    hub.close()
    shutil.rmtree(settings.model_cache)
    assert {step["stage"] for step in pull()} == {"converting"}
