import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from threadpoolctl import threadpool_limits

from ferrum.adapters import TurboQuant
from ferrum.adapters.turboquant.codebook import codebook
from ferrum.adapters.turboquant.packing import pack_codes, unpack_codes
from ferrum.client.errors import InvalidArgumentError

# From arXiv 2504.19874, by bits, for unit vectors. The second is multiplied by the dimensions.
SQUARED_ERROR = {1: 0.36, 2: 0.117, 3: 0.03, 4: 0.009}
INNER_PRODUCT_ERROR = {1: 1.57, 2: 0.56, 3: 0.18, 4: 0.047}

both_variants = pytest.mark.parametrize("inner_product", [False, True])


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    # On busy cores OpenBLAS's threads spin, and these small matrices take ten times as long.
    with threadpool_limits(1):
        yield


def unit_vectors(count, dimensions, seed=1):
    vectors = np.random.default_rng(seed).standard_normal((count, dimensions))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def restored(codec, vectors):
    return codec.decode(codec.encode(vectors)).astype(np.float64)


def squared_error(codec, vectors):
    return np.mean(np.sum((restored(codec, vectors) - vectors) ** 2, axis=1))


@pytest.mark.parametrize("dimensions", [33, 64, 128])
@pytest.mark.parametrize("bits", SQUARED_ERROR)
def test_the_squared_error_is_the_published_one(dimensions, bits):
    error = squared_error(TurboQuant(dimensions, bits), unit_vectors(2000, dimensions))
    assert error == pytest.approx(SQUARED_ERROR[bits], rel=0.15)


@pytest.mark.parametrize("dimensions", [33, 64, 128])
@pytest.mark.parametrize("bits", INNER_PRODUCT_ERROR)
def test_the_inner_product_error_is_the_published_one(dimensions, bits):
    vectors, queries = unit_vectors(500, dimensions), unit_vectors(500, dimensions, seed=2)
    # The figure is a mean over projections, and one projection strays from it by a few percent.
    codecs = [TurboQuant(dimensions, bits, inner_product=True, seed=seed) for seed in range(10, 14)]
    error = np.mean([((restored(codec, vectors) - vectors) @ queries.T) ** 2 for codec in codecs])
    assert dimensions * error == pytest.approx(INNER_PRODUCT_ERROR[bits], rel=0.15)


def test_vectors_with_one_large_coordinate_fare_no_worse():
    assert squared_error(TurboQuant(128), np.eye(128)) == pytest.approx(SQUARED_ERROR[4], rel=0.15)


@pytest.mark.parametrize("bits", SQUARED_ERROR)
def test_only_the_inner_product_variant_is_unbiased(bits):
    vectors = unit_vectors(200, 64)
    queries = 0.8 * vectors + 0.6 * unit_vectors(200, 64, seed=2)

    def bias_in_standard_errors(inner_product):
        codecs = [TurboQuant(64, bits, inner_product=inner_product, seed=s) for s in range(10, 22)]
        biases = [np.mean((restored(codec, vectors) - vectors) * queries) for codec in codecs]
        return np.mean(biases) / np.std(biases, ddof=1) * math.sqrt(len(biases))

    assert abs(bias_in_standard_errors(True)) < 3
    assert bias_in_standard_errors(False) < -10


def test_codebooks_agree_with_the_cases_that_have_a_formula():
    # On a sphere in three dimensions a coordinate is uniform; in very many it is normal.
    assert codebook(3, 4) == pytest.approx(np.arange(-15, 16, 2) / 16, abs=1e-4)
    assert codebook(2, 1) == pytest.approx([-2 / math.pi, 2 / math.pi], rel=1e-4)
    assert codebook(4096, 1)[1] * 64 == pytest.approx(math.sqrt(2 / math.pi), rel=1e-3)


@pytest.mark.parametrize(
    ("dimensions", "bits", "inner_product", "size"),
    [(64, 4, False, 34), (64, 3, True, 28), (128, 1, False, 18), (33, 3, False, 15)],
)
def test_a_row_is_its_bits_and_two_bytes_for_each_norm(dimensions, bits, inner_product, size):
    codec = TurboQuant(dimensions, bits, inner_product=inner_product)
    assert codec.bytes_per_vector == size
    assert codec.encode(unit_vectors(10, dimensions)).nbytes == 10 * size


