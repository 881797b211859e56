"""A parsed file, indexed once so that no check has to walk its tree."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter

from tree_sitter import Language, Node, Parser

MAX_DEPTH = 1000

_start = attrgetter("start_byte")


class Source:
    def __init__(self, path: str, data: bytes, grammar: Language) -> None:
        """`data` is UTF-8 with LF line ends."""
        self.path, self.data = path, data
        self.root = Parser(grammar).parse(data).root_node
        self._by_kind: dict[str, list[Node]] = defaultdict(list)
        self._in_order: dict[tuple[str, ...], list[Node]] = {}
        level = [self.root]
        for _ in range(MAX_DEPTH):
            below: list[Node] = []
            for node in level:
                self._by_kind[node.type].append(node)
                below += node.named_children
            if not (level := below):
                break
        self.too_deep = level[0] if level else None
        """The first of the nodes that were left out of the index."""

    def nodes(self, *kinds: str, within: Node | None = None) -> list[Node]:
        """In the order of the text. `within` counts as within itself."""
        if (found := self._in_order.get(kinds)) is None:
            every = (node for kind in kinds for node in self._by_kind.get(kind, ()))
            found = self._in_order[kinds] = sorted(every, key=_start)
        return inside(found, within) if within else found

    def mentions(self, name: str, within: Node | None = None) -> list[Node]:
        """The identifiers that spell `name`, whatever they stand for."""
        found = self._identifiers.get(name.encode(), [])
        return inside(found, within) if within else found

    @property
    def line_count(self) -> int:
        return self.data.count(b"\n") + (self.data[-1:] not in b"\n")

    def first_error(self) -> Node | None:
        node = self.root
        while node.has_error and not node.is_error:
            if not (faulty := next((child for child in node.children if child.has_error), None)):
                break
            node = faulty
        return node if self.root.has_error else None

    @cached_property
    def _identifiers(self) -> dict[bytes | None, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes("identifier"):
            found[node.text].append(node)
        return found


def inside(nodes: list[Node], outer: Node) -> list[Node]:
    """Those of some sorted nodes that `outer` holds."""
    start, end = outer.byte_range
    first, last = bisect_left(nodes, start, key=_start), bisect_left(nodes, end, key=_start)
    while first < last and nodes[first].end_byte > end:
        first += 1
    return nodes[first:last]


def holds(outer: Node, inner: Node) -> bool:
    return outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def ancestors(node: Node) -> Iterable[Node]:
    while parent := node.parent:
        yield (node := parent)
