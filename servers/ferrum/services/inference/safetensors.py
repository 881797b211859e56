"""Reads safetensors a few rows at a time. The official reader needs torch for bfloat16."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ferrum.client.errors import PreconditionError

_STORED_AS: dict[str, np.dtype[np.generic]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
}
_MAX_HEADER_BYTES = 100_000_000
_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    file: Path
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_bytes(self) -> int:
        return self.size * _STORED_AS[self.dtype].itemsize

    def chunks(self) -> Iterator[NDArray[np.float32]]:
        """Its values, as matrices of whole rows."""
        width = self.shape[-1]
        step = max(1, _CHUNK_VALUES // width) * width
        with self.file.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.size, step):
                values = np.fromfile(file, _STORED_AS[self.dtype], min(step, self.size - start))
                if self.dtype == "BF16":
                    # A bfloat16 is the upper half of a float32.
                    values = (values.astype(np.uint32) << 16).view(np.float32)
                yield values.astype(np.float32, copy=False).reshape(-1, width)


def read_tensors(path: Path) -> list[Tensor]:
    """The file's index. Raises PreconditionError if it is cut off, or doesn't hold plain floats."""
    try:
        with path.open("rb") as file:
            header_bytes = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(header_bytes, _MAX_HEADER_BYTES)))
        start = 8 + header_bytes
        tensors = [
            Tensor(name, tuple(at["shape"]), at["dtype"], path, start + at["data_offsets"][0])
            for name, at in header.items()
            if name != "__metadata__"
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise PreconditionError(
            f"{path} is not a safetensors file; if it is a Git LFS pointer, run `git lfs pull`"
        ) from error
    file_bytes = path.stat().st_size
    for tensor in tensors:
        if tensor.dtype not in _STORED_AS:
            raise PreconditionError(
                f"{path} holds {tensor.dtype} weights; only {', '.join(_STORED_AS)} are converted"
            )
        if tensor.offset + tensor.stored_bytes > file_bytes:
            raise PreconditionError(f"{path} is cut off; delete it and fetch it again")
    return tensors
