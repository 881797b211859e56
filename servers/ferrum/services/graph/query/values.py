"""The types of values, and how values compare. Null is None, and so is "unknown"."""

from enum import Flag, auto
from typing import Any

from ferrum.services.graph.elements import Edge, Node, Path
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.logic import all_of


class Type(Flag):
    """What a value may be. Any of them may be null."""

    BOOLEAN = auto()
    INTEGER = auto()
    FLOAT = auto()
    STRING = auto()
    LIST = auto()
    MAP = auto()
    NODE = auto()
    EDGE = auto()
    PATH = auto()
    NUMBER = INTEGER | FLOAT
    SCALAR = BOOLEAN | NUMBER | STRING
    ELEMENT = NODE | EDGE
    KEYED = MAP | ELEMENT
    ANY = SCALAR | LIST | KEYED | PATH

    def __str__(self) -> str:
        names = [str(one.name).lower() for one in self]
        return " or ".join(f"an {name}" if name[0] in "ie" else f"a {name}" for name in names)

    def classes(self) -> frozenset[type]:
        return frozenset(kind for kind, one in TYPES.items() if one & self)


TYPES: dict[type, Type] = {
    type(None): Type.ANY,
    bool: Type.BOOLEAN,
    int: Type.INTEGER,
    float: Type.FLOAT,
    str: Type.STRING,
    list: Type.LIST,
    dict: Type.MAP,
    Node: Type.NODE,
    Edge: Type.EDGE,
    Path: Type.PATH,
}
NUMBERS = (int, float)
_SCALARS = frozenset({bool, int, float, str})


def wrong_type(
    what: str,
    wanted: Type,
    value: Any,
    reason: Reason = Reason.INVALID_ARGUMENT_TYPE,
    at: int | None = None,
) -> QueryError:
    found = "null" if value is None else TYPES[type(value)]
    return QueryError(reason, f"{what} takes {wanted}, and got {found}", at)


def integer(value: int, at: int | None = None) -> int:
    if not -(2**63) <= value < 2**63:
        raise QueryError(Reason.INTEGER_OVERFLOW, f"{value} doesn't fit an integer's 64 bits", at)
    return value


def is_storable(value: Any) -> bool:
    """Whether a property can have it."""
    return type(value) in _SCALARS or (
        type(value) is list and _SCALARS.issuperset(map(type, value))
    )


def equal(a: Any, b: Any) -> bool | None:
    if a is None or b is None:
        return None
    kind = type(a)
    if kind is not type(b):
        return kind in NUMBERS and type(b) in NUMBERS and a == b
    if kind is list:
        return len(a) == len(b) and all_of(map(equal, a, b))
    if kind is dict:
        return a.keys() == b.keys() and all_of(map(equal, a.values(), map(b.get, a)))
    return bool(order_key(a) == order_key(b) if kind in (Node, Edge, Path) else a == b)


def compare(a: Any, b: Any) -> float | None:
    """Below, at or above zero. NaN makes every comparison false, and None makes it unknown."""
    kind = type(a)
    if kind is list and type(b) is list:
        return next((one for one in map(compare, a, b) if one != 0), len(a) - len(b))
    if (kind in NUMBERS and type(b) in NUMBERS) or (kind is type(b) and kind in (str, bool)):
        return -1 if a < b else 1 if a > b else 0 if a == b else float("nan")
    return None


def order_key(value: Any) -> tuple[Any, ...]:
    """Sorts any values as ORDER BY does. Values with one key are one for DISTINCT and grouping.

    A key begins with the rank of its type: map, node, edge, list, path, string, boolean, number,
    NaN and null.
    """
    kind = type(value)
    if kind is str:
        return 5, value
    if kind in NUMBERS:
        return (7, value) if value == value else (8,)
    if kind is Node:
        return 1, value.id
    if kind is Edge:
        return 2, value.id
    if kind is list:
        return 3, *map(order_key, value)
    if kind is dict:
        return 0, *sorted((key, order_key(item)) for key, item in value.items())
    if kind is Path:
        return 4, value.nodes[0].id, *(edge.id for edge in value.edges)
    return (9,) if value is None else (6, value)


def plain(value: Any) -> Any:
    """A value of a result, with its nodes, edges and paths as dicts."""
    match value:
        case list() | tuple():
            return [plain(item) for item in value]
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case Node():
            return {"id": value.id, "labels": list(value.labels), "properties": value.properties}
        case Edge():
            ends = {"source": value.source, "target": value.target}
            return {"id": value.id, "type": value.type, **ends, "properties": value.properties}
        case Path():
            return {"nodes": plain(value.nodes), "edges": plain(value.edges)}
    return value
