"""Size and perplexity of TurboQuant's caches beside llama.cpp's, on the same tokens.

.programs/torch/bin/python -m tests.benchmarks.kv_cache [CHUNKS]

It needs scripts/torch, and llama.cpp's llama-perplexity and llama-tokenize in PATH.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from ferrum.adapters import turboquant_cache
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.convert import convert

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHUNK_TOKENS = 512
# llama-perplexity scores the predictions made in the second half of each chunk.
FIRST_SCORED = CHUNK_TOKENS // 2
TURBOQUANT = [(4, False), (3, False), (2, False), (4, True), (3, True)]


def run(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done


def llama_cpp(gguf, file, count, cache_type):
    """The cache's bytes for a chunk, as llama.cpp logs them, and each chunk's mean loss."""
    done = run(
        *("llama-perplexity", "--model", gguf, "--file", file, "--chunks", count, "--no-escape"),
        *("--ctx-size", CHUNK_TOKENS, "--batch-size", CHUNK_TOKENS, "--threads", 1),
        *("--cache-type-k", cache_type, "--cache-type-v", cache_type, "--flash-attn", "on"),
        *("--no-warmup", "--verbose"),
    )
    mebibytes = re.findall(r"llama_kv_cache: size = +([\d.]+) MiB", done.stderr)[-1]
    # After each chunk it prints the perplexity of all chunks so far.
    so_far = np.array(re.findall(r"\[\d+\]([\d.]+),", done.stdout), float)
    return float(mebibytes) * 2**20, np.diff(np.log(so_far) * np.arange(1, count + 1), prepend=0)


@torch.inference_mode()
def transformers(model, chunks, cache):
    """The cache's bytes for a chunk, and each chunk's mean loss."""
    losses = []
    for chunk in chunks:
        cache.reset()
        logits = model(chunk[None], cache=cache, logits_to_keep=CHUNK_TOKENS - FIRST_SCORED).logits
        losses.append(torch.nn.functional.cross_entropy(logits[0, :-1], chunk[FIRST_SCORED + 1 :]))
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers), np.array(losses)


def report(name, measured, baseline, fp16_bytes):
    size, losses = measured
    changes = losses - baseline[1]
    resampled = np.random.default_rng(0).choice(changes, (10_000, len(changes))).mean(axis=1)
    low, high = np.expm1(np.percentile(resampled, [2.5, 97.5]))
    print(
        f"| {name} | {size / 2**20:.2f} | {fp16_bytes / size:.2f} | {np.exp(losses.mean()):.2f} "
        f"| {np.expm1(changes.mean()):+.1%} | {low:+.1%} to {high:+.1%} |",
        flush=True,
    )


def main(count):
    if not all(map(shutil.which, ("llama-perplexity", "llama-tokenize"))):
        sys.exit("Put llama-perplexity and llama-tokenize in PATH; docs/turboquant.md says how.")
    folder = snapshot_download(MODEL, allow_patterns=["*config.json", "tokenizer*", "model.*"])
    text = "\n".join(topics[name] for name in sorted(topics)).strip()
    tokens = AutoTokenizer.from_pretrained(folder)(text, verbose=False).input_ids
    if not 2 <= count <= len(tokens) // CHUNK_TOKENS:
        sys.exit(f"CHUNKS must be from 2 to {len(tokens) // CHUNK_TOKENS}.")
    tokens = tokens[: count * CHUNK_TOKENS]

    with tempfile.TemporaryDirectory() as scratch:
        gguf, file = Path(scratch, "model.gguf"), Path(scratch, "text")
        file.write_bytes(text.encode())
        convert(Checkpoint(Path(folder)), gguf, lambda done, total: None)
        listed = run("llama-tokenize", "--model", gguf, "--file", file, "--ids", "--no-escape")
        if json.loads(listed.stdout)[: len(tokens)] != tokens:
            sys.exit("llama.cpp and transformers split the text into different tokens.")
        peers = {name: llama_cpp(gguf, file, count, name) for name in ("f16", "q8_0", "q4_0")}

    print("| Cache | MiB | Times smaller than fp16 | Perplexity | Change | 95% interval |")
    print("|---|---|---|---|---|---|")
    fp16_bytes = peers["f16"][0]
    for name, measured in peers.items():
        report(f"llama.cpp, {name}", measured, peers["f16"], fp16_bytes)

    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chunks = torch.tensor(tokens).view(count, CHUNK_TOKENS)
    baseline = transformers(model, chunks, DynamicCache(config=model.config))
    report("transformers, fp32", baseline, baseline, fp16_bytes)
    for bits, inner_product in TURBOQUANT:
        cache = turboquant_cache(model.config, bits, inner_product=inner_product)
        name = f"TurboQuant, {bits} bits" + (", inner product" if inner_product else "")
        report(name, transformers(model, chunks, cache), baseline, fp16_bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8)
