import codecs
import json

import gguf
import numpy as np
import pytest

from ferrum.client.errors import PreconditionError
from ferrum.services.inference import gguf_header, recipe, safetensors
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.convert import convert
from tests.services.inference import tiny_checkpoint
from tests.support import write_files

SHARD = "model-0.safetensors"


@pytest.fixture
def converted(tmp_path):
    def run(files, report=lambda done, total: None):
        write_files(tmp_path / "source", files)
        (tmp_path / "out").mkdir(exist_ok=True)
        convert(Checkpoint(tmp_path / "source"), tmp_path / "out/model.gguf", report)
        return tmp_path / "out/model.gguf"

    return run


def tensors_in(file):
    return {tensor.name.removesuffix(".weight"): tensor for tensor in gguf.GGUFReader(file).tensors}


def values(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_weights_survive_in_chunks_of_any_size(converted, dtype, monkeypatch):
    monkeypatch.setattr(safetensors, "_CHUNK_VALUES", 500)
    tensors = tensors_in(converted(tiny_checkpoint.files(dtype)))
    original = tiny_checkpoint.weights()
    assert len(tensors) == len(original)
    for name, source in [
        ("token_embd", "model.embed_tokens"),
        ("blk.1.ffn_down", "model.layers.1.mlp.down_proj"),
        ("blk.0.ffn_norm", "model.layers.0.post_attention_layernorm"),
    ]:
        np.testing.assert_allclose(values(tensors[name]), original[f"{source}.weight"], atol=0.05)


def test_each_heads_halves_are_interleaved(converted):
    queries = values(tensors_in(converted(tiny_checkpoint.files()))["blk.0.attn_q"])
    original = tiny_checkpoint.weights()["model.layers.0.self_attn.q_proj.weight"]
    np.testing.assert_allclose(queries[[0, 1, 2, 32, 33]], original[[0, 16, 1, 32, 48]], atol=0.05)


def test_a_large_model_keeps_precision_where_it_matters(converted, monkeypatch):
    monkeypatch.setattr(recipe, "_LARGE_PARAMETERS", 1000)
    files = tiny_checkpoint.files(tie_word_embeddings=False, intermediate_size=100)
    types = {name: tensor.tensor_type.name for name, tensor in tensors_in(converted(files)).items()}
    assert (types["token_embd"], types["output"], types["output_norm"]) == ("Q8_0", "Q8_0", "F32")
    assert (types["blk.0.ffn_up"], types["blk.0.ffn_down"]) == ("Q4_0", "F16")


def test_llama3_scaling_slows_only_the_long_waves(converted):
    scaling = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    scaling |= {"rope_type": "llama3", "original_max_position_embeddings": 8192}
    old = converted(tiny_checkpoint.files(rope_theta=5e5, rope_scaling=scaling)).read_bytes()
    new = converted(tiny_checkpoint.files(rope_parameters={"rope_theta": 5e5, **scaling}))
    assert new.read_bytes() == old
    # The ninth wave is 4443 tokens long: (8192 / 4443 - 1) / 3 of it is left unscaled.
    expected = [1] * 8 + [1 / (0.2813 + 0.7187 / 8)] + [8] * 7
    np.testing.assert_allclose(tensors_in(new)["rope_freqs"].data, expected, rtol=1e-3)


def test_json_with_a_byte_order_mark_gives_the_same_file(converted):
    files = tiny_checkpoint.files()
    clean = converted(files).read_bytes()
    files["config.json"] = codecs.BOM_UTF8 + files["config.json"]
    files["tokenizer_config.json"] = files["tokenizer_config.json"].decode().encode("utf-16")
    assert converted(files).read_bytes() == clean


def test_an_interrupted_conversion_leaves_nothing(converted, tmp_path):
    def interrupt(done, total):
        assert not (tmp_path / "out/model.gguf").exists()
        if done > total / 2:
            raise SystemExit

    with pytest.raises(SystemExit):
        converted(tiny_checkpoint.files(), interrupt)
    assert list((tmp_path / "out").iterdir()) == []


def damaged(name, change):
    files = tiny_checkpoint.files()
    return files | {name: change(files[name])}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (damaged(SHARD, lambda data: data[:-1]), "cut off"),
        (damaged(SHARD, lambda _: b"version 1\noid sha256:00\n"), "git lfs pull"),
        (damaged(SHARD, lambda _: b""), "not a safetensors file"),
        (damaged("config.json", lambda data: data[:-1]), "not valid JSON"),
        (damaged("config.json", lambda _: json.dumps([]).encode()), "JSON object"),
        (tiny_checkpoint.files("I8"), "I8 weights"),
        (tiny_checkpoint.files(num_hidden_layers=3), "no model.layers.2"),
        (tiny_checkpoint.files(num_key_value_heads=2), "k_proj of shape"),
        (tiny_checkpoint.files(hidden_size="wide"), "no valid hidden_size"),
        (tiny_checkpoint.files(attention_bias=True), "biases"),
        (tiny_checkpoint.files(rope_scaling={"type": "yarn"}), "yarn position scaling"),
        (tiny_checkpoint.files(quantization_config={"bits": 4}), "already quantized"),
    ],
)
def test_a_checkpoint_that_would_convert_wrongly_is_refused(converted, tmp_path, files, message):
    with pytest.raises(PreconditionError, match=message):
        converted(files)
    assert list((tmp_path / "out").iterdir()) == []


def test_the_context_length_is_found_behind_any_metadata(tmp_path):
    file = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_array("words", ["one", "two"])
    writer.add_array("numbers", [1.5, 2.5])
    writer.add_bool("flag", True)
    writer.add_uint64("big", 1)
    writer.add_context_length(777)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert gguf_header.context_length(file) == 777

    whole = file.read_bytes()
    for length in range(len(whole)):
        file.write_bytes(whole[:length])
        with pytest.raises(PreconditionError, match="not a GGUF model"):
            gguf_header.context_length(file)


def test_mistrals_context_ends_at_its_window(converted):
    files = tiny_checkpoint.files(architectures=["MistralForCausalLM"], sliding_window=128)
    assert gguf_header.context_length(converted(files)) == 128
