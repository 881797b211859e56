"""Fusing what each way of searching has found. The ways are scaled to 0..1 and added up."""

import heapq
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ferrum.engines.retrieval.lexical import Terms
from ferrum.engines.retrieval.passages import Hit
from ferrum.engines.retrieval.shelf import Shelf
from ferrum.engines.retrieval.vectors import Vector

Scores = dict[int, float]

_DEPTH = 100
# BM25's best may match one word of five, and then meaning is the better guide. So a passage's own
# words count for this, plus the share of the query that they cover.
_WORDS_WEIGHT = 0.25


@dataclass(frozen=True)
class Meaning:
    vector: Vector
    weight: float
    """Under 1 for a query in words that the model doesn't know."""


def rank(
    shelves: Sequence[Shelf],
    terms: Terms,
    meaning: Meaning | None,
    limit: int,
    among: Collection[int] | None,
) -> list[Hit]:
    def gathered(search: Callable[[Shelf], Scores]) -> Scores:
        return {id: score for shelf in shelves for id, score in search(shelf).items()}

    def nearest(count: int, ids: Collection[int] | None) -> Scores:
        return gathered(
            lambda s: s.vectors.search(meaning.vector, count, ids) if meaning and s.vectors else {}
        )

    depth = max(_DEPTH, limit)
    own = _scaled(gathered(lambda s: s.lexical.search("text", terms, depth, among)), depth)
    around = _scaled(gathered(lambda s: s.lexical.search("window", terms, depth, among)), depth)
    named = _scaled(gathered(lambda s: s.lexical.naming(terms.names, among)), depth)
    cosines = nearest(depth, among)
    near = _scaled(cosines, depth)
    candidates = {*own, *around, *named, *near}
    coverage = gathered(lambda shelf: shelf.lexical.coverage(terms.words, candidates))
    if around:
        # A passage without neighbours stands in for them, or it would lose to all that have some.
        lone = [id for id in own if not any(shelf.neighbours(id) for shelf in shelves)]
        around |= {id: own[id] * coverage.get(id, 0) for id in lone}

    dense = meaning.weight if meaning and near else 0
    most = _WORDS_WEIGHT + 1 + bool(around) + bool(named) + dense
    fused = {
        id: (_WORDS_WEIGHT + coverage.get(id, 0)) * own.get(id, 0)
        + around.get(id, 0)
        + named.get(id, 0)
        + dense * near.get(id, 0)
        for id in candidates
    }
    best = heapq.nlargest(limit, fused, key=lambda id: (fused[id], id))
    if unknown := [id for id in best if id not in cosines]:
        cosines |= nearest(len(unknown), unknown)
    return [
        Hit(id, min(1, fused[id] / most), cosines.get(id), min(1, coverage.get(id, 0)))
        for id in best
    ]


def _scaled(scores: Scores, depth: int) -> Scores:
    """The best becomes 1. In a list that was cut off, the last becomes 0."""
    low, high = min(scores.values(), default=0), max(scores.values(), default=0)
    if len(scores) < depth or low == high:
        low = min(low, 0)
    return {id: (score - low) / (high - low or 1) for id, score in scores.items()}
