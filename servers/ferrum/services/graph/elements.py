"""What a graph is made of."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

Properties = dict[str, Any]
"""Each value is a bool, a 64-bit int, a float, a str, or a list of those. None is never stored."""


@dataclass(slots=True, weakref_slot=True)
class Node:
    id: int
    labels: tuple[str, ...]
    properties: Properties
    managed: bool = False
    """Part of a plan, whose rules decide how it may change."""


@dataclass(slots=True, weakref_slot=True)
class Edge:
    id: int
    source: int
    type: str
    target: int
    properties: Properties
    managed: bool = False


@dataclass(frozen=True, slots=True)
class Path:
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    """One fewer than the nodes. Each may point either way."""


class Direction(Enum):
    OUT = "out"
    IN = "in"
    BOTH = "both"
