"""A parsed file, indexed once so that no check has to walk its tree."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Set
from functools import cached_property
from itertools import chain
from operator import attrgetter

from tree_sitter import Language, Node, Parser, Query, QueryCursor

MAX_DEPTH = 1000

_start = attrgetter("start_byte")


class Grammar:
    """With the kinds of node that checks look up. To list all would take as long as parsing."""

    def __init__(self, language: Language, kinds: Iterable[str]) -> None:
        self.language, self.kinds = language, frozenset(kinds)
        self.query = Query(language, " ".join(f"({kind}) @{kind}" for kind in sorted(self.kinds)))


class Source:
    def __init__(self, path: str, data: bytes, grammar: Grammar) -> None:
        """`data` is UTF-8 with LF line ends."""
        self.path, self.data, self._grammar = path, data, grammar
        self.root = Parser(grammar.language).parse(data).root_node
        cursor = QueryCursor(grammar.query)
        cursor.set_max_start_depth(MAX_DEPTH)
        self._by_kind = cursor.captures(self.root)
        self._in_order: dict[tuple[str, ...], list[Node]] = {}
        self.too_deep = _too_deep(self.root)
        """A node that was left out of the index."""

    def nodes(self, *kinds: str, within: Node | None = None) -> list[Node]:
        """In the order of the text. `within` counts as within itself."""
        if (found := self._in_order.get(kinds)) is None:
            assert self._grammar.kinds.issuperset(kinds), kinds
            every = chain.from_iterable(self._by_kind.get(kind, ()) for kind in kinds)
            found = self._in_order[kinds] = sorted(every, key=_start)
        return inside(found, within) if within else found

    def mentions(self, name: str, within: Node | None = None) -> list[Node]:
        """The identifiers that spell `name`, whatever they stand for."""
        found = self._identifiers.get(name, [])
        return inside(found, within) if within else found

    def mentions_of_any(self, names: Set[str]) -> list[Node]:
        """In no order."""
        identifiers = self._identifiers
        return [node for name in identifiers.keys() & names for node in identifiers[name]]

    @property
    def line_count(self) -> int:
        is_open_ended = bool(self.data) and not self.data.endswith(b"\n")
        return self.data.count(b"\n") + is_open_ended

    def first_error(self) -> Node | None:
        node = self.root
        while node.has_error and not node.is_error:
            if not (faulty := next((child for child in node.children if child.has_error), None)):
                break
            node = faulty
        return node if self.root.has_error else None

    @cached_property
    def _identifiers(self) -> dict[str, list[Node]]:
        data, found = self.data, defaultdict(list)
        for node in self.nodes("identifier"):
            found[data[node.start_byte : node.end_byte]].append(node)  # quicker than `node.text`
        return {name.decode(errors="replace"): nodes for name, nodes in found.items()}


def _too_deep(root: Node) -> Node | None:
    """Only a node with enough descendants can lead that deep, so few are looked at."""
    level = [root]
    for left in range(MAX_DEPTH, 0, -1):
        level = [c for node in level for c in node.children if c.descendant_count >= left]
        if not level:
            return None
    return level[0]


def inside(nodes: list[Node], outer: Node) -> list[Node]:
    """Those of some sorted nodes that `outer` holds."""
    start, end = outer.byte_range
    first, last = bisect_left(nodes, start, key=_start), bisect_left(nodes, end, key=_start)
    # Some that start where it does may hold it.
    others = bisect_right(nodes, start, first, last, key=_start)
    return [node for node in nodes[first:others] if node.end_byte <= end] + nodes[others:last]


def holds(outer: Node, inner: Node) -> bool:
    return outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def ancestors(node: Node) -> Iterable[Node]:
    while parent := node.parent:
        yield parent
        node = parent
