"""Turns vectors into rows of bytes, and back into vectors near them."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrum.adapters.turboquant.codebook import codebook
from ferrum.adapters.turboquant.packing import (
    NORM_BYTES,
    Bytes,
    pack_codes,
    pack_norms,
    unpack_codes,
    unpack_norms,
)
from ferrum.client.errors import InvalidArgumentError

_MAX_DIMENSIONS = 4096
_LARGEST = float(np.finfo(np.float32).max)


class TurboQuant:
    """A lossy codec for vectors of `dimensions` numbers, at 1 to 4 `bits` for each number.

    It keeps a vector's norm, turns its direction by a rotation drawn from `seed`, and rounds each
    coordinate to a Lloyd-Max codebook. That shrinks inner products. With `inner_product`, one of
    the bits goes to a sign of a random projection of what rounding lost (QJL): the error is
    larger, but inner products with the decoded vector are unbiased.

    Raises:
        InvalidArgumentError: `dimensions`, `bits` or `seed` is out of range.
    """

    def __init__(
        self, dimensions: int, bits: int = 4, *, inner_product: bool = False, seed: int = 0
    ) -> None:
        _check_range("dimensions", dimensions, 2, _MAX_DIMENSIONS)
        check_settings(bits, seed)
        self.dimensions = int(dimensions)
        self.bits = int(bits)
        self._code_bytes = math.ceil(self.dimensions * self.bits / 8)
        self.bytes_per_vector = self._code_bytes + NORM_BYTES * (2 if inner_product else 1)

        random, square = np.random.default_rng(seed), (dimensions, dimensions)
        orthogonal, triangular = np.linalg.qr(random.standard_normal(square))
        # Only with these signs is the rotation uniformly distributed.
        self._rotation = (orthogonal * np.sign(np.diag(triangular))).astype(np.float32)
        self._projection = random.standard_normal(square, np.float32) if inner_product else None
        self._levels = codebook(self.dimensions, self.bits - 1 if inner_product else self.bits)

    def encode(self, vectors: ArrayLike) -> Bytes:
        """From the shape `(..., dimensions)` to `(..., bytes_per_vector)`. Each row stands alone.

        Raises:
            InvalidArgumentError: The shape is wrong, or a number is not a finite float32.
        """
        numbers = _array(vectors, "numbers", self.dimensions)
        if numbers.dtype.kind not in "fiu":
            raise InvalidArgumentError(f"expected real numbers, not {numbers.dtype}")
        rows = numbers.reshape(-1, self.dimensions).astype(np.float64)
        if not (fits := np.abs(rows) <= _LARGEST).all():
            raise InvalidArgumentError(
                f"can't encode {rows[~fits][0]}: every number must be finite and fit in a float32"
            )
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        turned = (rows / np.where(norms > 0, norms, 1)).astype(np.float32) @ self._rotation
        edges = (self._levels[:-1] + self._levels[1:]) / 2
        codes = np.searchsorted(edges, turned).astype(np.uint8)
        if self._projection is not None:
            lost = turned - self._levels[codes]
            codes = (codes << 1) | (lost @ self._projection > 0)
            norms = np.hstack([norms, np.linalg.norm(lost, axis=1, keepdims=True)])
        packed = np.hstack([pack_codes(codes, self.bits), pack_norms(norms)])
        return packed.reshape(*numbers.shape[:-1], self.bytes_per_vector)

    def decode(self, packed: Bytes) -> NDArray[np.float32]:
        """The vectors for rows that a codec with the same arguments encoded.

        Raises:
            InvalidArgumentError: The shape or the type is not what `encode` returns.
        """
        packed = _array(packed, "bytes", self.bytes_per_vector)
        if packed.dtype != np.uint8:
            raise InvalidArgumentError(f"expected the uint8 that encode gave, not {packed.dtype}")
        rows = packed.reshape(-1, self.bytes_per_vector)
        codes = unpack_codes(rows[:, : self._code_bytes], self.bits, self.dimensions)
        norms = unpack_norms(rows[:, self._code_bytes :])
        if self._projection is None:
            turned = self._levels[codes]
        else:
            signs = (codes & 1).astype(np.float32) * 2 - 1
            scales = norms[:, 1:] * math.sqrt(math.pi / 2) / self.dimensions
            turned = self._levels[codes >> 1] + scales * (signs @ self._projection.T)
        vectors = np.clip(turned @ self._rotation.T * norms[:, :1], -_LARGEST, _LARGEST)
        return np.asarray(vectors, np.float32).reshape(*packed.shape[:-1], self.dimensions)


def check_settings(bits: int, seed: int) -> None:
    _check_range("bits", bits, 1, 4)
    _check_range("seed", seed, 0, 2**64 - 1)


def _check_range(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not (
        isinstance(value, int | np.integer) and least <= value <= most
    ):
        raise InvalidArgumentError(
            f"`{name}` must be a whole number from {least} to {most}, not {value!r}", field=name
        )


def _array(value: ArrayLike, contents: str, width: int) -> NDArray[Any]:
    expected = f"expected rows of {width} {contents}"
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"{expected}: {error}") from None
    if array.shape[-1:] != (width,):
        raise InvalidArgumentError(f"{expected}, not the shape {array.shape}")
    return array
