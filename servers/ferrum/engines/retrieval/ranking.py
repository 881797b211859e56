"""Fusing what each way of searching has found."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence

from ferrum.engines.retrieval.lexical import Terms
from ferrum.engines.retrieval.passages import Hit
from ferrum.engines.retrieval.shelf import Shelf
from ferrum.engines.retrieval.vectors import Vector

Scores = dict[int, float]

_DEPTH = 100


def rank(
    shelves: Sequence[Shelf],
    terms: Terms,
    vector: Vector | None,
    limit: int,
    among: Collection[int] | None,
) -> list[Hit]:
    depth = max(_DEPTH, limit)
    own: Scores = {}
    around: Scores = {}
    near: Scores = {}
    for shelf in shelves:
        own |= shelf.lexical.search("text", terms, depth, among)
        around |= shelf.lexical.search("window", terms, depth, among)
        if vector is not None and shelf.vectors:
            near |= shelf.vectors.search(vector, depth, among)
    fused: Scores = defaultdict(float)
    arms = [arm for arm in (own, around, near) if arm]
    for arm in arms:
        low = min(arm.values()) if len(arm) >= depth else 0
        span = max(arm.values()) - low or 1
        for id, score in arm.items():
            fused[id] += max(0, score - low) / span / len(arms)
    best = heapq.nlargest(limit, fused, key=lambda id: (fused[id], id))
    coverage = {
        id: c for shelf in shelves for id, c in shelf.lexical.coverage(terms.words, best).items()
    }
    return [Hit(id, fused[id], near.get(id), min(1, coverage.get(id, 0))) for id in best]
