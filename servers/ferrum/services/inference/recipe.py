"""Which checkpoints can be converted to GGUF, and at what precision. A config is enough to tell."""

from dataclasses import dataclass
from typing import Self

from ferrum.client.errors import PreconditionError
from ferrum.services.inference.checkpoint import Checkpoint

VERSION = 1
"""Part of each converted file's name. Raise it when a conversion's output changes."""

OTHER_MODELS = "name a repository that holds the model as GGUF, or the path of a .gguf file"

_FAMILIES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "llama",
    "SmolLM3ForCausalLM": "smollm3",
}
# Four bits a weight cost a small model much, and save it little.
_LARGE_PARAMETERS = 1_000_000_000
_BYTES_PER_WEIGHT = {"Q4_0": 18 / 32, "Q8_0": 34 / 32}
_BYTES_PER_TOKEN = 64


@dataclass(frozen=True, kw_only=True)
class Recipe:
    family: str
    """llama.cpp's name for the architecture."""
    layers: int
    width: int
    feed_forward_width: int
    heads: int
    key_value_heads: int
    head_width: int
    vocabulary: int
    tied: bool
    """Whether the embeddings are the output layer too."""
    context_tokens: int
    chosen_quantization: str

    @classmethod
    def of(cls, checkpoint: Checkpoint, quantization: str = "") -> Self:
        """Raises PreconditionError for a model that can't be converted."""
        if obstacle := _obstacle(checkpoint):
            raise PreconditionError(f"Ferrum can't convert {obstacle}; {OTHER_MODELS}")
        if quantization.upper() not in ("", *_BYTES_PER_WEIGHT):
            raise PreconditionError(
                f"the model's publisher offers no {quantization} GGUF, and Ferrum converts only to "
                f"{' and '.join(_BYTES_PER_WEIGHT)}; choose one of those, or {OTHER_MODELS}"
            )
        positions = checkpoint.number("max_position_embeddings")
        windowed = checkpoint.architecture == "MistralForCausalLM"
        width, heads = checkpoint.number("hidden_size"), checkpoint.number("num_attention_heads")
        family = _FAMILIES[checkpoint.architecture]
        return cls(
            family=family,
            layers=checkpoint.number("num_hidden_layers"),
            width=width,
            feed_forward_width=checkpoint.number("intermediate_size"),
            heads=heads,
            key_value_heads=checkpoint.number("num_key_value_heads", heads),
            head_width=checkpoint.number("head_dim", width // heads),
            vocabulary=checkpoint.number("vocab_size"),
            tied=checkpoint.config.get("tie_word_embeddings", family == "smollm3"),
            # llama.cpp attends to the whole context, which is right only within Mistral's window.
            context_tokens=min(positions, checkpoint.number("sliding_window", positions))
            if windowed
            else positions,
            chosen_quantization=quantization.upper(),
        )

    @property
    def quantization(self) -> str:
        """The type of the layers' matrices. Embeddings and the output layer are always Q8_0."""
        large = self._layer_weights + self._embedding_weights >= _LARGE_PARAMETERS
        return self.chosen_quantization or ("Q4_0" if large else "Q8_0")

    @property
    def estimated_bytes(self) -> int:
        return round(
            self._layer_weights * _BYTES_PER_WEIGHT[self.quantization]
            + self._embedding_weights * _BYTES_PER_WEIGHT["Q8_0"]
            + self.vocabulary * _BYTES_PER_TOKEN
        )

    @property
    def _layer_weights(self) -> int:
        attention = 2 * (self.heads + self.key_value_heads) * self.head_width
        return self.layers * self.width * (attention + 3 * self.feed_forward_width)

    @property
    def _embedding_weights(self) -> int:
        return self.vocabulary * self.width * (1 if self.tied else 2)


def _obstacle(checkpoint: Checkpoint) -> str | None:
    config = checkpoint.config
    if checkpoint.architecture not in _FAMILIES:
        return f"the architecture {checkpoint.architecture}, only {', '.join(_FAMILIES)}"
    if config.get("quantization_config"):
        return "weights that are already quantized"
    if config.get("attention_bias") or config.get("mlp_bias"):
        return "layers with biases"
    if checkpoint.rope["rope_type"] not in ("default", "llama3"):
        return f"{checkpoint.rope['rope_type']} position scaling"
    return None
