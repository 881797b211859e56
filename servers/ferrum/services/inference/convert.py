"""Converts a checkpoint to GGUF, holding no more than one quantized tensor in memory."""

import math
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from ferrum.client.errors import PreconditionError
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.recipe import Recipe
from ferrum.services.inference.safetensors import Tensor, read_tensors
from ferrum.services.inference.vocabulary import add_vocabulary

_BLOCK_VALUES = 32


@dataclass(frozen=True)
class _Output:
    name: str
    source: Tensor
    type: Type
    rotary_heads: int
    """For the query and key matrices, how many heads their rows make up; otherwise 0."""

    @property
    def bytes(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.source.shape, self.type))


def convert(
    checkpoint: Checkpoint, target: Path, report: Callable[[int, int], None], quantization: str = ""
) -> None:
    """Write `target` whole or not at all, reporting the bytes read and the bytes in all.

    The caller holds the target's lock. Raises PreconditionError for a model that won't convert.
    """
    recipe = Recipe.of(checkpoint, quantization)
    outputs = _outputs(checkpoint, recipe)
    partial = target.with_suffix(".partial")
    try:
        with closing(gguf.GGUFWriter(partial, recipe.family)) as writer:
            _add_settings(writer, checkpoint, recipe)
            add_vocabulary(writer, checkpoint)
            _write_tensors(writer, outputs, _rope_factors(checkpoint, recipe), report)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _outputs(checkpoint: Checkpoint, recipe: Recipe) -> list[_Output]:
    tensors = {
        tensor.name: tensor for file in checkpoint.weight_files for tensor in read_tensors(file)
    }
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, recipe.layers)
    heads = {"q_proj": recipe.heads, "k_proj": recipe.key_value_heads}
    outputs = []
    for name, shape in _shapes(recipe).items():
        tensor = tensors.get(f"{name}.weight")
        if tensor is None or tensor.shape != shape:
            raise PreconditionError(
                f"the weights in {checkpoint.folder} don't fit its config.json: "
                f"they have no {name} of shape {shape}"
            )
        if len(shape) == 1:
            type = Type.F32
        elif shape[-1] % _BLOCK_VALUES:
            type = Type.F16
        else:
            type = Type[recipe.quantization] if ".layers." in name else Type.Q8_0
        rotary_heads = heads.get(name.rpartition(".")[2], 0)
        outputs.append(_Output(f"{names[name]}.weight", tensor, type, rotary_heads))
    return outputs


def _shapes(recipe: Recipe) -> dict[str, tuple[int, ...]]:
    width, inner = recipe.width, recipe.feed_forward_width
    queries, keys = recipe.heads * recipe.head_width, recipe.key_value_heads * recipe.head_width
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens": (recipe.vocabulary, width), "model.norm": (width,)}
    for index in range(recipe.layers):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    if not recipe.tied:
        shapes["lm_head"] = (recipe.vocabulary, width)
    return shapes


def _add_settings(writer: gguf.GGUFWriter, checkpoint: Checkpoint, recipe: Recipe) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{recipe.quantization}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_context_length(recipe.context_tokens)
    writer.add_vocab_size(recipe.vocabulary)
    writer.add_block_count(recipe.layers)
    writer.add_embedding_length(recipe.width)
    writer.add_feed_forward_length(recipe.feed_forward_width)
    writer.add_head_count(recipe.heads)
    writer.add_head_count_kv(recipe.key_value_heads)
    writer.add_key_length(recipe.head_width)
    writer.add_value_length(recipe.head_width)
    writer.add_rope_dimension_count(recipe.head_width)
    writer.add_rope_freq_base(checkpoint.rope["rope_theta"])
    writer.add_layer_norm_rms_eps(checkpoint.config.get("rms_norm_eps", 1e-6))


def _rope_factors(checkpoint: Checkpoint, recipe: Recipe) -> NDArray[np.float32] | None:
    """What Llama 3.1's scaling divides each rotary frequency by: slow ones most, fast ones by 1."""
    rope = checkpoint.rope
    if rope["rope_type"] != "llama3":
        return None
    frequencies = rope["rope_theta"] ** -(np.arange(0, recipe.head_width, 2) / recipe.head_width)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _write_tensors(
    writer: gguf.GGUFWriter,
    outputs: list[_Output],
    rope_factors: NDArray[np.float32] | None,
    report: Callable[[int, int], None],
) -> None:
    for output in outputs:
        shape = output.source.shape
        writer.add_tensor_info(output.name, shape, np.dtype(np.float32), output.bytes, output.type)
    if rope_factors is not None:
        writer.add_tensor_info(
            "rope_freqs.weight", rope_factors.shape, rope_factors.dtype, rope_factors.nbytes
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    done, total = 0, sum(output.source.stored_bytes for output in outputs)
    for output in outputs:
        report(done, total)
        writer.write_tensor_data(_quantized(output))
        done += output.source.stored_bytes
    if rope_factors is not None:
        writer.write_tensor_data(rope_factors)
    report(done, total)


def _quantized(output: _Output) -> NDArray[Any]:
    rows = np.concatenate([gguf.quantize(chunk, output.type) for chunk in output.source.chunks()])
    if not output.rotary_heads:
        return rows
    # Hugging Face rotates each head's first half against its second; llama.cpp, neighbours.
    halves = rows.reshape(output.rotary_heads, 2, -1, rows.shape[-1])
    return halves.swapaxes(1, 2).reshape(rows.shape)
