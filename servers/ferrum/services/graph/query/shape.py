"""The patterns of one MATCH, as links between named nodes and conditions on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ferrum.services.graph.elements import Direction
from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.scope import Scope
from ferrum.services.graph.query.values import Type


@dataclass(frozen=True)
class Link:
    """An edge, or a run of edges, as it is written from left to right."""

    name: str
    left: str
    right: str
    pattern: s.EdgePattern
    trail: str | None
    """For a run in a named path: where the row keeps the nodes that it passes."""


@dataclass(frozen=True)
class NamedPath:
    name: str
    start: str
    links: tuple[Link, ...]


@dataclass
class Shape:
    outer: Scope
    nodes: list[str] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    paths: list[NamedPath] = field(default_factory=list)
    conditions: list[s.Expression] = field(default_factory=list)
    types: dict[str, Type] = field(default_factory=dict)
    """Of every variable in the patterns, new or not."""

    def add(self, pattern: s.Pattern) -> None:
        names = [self._add_node(node) for node in pattern.nodes]
        links = [
            self._add_link(edge, left, right, in_path=pattern.name is not None)
            for edge, left, right in zip(pattern.edges, names, names[1:], strict=False)
        ]
        if pattern.name is not None:
            if pattern.name in self.types or self.outer.knows(pattern.name, pattern.at):
                raise already_bound(pattern.name, pattern.at)
            self.types[pattern.name] = Type.PATH
            self.paths.append(NamedPath(pattern.name, names[0], tuple(links)))

    def require(self, condition: s.Expression | None) -> None:
        if isinstance(condition, s.Logic) and condition.operator == "AND":
            for operand in condition.operands:
                self.require(operand)
        elif condition is not None:
            self.conditions.append(condition)

    def _add_node(self, node: s.NodePattern) -> str:
        name = self._declare(node, Type.NODE)
        self.nodes.append(name)
        if node.labels:
            self.conditions.append(s.HasLabels(s.Variable(name), node.labels))
        self.conditions += equalities(name, node)
        return name

    def _add_link(self, edge: s.EdgePattern, left: str, right: str, *, in_path: bool) -> Link:
        name = self._declare(edge, Type.LIST if edge.length else Type.EDGE)
        if any(link.name == name for link in self.links):
            message = f"`{name}` stands twice in one MATCH, which uses no edge twice"
            raise QueryError(Reason.RELATIONSHIP_UNIQUENESS_VIOLATION, message, edge.at)
        if not edge.length:
            self.conditions += equalities(name, edge)
        trail = self.outer.compilation.hidden_name() if edge.length and in_path else None
        self.links.append(Link(name, left, right, edge, trail))
        return self.links[-1]

    def _declare(self, element: s.NodePattern | s.EdgePattern, kind: Type) -> str:
        name = self.outer.compilation.hidden_name() if element.name is None else element.name
        earlier = self.outer.types[name] if self.outer.knows(name, element.at) else Type.ANY
        check_kind(name, self.types.get(name, earlier), kind, element.at)
        self.types[name] = kind
        return name


def equalities(name: str, element: s.NodePattern | s.EdgePattern) -> Iterator[s.Expression]:
    """What the map in a pattern says of the variable."""
    if isinstance(element.properties, s.Parameter):
        raise QueryError(
            Reason.INVALID_PARAMETER_USE,
            "a pattern's whole map can't be a parameter here; write {key: $value}",
            element.properties.at,
        )
    entries: Sequence[tuple[str, s.Expression]] = ()
    if element.properties:
        entries = element.properties.entries
    for key, value in entries:
        yield s.Operation("=", (s.Property(s.Variable(name), key), value))


def check_kind(name: str, found: Type, wanted: Type, at: int) -> None:
    if not found & wanted:
        message = f"`{name}` is {found}, and stands here for {wanted}"
        raise QueryError(Reason.VARIABLE_TYPE_CONFLICT, message, at)


def already_bound(name: str, at: int) -> QueryError:
    return QueryError(Reason.VARIABLE_ALREADY_BOUND, f"`{name}` is defined already", at)


def reversed_direction(direction: Direction) -> Direction:
    return {Direction.OUT: Direction.IN, Direction.IN: Direction.OUT}.get(direction, direction)
