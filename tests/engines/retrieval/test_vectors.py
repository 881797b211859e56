import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.engines.retrieval.vectors import MAX_EXACT, VectorIndex


def cosines(vectors, query):
    vectors, query = vectors.astype(float), query.astype(float)
    return vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


@given(st.lists(st.sets(st.integers(0, 39)), max_size=4))
def test_removing_moves_no_vector_to_another_id(removals):
    vectors = np.random.default_rng(0).integers(-127, 128, (40, 70), np.int8)
    index, live = VectorIndex(70), set()
    for step, gone in enumerate(removals):
        ids = range(step * 10, step * 10 + 10)
        index.add(ids, vectors[ids].tobytes())
        index.remove(gone)
        live = (live | set(ids)) - gone
    found = index.search(vectors[0], 99, None)
    assert found.keys() == live
    assert np.allclose(list(found.values()), cosines(vectors, vectors[0])[list(found)], atol=1e-3)


def test_among_many_the_near_ones_are_found_and_a_filter_holds():
    chance = np.random.default_rng(0)
    vectors = chance.integers(-60, 61, (3 * MAX_EXACT, 384), np.int8)
    near = chance.choice(len(vectors), 10, replace=False)
    vectors[near] += (query := chance.integers(-60, 61, 384, np.int8)) // 2
    index = VectorIndex(384)
    index.add(range(len(vectors)), vectors.tobytes())
    assert index.search(query, 10, None).keys() == set(near)
    even, few = range(0, len(vectors), 2), range(0, len(vectors), 100)
    assert all(id % 2 == 0 for id in index.search(query, 10, even))
    assert list(index.search(query, 5, few)) == [
        few[i] for i in np.argsort(-cosines(vectors[few], query))[:5]
    ]


@pytest.mark.long
def test_the_libraries_load_in_the_order_that_a_search_needs_them():
    modules = "ferrum.engines.retrieval.searcher, ferrum.engines.retrieval.encoder"
    assert subprocess.run([sys.executable, "-c", f"import {modules}"]).returncode == 0
