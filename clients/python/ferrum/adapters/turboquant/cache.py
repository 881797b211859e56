"""A transformers cache whose layers hold packed rows where the usual ones hold vectors.

A token's row stands alone, so transformers' own layers can append, crop, repeat and reorder them.
"""

from functools import lru_cache
from typing import Any

import torch
from transformers import Cache, PreTrainedConfig
from transformers.cache_utils import (
    DynamicLayer,
    DynamicSlidingWindowLayer,
    get_layer_types_and_kwargs,
)

from ferrum.adapters.turboquant.codec import TurboQuant, check_settings
from ferrum.client.errors import InvalidArgumentError

# All layers share a codec's matrices.
_codec = lru_cache(maxsize=16)(TurboQuant)


class PackedLayer(DynamicLayer):  # type: ignore[misc, unused-ignore]
    """`keys` and `values` are uint8, of the shape (batch, heads, tokens, bytes per vector)."""

    def __init__(self, bits: int, inner_product: bool, seed: int, **options: Any) -> None:
        super().__init__(**options)
        self._bits = bits
        self._inner_product = inner_product
        self._seed = seed

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        # Cache.early_initialization passes empty tensors of the model's own type.
        super().lazy_initialization(key_states.byte(), value_states.byte())

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Store the new states, and return all that attention reads, decoded: the new ones too."""
        bits, seed = self._bits, self._seed
        for_keys = _codec(key_states.shape[-1], bits, inner_product=self._inner_product, seed=seed)
        for_values = _codec(value_states.shape[-1], bits, inner_product=False, seed=seed)
        keys, values = super().update(
            _encode(for_keys, key_states), _encode(for_values, value_states), *args, **kwargs
        )
        return _decode(for_keys, keys, key_states), _decode(for_values, values, value_states)


class PackedSlidingLayer(PackedLayer, DynamicSlidingWindowLayer):  # type: ignore[misc, unused-ignore]
    """Keeps only the rows within the model's window."""


_LAYERS = {"full_attention": PackedLayer, "sliding_attention": PackedSlidingLayer}


def make_cache(config: PreTrainedConfig, bits: int, inner_product: bool, seed: int) -> Cache:
    check_settings(bits, seed)
    if not isinstance(config, PreTrainedConfig):
        raise InvalidArgumentError(f"expected model.config, not a {type(config).__name__}")
    kinds, options = get_layer_types_and_kwargs(config.get_text_config(decoder=True))
    others = {"cross_attention"} if config.is_encoder_decoder else set(kinds) - set(_LAYERS)
    if others:
        raise InvalidArgumentError(
            f"TurboQuant packs only {' and '.join(_LAYERS)} layers, and {config.model_type} has "
            f"{' and '.join(sorted(others))} layers; use the model's own cache"
        )
    layers = zip(kinds, options, strict=True)
    return Cache([_LAYERS[kind](bits, inner_product, seed, **own) for kind, own in layers])


def _encode(codec: TurboQuant, states: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(codec.encode(states.float().numpy(force=True))).to(states.device)


def _decode(codec: TurboQuant, packed: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    # Rounding can carry a number past the largest float16.
    limits = torch.finfo(like.dtype)
    vectors = torch.from_numpy(codec.decode(packed.numpy(force=True)))
    return vectors.to(like).clamp_(limits.min, limits.max)
