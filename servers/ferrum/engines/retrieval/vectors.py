"""Nearest vectors in one scope.

There is no graph to build, save or mend. Few vectors are searched exactly. Of many, those whose
signs best agree with the query's are picked first, which reads an eighth of the bytes.
"""

from collections.abc import Collection, Sequence

import numpy as np

# usearch makes a library's symbols global as it loads, after which loading this one crashes.
import onnxruntime  # noqa: F401
from numpy.typing import NDArray
from usearch.index import MetricKind, search  # type: ignore[attr-defined]

MAX_EXACT = 10_000
_SHORTLIST, _SHORTLIST_SHARE = 3000, 0.01
_GROWTH = 1.25

Vector = NDArray[np.int8]
Rows = NDArray[np.intp]


class VectorIndex:
    def __init__(self, dimensions: int, expected: int = 0) -> None:
        self.dimensions = dimensions
        self._size = 0
        self._ids = np.zeros(expected, np.int64)
        self._vectors = np.zeros((expected, dimensions), np.int8)
        # Word by word, so that each pass of a search reads memory in order.
        self._signs = np.zeros((-(-dimensions // 64), expected), np.uint64)

    def __len__(self) -> int:
        return self._size

    def add(self, ids: Sequence[int], packed: bytes) -> None:
        start, end = self._size, self._size + len(ids)
        if end > len(self._ids):
            more = int(end * _GROWTH) - len(self._ids)
            self._ids = np.pad(self._ids, (0, more))
            self._vectors = np.pad(self._vectors, ((0, more), (0, 0)))
            self._signs = np.pad(self._signs, ((0, 0), (0, more)))
        vectors = np.frombuffer(packed, np.int8).reshape(-1, self.dimensions)
        self._ids[start:end], self._vectors[start:end] = ids, vectors
        self._signs[:, start:end] = _signs(vectors).T
        self._size = end

    def remove(self, ids: Collection[int]) -> None:
        """The last vectors take the places of those that go."""
        gone = self._rows(ids)
        size = self._size - len(gone)
        holes, last = gone[gone < size], np.setdiff1d(np.arange(size, self._size), gone)
        self._ids[holes], self._vectors[holes] = self._ids[last], self._vectors[last]
        self._signs[:, holes] = self._signs[:, last]
        self._size = size

    def search(self, query: Vector, limit: int, among: Collection[int] | None) -> dict[int, float]:
        """The cosines of the nearest, by id."""
        rows = None if among is None else self._rows(among)
        if (self._size if rows is None else len(rows)) > MAX_EXACT:
            rows = self._shortlist(query, rows)
        part = slice(self._size) if rows is None else rows
        vectors, ids = self._vectors[part], self._ids[part]
        if not len(ids):
            return {}
        nearest = search(
            vectors, query, min(limit, len(ids)), MetricKind.Cos, exact=True, threads=1
        )
        return dict(zip(ids[nearest.keys].tolist(), (1 - nearest.distances).tolist(), strict=True))

    def _shortlist(self, query: Vector, rows: Rows | None) -> Rows:
        distances = np.zeros(self._size, np.uint16)
        for words, word in zip(self._signs, _signs(query[np.newaxis])[0], strict=True):
            distances += np.bitwise_count(words[: self._size] ^ word)
        if rows is not None:
            distances = distances[rows]
        wanted = max(_SHORTLIST, int(len(distances) * _SHORTLIST_SHARE))
        farthest = np.searchsorted(np.bincount(distances).cumsum(), wanted)
        chosen = np.flatnonzero(distances <= farthest)
        return chosen if rows is None else rows[chosen]

    def _rows(self, ids: Collection[int]) -> Rows:
        wanted = np.fromiter(ids, np.int64, len(ids))
        return np.flatnonzero(np.isin(self._ids[: self._size], wanted))


def _signs(vectors: Vector) -> NDArray[np.uint64]:
    bits = np.packbits(vectors > 0, axis=1)
    return np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64)
