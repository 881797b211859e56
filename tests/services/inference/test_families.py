"""Generated checkpoints in the real llama.cpp, judged by `tokenizers` and the model's formula."""

import json

import gguf
import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from ferrum.services.inference import llama_cpp, vocabulary
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.convert import convert
from ferrum.services.inference.llama_client import Server
from tests.services.inference import tiny_checkpoint
from tests.services.inference.helpers import user
from tests.services.inference.hub_mock import Repository
from tests.support import write_files

SPECIAL = ["<unk>", "<s>", "</s>", "[INST]"]
SEEN = [
    "The quick brown fox doesn't jump; THEY'RE jumping over 1234567 lazy dogs, at 3.14 km/h!",
    "def getHTTPResponse(self):\n    if self.x:\n\t\treturn {'a/b': [1, 22, 333]}  # done\r\n\n",
    "Grüße aus Köln, ça va très bien. Привет, мир! 你好，世界。",
]
UNSEEN = ["🦀 crabs, ☃ and ǅ\x01", " a leading space", "trailing  ", "", "\n", "a▁b <0x41> <b>"]
TEXTS = [f"<s>{text}</s><s>[INST] {text}[INST]x" for text in SEEN + UNSEEN]


def trained(normalizer=None, pre_tokenizer=None, byte_fallback=False, **options):
    tokenizer = Tokenizer(models.BPE(byte_fallback=byte_fallback, **options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)] if byte_fallback else []
    trainer = trainers.BpeTrainer(
        vocab_size=480,
        special_tokens=SPECIAL + bytes_,
        initial_alphabet=[] if byte_fallback else pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=6,
        show_progress=False,
    )
    tokenizer.train_from_iterator(SEEN, trainer)
    document = json.loads(tokenizer.to_str())
    del document["added_tokens"][len(SPECIAL) :]
    return document


