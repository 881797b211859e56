"""Small codes and vectors' norms as bytes. Every function works along the last axis."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

NORM_BYTES = 2
# A norm is kept as its logarithm, to within 0.2%. That reaches from 2 ** -163 to 2 ** 163, past
# the norm of any float32 vector. Step 0 stands for zero.
_STEPS_PER_DOUBLING = 200
_STEP_OF_ONE = 2**15


def pack_codes(codes: Bytes, bits: int) -> Bytes:
    """The lowest bit of every code, then the next bit of every code, and so on, with no gaps."""
    planes = [(codes >> bit) & 1 for bit in range(bits)]
    return np.packbits(np.concatenate(planes, axis=-1), axis=-1)


def unpack_codes(packed: Bytes, bits: int, count: int) -> Bytes:
    planes = np.split(np.unpackbits(packed, axis=-1, count=bits * count), bits, axis=-1)
    return np.asarray(sum(plane << bit for bit, plane in enumerate(planes)), np.uint8)


def pack_norms(norms: NDArray[np.float64]) -> Bytes:
    with np.errstate(divide="ignore"):
        steps = np.rint(np.log2(norms) * _STEPS_PER_DOUBLING) + _STEP_OF_ONE
    return np.ascontiguousarray(np.maximum(steps, 0), "<u2").view(np.uint8)


def unpack_norms(packed: Bytes) -> NDArray[np.float64]:
    steps = np.ascontiguousarray(packed).view("<u2").astype(np.float64)
    return np.where(steps > 0, np.exp2((steps - _STEP_OF_ONE) / _STEPS_PER_DOUBLING), 0)
