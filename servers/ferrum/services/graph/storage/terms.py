"""The index of nodes. A term is a 64-bit hash of one fact that a node can be found by.

Stored data depends on these hashes: changing them takes a migration.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from ferrum.services.graph.elements import Properties


def node_terms(graph: str, labels: Iterable[str], properties: Properties) -> set[int]:
    return {
        graph_term(graph),
        *(label_term(graph, label) for label in labels),
        *(value_term(graph, key, value) for key, value in properties.items()),
    }


@lru_cache(maxsize=1024)
def graph_term(graph: str) -> int:
    return _hash(graph)


@lru_cache(maxsize=1024)
def label_term(graph: str, label: str) -> int:
    return _hash(f"{graph}\0{label}")


def value_term(graph: str, key: str, value: Any) -> int:
    return _hash(f"{graph}\0{key}\0{_canonical(value)}")


def _canonical(value: Any) -> str:
    """The same text for equal values: 1 equals 1.0, but not true."""
    if isinstance(value, str):
        return "s" + value
    if isinstance(value, bool):
        return "t" if value else "f"
    if isinstance(value, int):
        return hex(value)
    if isinstance(value, float):
        return hex(int(value)) if value.is_integer() else value.hex()
    if isinstance(value, list | tuple):
        return "[" + "\0".join(map(_canonical, value))
    return "?"


def _hash(fact: str) -> int:
    digest = blake2b(fact.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
