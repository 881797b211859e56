"""A checkpoint of random weights, small enough to convert and load in an instant."""

import json

import numpy as np

WIDTH, INNER, HEADS, KEY_HEADS, LAYERS = 64, 96, 2, 1, 2
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def _byte_tokens():
    """GPT-2's printable stand-ins for the 256 bytes."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [chr(code) for code in (*plain, *range(256, 512 - len(plain)))]


TOKENS = [*_byte_tokens(), "ĠĠ", "<end>"]


def weights(tied=True, inner=INNER):
    keys = WIDTH // HEADS * KEY_HEADS
    layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (keys, WIDTH),
        "self_attn.v_proj": (keys, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "mlp.gate_proj": (inner, WIDTH),
        "mlp.up_proj": (inner, WIDTH),
        "mlp.down_proj": (WIDTH, inner),
    }
    shapes = {f"model.layers.{n}.{name}": s for n in range(LAYERS) for name, s in layer.items()}
    shapes |= {"model.embed_tokens": (len(TOKENS), WIDTH), "model.norm": (WIDTH,)}
    if not tied:
        shapes["lm_head"] = (len(TOKENS), WIDTH)
    chance = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": chance.standard_normal(s, np.float32) for name, s in shapes.items()
    }
    # Some other token always outscores this one, so a greedy reply never ends.
    tensors["model.embed_tokens.weight"][-1] = 0
    return tensors


def safetensors(tensors, dtype="F32"):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        if dtype == "BF16":
            stored = values.view("<u2")[..., 1::2].tobytes()
        else:
            stored = values.astype({"F32": "<f4", "F16": "<f2", "I8": "i1"}[dtype]).tobytes()
        offsets = [len(data), len(data) + len(stored)]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += stored
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


def files(dtype="F32", **config):
    """The checkpoint's files by name, with the weights in two shards."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "num_hidden_layers": LAYERS,
        "vocab_size": len(TOKENS),
        "max_position_embeddings": 300,
        "tie_word_embeddings": True,
        **config,
    }
    tensors = weights(config["tie_word_embeddings"], config["intermediate_size"])
    shard_of = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(tensors)}
    vocabulary = {token: id for id, token in enumerate(TOKENS[:-1])}
    documents = {
        "config.json": config,
        "tokenizer_config.json": {"eos_token": {"content": "<end>"}, "chat_template": TEMPLATE},
        "tokenizer.json": {
            "added_tokens": [{"id": len(vocabulary), "content": "<end>", "special": True}],
            "pre_tokenizer": {"type": "ByteLevel"},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": [["Ġ", "Ġ"]]},
        },
        "model.safetensors.index.json": {"weight_map": shard_of},
    }
    return {name: json.dumps(document).encode() for name, document in documents.items()} | {
        shard: safetensors({n: tensors[n] for n in tensors if shard_of[n] == shard}, dtype)
        for shard in sorted(set(shard_of.values()))
    }
