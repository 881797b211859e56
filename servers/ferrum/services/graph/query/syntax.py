"""A query as a tree. Two pieces are equal when they say the same, wherever they stand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

from ferrum.services.graph.elements import Direction


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class _Frozen:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Syntax(_Frozen):
    at: int = field(default=0, compare=False, kw_only=True)


class Expression(Syntax):
    pass


class Literal(Expression):
    value: Any
    kind: type
    """Keeps 1, 1.0 and true apart."""


class Parameter(Expression):
    name: str


class Variable(Expression):
    name: str


class ListOf(Expression):
    items: tuple[Expression, ...]


class MapOf(Expression):
    entries: tuple[tuple[str, Expression], ...]


class MapProjection(Expression):
    subject: Variable
    everything: bool
    selected: MapOf


class Property(Expression):
    subject: Expression
    key: str


class Index(Expression):
    subject: Expression
    index: Expression


class Slice(Expression):
    subject: Expression
    start: Expression | None
    end: Expression | None


class HasLabels(Expression):
    subject: Expression
    labels: tuple[str, ...]


class Operation(Expression):
    operator: str
    operands: tuple[Expression, ...]


class Logic(Expression):
    operator: str
    operands: tuple[Expression, ...]


class Chain(Expression):
    """`a < b <= c`."""

    operators: tuple[str, ...]
    operands: tuple[Expression, ...]


class Call(Expression):
    name: str
    arguments: tuple[Expression, ...]
    distinct: bool = False


class Case(Expression):
    subject: Expression | None
    branches: tuple[tuple[Expression, Expression], ...]
    default: Expression | None


class Nested(Expression):
    """It has variables of its own."""


class Loop(Syntax):
    variable: str
    source: Expression


class Comprehension(Nested):
    loop: Loop
    where: Expression | None
    value: Expression | None


class Quantifier(Nested):
    kind: str
    loop: Loop
    where: Expression


class Reduce(Nested):
    accumulator: str
    initial: Expression
    loop: Loop
    value: Expression


class NodePattern(Syntax):
    name: str | None
    labels: tuple[str, ...]
    properties: MapOf | Parameter | None


class EdgePattern(Syntax):
    name: str | None
    types: tuple[str, ...]
    direction: Direction
    length: tuple[int, int | None] | None
    properties: MapOf | Parameter | None


class Pattern(Syntax):
    name: str | None
    nodes: tuple[NodePattern, ...]
    edges: tuple[EdgePattern, ...]

    @property
    def elements(self) -> tuple[NodePattern | EdgePattern, ...]:
        return self.nodes + self.edges


class PatternPredicate(Expression):
    pattern: Pattern


class PatternComprehension(Nested):
    pattern: Pattern
    where: Expression | None
    value: Expression


class Clause(Syntax):
    pass


class Query(Syntax):
    parts: tuple[tuple[Clause, ...], ...]
    distinct: bool = False
    """The parts are joined by UNION, not UNION ALL."""


class Subquery(Nested):
    kind: str
    query: Query


class Match(Clause):
    optional: bool
    patterns: tuple[Pattern, ...]
    where: Expression | None


class Unwind(Clause):
    source: Expression
    variable: str


class Item(Syntax):
    expression: Expression
    name: str
    named: bool
    """By AS or by being a variable. Otherwise the name is the expression's text."""


class SortKey(Syntax):
    expression: Expression
    descending: bool


class Projection(Clause):
    distinct: bool
    everything: bool
    items: tuple[Item, ...]
    order: tuple[SortKey, ...]
    skip: Expression | None
    limit: Expression | None
    where: Expression | None = None
    final: bool = False
    """RETURN, not WITH."""


class Assignment(Syntax):
    """To a property, to labels (true or false), or to all of a node's or edge's properties."""

    target: Expression
    value: Expression
    merges: bool = False


class Set(Clause):
    """REMOVE too, which sets to nothing."""

    assignments: tuple[Assignment, ...]


class Create(Clause):
    patterns: tuple[Pattern, ...]


class Merge(Clause):
    pattern: Pattern
    on_create: Set
    on_match: Set


class Delete(Clause):
    detach: bool
    targets: tuple[Expression, ...]


def literal(value: Any, at: int = 0) -> Literal:
    return Literal(value, type(value), at=at)


def walk(piece: object, *, into_subqueries: bool = True) -> Iterator[Syntax]:
    """The piece and all that is in it."""
    pending = [piece]
    while pending:
        if isinstance(piece := pending.pop(), tuple):
            pending += piece
        elif isinstance(piece, Syntax):
            yield piece
            if into_subqueries or not isinstance(piece, Subquery):
                pending += vars(piece).values()


def names_in(piece: object) -> set[str]:
    """Every variable that it may read, and perhaps some that it binds itself."""
    kinds = (Variable, NodePattern, EdgePattern)
    return {one.name for one in walk(piece) if isinstance(one, kinds) and one.name is not None}


def is_random(piece: object) -> bool:
    return any(isinstance(one, Call) and one.name in ("rand", "randomuuid") for one in walk(piece))
