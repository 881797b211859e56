"""The cache's tests. They need torch, so test_cache.py runs them in the Python that has it."""

import copy
import gc

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

from ferrum.adapters import TurboQuant, turboquant_cache
from ferrum.client.errors import InvalidArgumentError

LAYERS, HEADS, HEAD_SIZE = 2, 2, 16
PROMPTS = torch.randint(1, 50, (2, 12), generator=torch.Generator().manual_seed(0))


def tiny(family="llama", **options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        family,
        vocab_size=50,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=LAYERS,
        num_attention_heads=2 * HEADS,
        num_key_value_heads=HEADS,
        head_dim=HEAD_SIZE,
        # At the usual 0.02, attention is so even that wrong keys would go unnoticed.
        initializer_range=0.2,
        pad_token_id=0,
        eos_token_id=None,
        **options,
    )
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="module")
def model():
    return tiny()


class RoundedCache(DynamicCache):
    """The reference: transformers' own cache, given what the codec makes of each vector."""

    def __init__(self, config, bits=4, inner_product=False, seed=0):
        super().__init__(config=config)
        self.codecs = [
            TurboQuant(HEAD_SIZE, bits, inner_product=variant, seed=seed)
            for variant in (inner_product, False)
        ]

    def update(self, keys, values, *args, **kwargs):
        rounded = (
            torch.from_numpy(codec.decode(codec.encode(states.detach())))
            for codec, states in zip(self.codecs, (keys, values), strict=True)
        )
        return super().update(*rounded, *args, **kwargs)


def held_bytes(cache):
    """The storage of every tensor and array that can be reached from `cache`."""
    total, seen, pending = 0, set(), [cache]
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, type):
            continue
        seen.add(id(item))
        if isinstance(item, torch.Tensor):
            total += item.untyped_storage().nbytes()
        elif isinstance(item, np.ndarray):
            total += item.nbytes
        else:
            pending += gc.get_referents(item)
    return total


@pytest.mark.parametrize(
    ("bits", "inner_product", "key_and_value_bytes"),
    [(1, False, 8), (2, False, 12), (3, True, 18), (4, False, 20)],
)
def test_between_steps_it_holds_the_packed_bytes_and_no_more(
    model, bits, inner_product, key_and_value_bytes
):
    cache = turboquant_cache(model.config, bits, inner_product=inner_product)
    for start, end in [(0, 10), (10, 11), (11, 12)]:
        model(PROMPTS[:, start:end], cache=cache)
        assert cache.get_seq_length() == end
        assert held_bytes(cache) == len(PROMPTS) * LAYERS * HEADS * end * key_and_value_bytes


@pytest.mark.parametrize("options", [{}, {"bits": 2, "inner_product": True, "seed": 3}])
def test_attention_reads_only_what_passed_through_the_codec(model, options):
    logits = model(PROMPTS, cache=turboquant_cache(model.config, **options)).logits
    expected = model(PROMPTS, cache=RoundedCache(model.config, **options)).logits
    torch.testing.assert_close(logits, expected)


def test_each_further_bit_brings_the_logits_closer(model):
    exact = model(PROMPTS).logits
    errors = [
        torch.dist(model(PROMPTS, cache=turboquant_cache(model.config, bits)).logits, exact).item()
        for bits in (1, 2, 3, 4)
    ]
    assert errors[0] > errors[1] > errors[2] > errors[3] > 0


@pytest.mark.parametrize("family", [{}, {"family": "mistral", "sliding_window": 5}])
@pytest.mark.parametrize(
    ("rows", "options"),
    [(2, {}), (2, {"num_beams": 3}), (1, {"prompt_lookup_num_tokens": 3})],
    ids=["padded batch", "beams", "speculation"],
)
def test_generate_gives_the_references_tokens(family, rows, options):
    model, prompts = tiny(**family), PROMPTS[:rows].repeat(1, 2)
    prompts[1:, :4] = model.config.pad_token_id
    cache = turboquant_cache(model.config)
    packed, expected = (
        model.generate(prompts, attention_mask=prompts > 0, cache=c, max_new_tokens=8, **options)
        for c in (cache, RoundedCache(model.config))
    )
    assert packed.tolist() == expected.tolist()
    assert cache.get_seq_length() == packed.shape[1] - 1
    assert cache.is_sliding == [bool(family)] * LAYERS


@pytest.mark.parametrize(
    ("change", "rows", "kept"),
    [
        (lambda cache: cache.crop(-3), [0, 1], 7),
        (lambda cache: cache.reorder_cache(torch.tensor([1, 0])), [1, 0], 10),
        (lambda cache: cache.batch_repeat_interleave(2), [0, 0, 1, 1], 10),
        (lambda cache: cache.batch_select_indices(torch.tensor([1])), [1], 10),
        (lambda cache: cache.reset(), [0, 1], 0),
    ],
)
def test_a_changed_copy_goes_on_as_a_fresh_cache_would(model, change, rows, kept):
    original = turboquant_cache(model.config)
    model(PROMPTS[:, :10], cache=original)
    change(cache := copy.deepcopy(original))
    fresh = model(PROMPTS[rows], cache=turboquant_cache(model.config)).logits[:, kept:]
    continued = model(PROMPTS[rows, kept:], cache=cache).logits
    torch.testing.assert_close(continued, fresh, atol=1e-3, rtol=0)
    assert original.get_seq_length() == 10


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_states_keep_their_type_and_size_and_stay_finite(model, dtype):
    cache = turboquant_cache(model.config)
    cache.early_initialization(1, 1, 7, dtype, "cpu")
    states = [torch.full((1, 1, 3, size), 65504, dtype=dtype) for size in (7, 64)]
    for given, read in zip(states, cache.update(*states, 0), strict=True):
        torch.testing.assert_close(read, given, rtol=0.4, atol=0)


def test_a_refused_state_leaves_the_layer_as_it_was(model):
    cache, good = turboquant_cache(model.config), torch.ones(1, 1, 1, 8)
    cache.update(good, good, 0)
    with pytest.raises(InvalidArgumentError, match="can't encode nan"):
        cache.update(good, good * torch.nan, 0)
    assert held_bytes(cache) == 2 * TurboQuant(8).bytes_per_vector


def test_what_cannot_be_packed_is_refused_at_once(model):
    for arguments, message in [
        ((model.config, 8), "`bits` must be"),
        ((model,), "expected model.config, not a LlamaForCausalLM"),
        ((AutoConfig.for_model("t5"),), "t5 has cross_attention layers"),
        ((AutoConfig.for_model("qwen3_next"),), "has linear_attention layers"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            turboquant_cache(*arguments)