def byte_level(pattern):
    steps = [
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    return trained(pre_tokenizer=pre_tokenizers.Sequence(steps), ignore_merges=True)


def llama_2():
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    return trained(normalizer=normalizers.Sequence(steps), byte_fallback=True)


def mistral():
    spaces = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return trained(pre_tokenizer=spaces, byte_fallback=True)


def log_odds(weights, ids, head_width, theta):
    """The next token's, as Hugging Face's Llama and Mistral compute them."""

    def weight(name):
        return weights[f"{name}.weight"]

    def normed(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weight(name)

    def log_softmax(x):
        return x - np.logaddexp.reduce(x, -1, keepdims=True)

    def rotated(x):
        angles = np.outer(range(len(ids)), theta ** -(np.arange(0, head_width, 2) / head_width))
        turned = (x[..., : head_width // 2] + 1j * x[..., head_width // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x = weight("model.embed_tokens")[ids]
    for layer in (f"model.layers.{n}" for n in range(tiny_checkpoint.LAYERS)):
        h = normed(x, f"{layer}.input_layernorm")
        projected = (h @ weight(f"{layer}.self_attn.{name}_proj").T for name in "qkv")
        q, k, v = (one.reshape(len(ids), -1, head_width).swapaxes(0, 1) for one in projected)
        scores = rotated(q) @ rotated(k).swapaxes(1, 2) / head_width**0.5
        heads = np.exp(log_softmax(np.where(np.tri(len(ids)), scores, -np.inf))) @ v
        x = x + np.concatenate(heads, -1) @ weight(f"{layer}.self_attn.o_proj").T
        h = normed(x, f"{layer}.post_attention_layernorm")
        gate, up = (h @ weight(f"{layer}.mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{layer}.mlp.down_proj").T
    return log_softmax(normed(x, "model.norm")[-1] @ weight("lm_head").T)


@pytest.mark.long
@pytest.mark.parametrize(
    ("architecture", "tokenizer"),
    [
        pytest.param("LlamaForCausalLM", llama_2, id="Llama 2"),
        pytest.param(
            "LlamaForCausalLM", lambda: byte_level(vocabulary._LLAMA3_PATTERN), id="Llama 3"
        ),
        pytest.param("MistralForCausalLM", mistral, id="Mistral"),
        pytest.param(
            "MistralForCausalLM", lambda: byte_level(vocabulary._TEKKEN_PATTERN), id="Tekken"
        ),
    ],
)
async def test_llama_cpp_reads_and_predicts_as_the_original(tmp_path, architecture, tokenizer):
    document, chance = tokenizer(), np.random.default_rng(1)
    weights = tiny_checkpoint.weights(tied=False)
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        weights[name] = chance.standard_normal((512, tiny_checkpoint.WIDTH), np.float32)
    weights = {name: one / 8 if one.ndim == 2 else one for name, one in weights.items()}
    config = {"vocab_size": 512, "tie_word_embeddings": False, "rope_theta": 1e6}
    files = tiny_checkpoint.files(architectures=[architecture], **config)
    markers = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": tiny_checkpoint.TEMPLATE}
    write_files(
        tmp_path,
        {
            "config.json": files["config.json"],
            "tokenizer.json": json.dumps(document),
            "tokenizer_config.json": json.dumps(markers),
            "model.safetensors": tiny_checkpoint.safetensors(weights),
        },
    )
    convert(Checkpoint(tmp_path), tmp_path / "model.gguf", lambda *_: None)

    original = Tokenizer.from_str(json.dumps(document))
    job = llama_cpp.server_job(tmp_path / "model.gguf", 256, "f16", verbose=False)
    async with Server.start(job) as server:
        for text in TEXTS:
            ids = (await server.call("/tokenize", {"content": text}))["tokens"]
            assert list(map(original.id_to_token, ids)) == original.encode(text).tokens
        ids = original.encode(TEXTS[0]).ids
        # Odds come only with a token that is whole text, and are from before the bias.
        bias = [[original.token_to_id("e"), 100]]
        request = {"prompt": ids, "n_predict": 1, "n_probs": 20, "logit_bias": bias}
        reply = await server.call("/completion", request)
    found = {
        one["id"]: one["logprob"] for one in reply["completion_probabilities"][0]["top_logprobs"]
    }
    expected = log_odds(weights, ids, tiny_checkpoint.WIDTH // tiny_checkpoint.HEADS, 1e6)
    assert len(found) == 20
    np.testing.assert_allclose(list(found.values()), expected[list(found)], atol=0.1)


def split(file):
    """The model as llama.cpp's splitter would publish it, in two files."""
    reader = gguf.GGUFReader(file)
    most = len(reader.tensors) // 2 + 1
    writer = gguf.GGUFWriter(file.with_name("m-Q8_0.gguf"), "llama", split_max_tensors=most)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {f"Q8_0/{part.name}": part.read_bytes() for part in file.parent.glob("m-Q8_0-*")}


@pytest.mark.long
async def test_a_published_gguf_in_parts_answers_without_the_hub(direct, hub, tiny, tmp_path):
    convert(Checkpoint(tmp_path / "tiny"), tmp_path / "whole.gguf", lambda *_: None)
    parts = split(tmp_path / "whole.gguf")
    files = parts | {"m-Q4_0.gguf": b"another"}
    hub.repositories["a/m-GGUF"] = Repository(files, {"gguf": {"context_length": 300}})
    model = "a/m-GGUF:q8_0"
    before = await direct.inference.describe_model(model=model)
    assert (before.ready, before.context_tokens) == (False, 300)
    assert before.download_bytes == before.disk_bytes == sum(map(len, parts.values()))

    first = await direct.inference.generate(model=model, messages=user("a"), max_tokens=3)
    assert (len(parts), hub.downloads) == (2, sorted(parts))
    hub.close()
    again = await direct.inference.generate(model=model, messages=user("a"), max_tokens=3)
    assert (again.text, again.model, again.usage.output_tokens) == (first.text, model, 3)