@both_variants
@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e25, 1e38])
def test_the_relative_error_does_not_depend_on_the_norm(inner_product, scale):
    codec, vectors = TurboQuant(64, inner_product=inner_product), unit_vectors(100, 64) * 4
    error = squared_error(codec, vectors * scale) / scale**2
    assert error == pytest.approx(squared_error(codec, vectors), rel=0.01)


@both_variants
def test_zero_stays_zero_and_the_largest_float32_stays_near_it(inner_product):
    largest = float(np.finfo(np.float32).max)
    codec = TurboQuant(64, inner_product=inner_product)
    zero, huge = restored(codec, np.float32([[0] * 64, [largest] * 64]))
    assert not zero.any()
    assert 0.8 < huge.mean() / largest <= 1


def test_the_seed_decides_the_bytes():
    first, again, other = (TurboQuant(16, seed=seed).encode(np.eye(16)) for seed in (5, 5, 6))
    assert first.tobytes() == again.tobytes() != other.tobytes()


@settings(max_examples=50)
@given(bits=st.integers(1, 4), data=st.data())
def test_codes_survive_packing(bits, data):
    codes = data.draw(arrays(np.uint8, array_shapes(), elements=st.integers(0, 2**bits - 1)))
    packed = pack_codes(codes, bits)
    assert packed.shape[-1] == math.ceil(codes.shape[-1] * bits / 8)
    assert np.array_equal(unpack_codes(packed, bits, codes.shape[-1]), codes)


@settings(max_examples=40)
@given(
    dimensions=st.integers(2, 40),
    bits=st.integers(1, 4),
    inner_product=st.booleans(),
    batch=array_shapes(min_dims=0, min_side=0, max_side=3),
    data=st.data(),
)
def test_any_finite_vectors_come_back_finite_in_their_shape(
    dimensions, bits, inner_product, batch, data
):
    finite = st.floats(width=32, allow_nan=False, allow_infinity=False)
    vectors = data.draw(arrays(np.float32, (*batch, dimensions), elements=finite))
    codec = TurboQuant(dimensions, bits, inner_product=inner_product)
    packed = codec.encode(np.asfortranarray(vectors))
    assert packed.shape == (*batch, codec.bytes_per_vector)
    decoded = codec.decode(np.asfortranarray(packed))
    assert (decoded.shape, decoded.dtype) == (vectors.shape, np.float32)
    assert np.isfinite(decoded).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TurboQuant(8, 0), "`bits` must be a whole number from 1 to 4, not 0"),
        (lambda: TurboQuant(8, 5), "`bits` .* not 5"),
        (lambda: TurboQuant(8, 2.5), "`bits` .* not 2.5"),
        (lambda: TurboQuant(8, True), "`bits` .* not True"),
        (lambda: TurboQuant(1), "`dimensions` .* from 2 to 4096"),
        (lambda: TurboQuant(10**6), "`dimensions` .* from 2 to 4096"),
        (lambda: TurboQuant(8, seed=None), "`seed` .* not None"),
        (lambda: TurboQuant(2).encode([1, math.nan]), "can't encode nan"),
        (lambda: TurboQuant(2).encode([1, -math.inf]), "can't encode -inf"),
        (lambda: TurboQuant(2).encode([1, 1e39]), "fit in a float32"),
        (lambda: TurboQuant(2).encode([1, 1j]), "real numbers, not complex"),
        (lambda: TurboQuant(2).encode([1, 2, 3, 4]), r"rows of 2 numbers, not the shape \(4,\)"),
        (lambda: TurboQuant(2).encode(1), "rows of 2 numbers"),
        (lambda: TurboQuant(2).encode([[1, 2], [3]]), "rows of 2 numbers"),
        (lambda: TurboQuant(8).decode(TurboQuant(8, 3).encode([1] * 8)), "rows of 6 bytes"),
        (lambda: TurboQuant(8).decode(np.zeros(6)), "uint8 .* not float64"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call()
