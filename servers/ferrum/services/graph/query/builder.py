"""The syntax tree, built from the parser's. Each method is a rule of the grammar."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from lark import Token, Transformer, v_args
from lark.tree import Meta

from ferrum.services.graph.elements import Direction
from ferrum.services.graph.query import literals
from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.errors import QueryError, Reason

_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None}


def _kept(kind: Callable[..., s.Syntax]) -> Callable[..., s.Syntax]:
    """For a rule whose children are the fields, as they are."""
    return lambda self, meta, *children: kind(*children, at=meta.start_pos)


@v_args(inline=True, meta=True)
class Builder(Transformer[Token, Any]):
    def __init__(self, text: str) -> None:
        super().__init__(visit_tokens=False)
        self._text = text

    def only(self, meta: Meta, child: Any) -> Any:
        return child

    def several(self, meta: Meta, *children: Any) -> tuple[Any, ...]:
        return children

    part = several

    def names(self, meta: Meta, *names: Token) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(literals.name, names)))

    def query(self, meta: Meta, *children: Any) -> s.Query:
        unions = children[1::2]
        for distinct, at in unions:
            if distinct != unions[0][0]:
                message = "one query can't have both UNION and UNION ALL"
                raise QueryError(Reason.INVALID_CLAUSE_COMPOSITION, message, at)
        return s.Query(children[::2], bool(unions and unions[0][0]), at=meta.start_pos)

    def union(self, meta: Meta, all: Token | None) -> tuple[bool, int]:
        return all is None, meta.start_pos

    def bare_match(self, meta: Meta, patterns: Any, where: Any) -> s.Query:
        return s.Query(((self.match(meta, None, patterns, where),),), at=meta.start_pos)

    # Clauses

    def match(self, meta: Meta, optional: Token | None, patterns: Any, where: Any) -> s.Match:
        return s.Match(bool(optional), patterns, where, at=meta.start_pos)

    def unwind(self, meta: Meta, source: Any, name: Token) -> s.Unwind:
        return s.Unwind(source, literals.name(name), at=meta.start_pos)

    def with_(self, meta: Meta, projection: s.Projection, where: Any) -> s.Projection:
        return replace(projection, where=where, at=meta.start_pos)

    def return_(self, meta: Meta, projection: s.Projection) -> s.Projection:
        return replace(projection, final=True, at=meta.start_pos)

    def projection(
        self, meta: Meta, distinct: Any, items: Any, order: Any, skip: Any, limit: Any
    ) -> s.Projection:
        star = isinstance(items[0], Token)
        listed = items[1:] if star else items
        return s.Projection(bool(distinct), star, listed, order or (), skip, limit)

    def item(self, meta: Meta, expression: s.Expression, alias: Token | None) -> s.Item:
        if alias:
            return s.Item(expression, literals.name(alias), True, at=meta.start_pos)
        if isinstance(expression, s.Variable):
            return s.Item(expression, expression.name, True, at=meta.start_pos)
        text = self._text[meta.start_pos : meta.end_pos]
        return s.Item(expression, text, False, at=meta.start_pos)

    def sort_key(self, meta: Meta, expression: Any, order: Token | None) -> s.SortKey:
        return s.SortKey(expression, bool(order and order.type.startswith("DESC")))

    create = _kept(s.Create)

    def merge(self, meta: Meta, pattern: s.Pattern, *actions: Any) -> s.Merge:
        on_create = [one for creates, set in actions if creates for one in set.assignments]
        on_match = [one for creates, set in actions if not creates for one in set.assignments]
        return s.Merge(pattern, s.Set(tuple(on_create)), s.Set(tuple(on_match)), at=meta.start_pos)

    def on_create(self, meta: Meta, set: s.Set) -> tuple[bool, s.Set]:
        return True, set

    def on_match(self, meta: Meta, set: s.Set) -> tuple[bool, s.Set]:
        return False, set

    def set(self, meta: Meta, *assignments: s.Assignment) -> s.Set:
        return s.Set(assignments, at=meta.start_pos)

    def assignment(self, meta: Meta, target: Any, operator: Token, value: Any) -> s.Assignment:
        merges = operator == "+="
        if not isinstance(target, s.Variable if merges else (s.Variable, s.Property, s.Index)):
            message = "SET takes n.key = value, n = map, n += map or n:Label"
            raise QueryError(Reason.UNEXPECTED_SYNTAX, message, meta.start_pos)
        return s.Assignment(target, value, merges, at=meta.start_pos)

    def add_labels(self, meta: Meta, subject: Any, labels: Any) -> s.Assignment:
        return s.Assignment(s.HasLabels(subject, labels), s.literal(True), at=meta.start_pos)

    def remove(self, meta: Meta, *targets: s.Expression) -> s.Set:
        for target in targets:
            if not isinstance(target, s.Property | s.Index | s.HasLabels):
                message = "REMOVE takes n.key or n:Label; DELETE removes a node or an edge"
                raise QueryError(Reason.UNEXPECTED_SYNTAX, message, target.at)
        return self.set(meta, *(s.Assignment(one, s.literal(None), at=one.at) for one in targets))

    def delete(self, meta: Meta, detach: Token | None, *targets: s.Expression) -> s.Delete:
        return s.Delete(bool(detach), targets, at=meta.start_pos)

    # Patterns

    def pattern(self, meta: Meta, name: Token | None, *chain: Any) -> s.Pattern:
        return s.Pattern(name and literals.name(name), chain[::2], chain[1::2], at=meta.start_pos)

    def node(self, meta: Meta, name: Token | None, labels: Any, properties: Any) -> s.NodePattern:
        variable = name and literals.name(name)
        return s.NodePattern(variable, labels or (), properties, at=meta.start_pos)

    def edge(self, meta: Meta, left: Any, detail: Any, right: Any) -> s.EdgePattern:
        name, types, length, properties = detail or (None,) * 4
        direction = Direction.OUT if right else Direction.IN
        if bool(left) == bool(right):
            direction = Direction.BOTH
        variable = name and literals.name(name)
        return s.EdgePattern(
            variable, types or (), direction, length, properties, at=meta.start_pos
        )

    def exact_length(self, meta: Meta, hops: Token | None) -> tuple[int, int | None]:
        return self.length(meta, hops, hops)

    def length(self, meta: Meta, least: Token | None, most: Token | None) -> tuple[int, int | None]:
        low = literals.number(least) if least else 1
        high = literals.number(most) if most else None
        if isinstance(low, float) or isinstance(high, float):
            self.bad_length(meta)
        return low, high

    def bad_length(self, meta: Meta, *_: Any) -> NoReturn:
        message = "write a length in whole numbers, like *, *2, *1..3 or *..3"
        raise QueryError(Reason.INVALID_RELATIONSHIP_PATTERN, message, meta.start_pos)

    # Expressions

    def expression(self, meta: Meta, *children: Any) -> s.Logic:
        return s.Logic(children[1].type, children[::2], at=meta.start_pos)

    exclusive = conjunction = expression

    def comparison(self, meta: Meta, *children: Any) -> s.Expression:
        if len(children) == 3:
            return self.binary(meta, *children)
        return s.Chain(tuple(map(str, children[1::2])), children[::2], at=meta.start_pos)

    def binary(self, meta: Meta, left: Any, operator: Token, right: Any) -> s.Operation:
        return s.Operation(operator.upper(), (left, right), at=meta.start_pos)

    def unary(self, meta: Meta, operator: Token, operand: s.Expression) -> s.Expression:
        if operator.type == "NOT":
            return s.Logic("NOT", (operand,), at=meta.start_pos)
        if operator == "-" and isinstance(operand, s.Literal) and operand.kind in (int, float):
            return s.literal(-operand.value, meta.start_pos)
        return s.Operation(f"unary {operator}", (operand,), at=meta.start_pos)

    def is_null(self, meta: Meta, operand: s.Expression, negated: Token | None) -> s.Operation:
        return s.Operation("IS NOT NULL" if negated else "IS NULL", (operand,), at=meta.start_pos)

    def property(self, meta: Meta, subject: s.Expression, key: Token) -> s.Property:
        return s.Property(subject, literals.name(key), at=meta.start_pos)

    def number(self, meta: Meta, token: Token) -> s.Literal:
        return s.literal(literals.number(token), meta.start_pos)

    def string(self, meta: Meta, token: Token) -> s.Literal:
        return s.literal(literals.string(token), meta.start_pos)

    def constant(self, meta: Meta, token: Token) -> s.Literal:
        return s.literal(_CONSTANTS[token.type], meta.start_pos)

    def variable(self, meta: Meta, name: Token) -> s.Variable:
        return s.Variable(literals.name(name), at=meta.start_pos)

    def parameter(self, meta: Meta, token: Token) -> s.Parameter:
        return s.Parameter(literals.name(token[1:]), at=meta.start_pos)

    def list(self, meta: Meta, *items: s.Expression) -> s.ListOf:
        return s.ListOf(items, at=meta.start_pos)

    def map(self, meta: Meta, *entries: tuple[str, s.Expression]) -> s.MapOf:
        return s.MapOf(entries, at=meta.start_pos)

    def entry(self, meta: Meta, key: Token, value: s.Expression) -> tuple[str, s.Expression]:
        return literals.name(key), value

    def map_projection(self, meta: Meta, subject: s.Variable, *selectors: Any) -> s.MapProjection:
        def entry(selector: Any) -> Any:
            if isinstance(selector, Token):
                return literals.name(selector), self.property(meta, subject, selector)
            return (selector.name, selector) if isinstance(selector, s.Variable) else selector

        selected = self.map(meta, *(entry(one) for one in selectors if one != "*"))
        return s.MapProjection(subject, "*" in selectors, selected, at=meta.start_pos)

    selector = only

    def call(self, meta: Meta, name: Token, distinct: Token | None, *arguments: Any) -> s.Call:
        return s.Call(literals.name(name).lower(), arguments, bool(distinct), at=meta.start_pos)

    def count_rows(self, meta: Meta, name: Token) -> s.Call:
        if name.lower() != "count":
            raise QueryError(Reason.UNEXPECTED_SYNTAX, "only count takes *", meta.start_pos)
        return self.call(meta, name, None, s.literal(True))

    def case(self, meta: Meta, subject: Any, *rest: Any) -> s.Case:
        return s.Case(subject, rest[:-1], rest[-1], at=meta.start_pos)

    def loop(self, meta: Meta, name: Token, source: s.Expression) -> s.Loop:
        return s.Loop(literals.name(name), source, at=meta.start_pos)

    def quantifier(self, meta: Meta, kind: Token, loop: s.Loop, where: Any) -> s.Quantifier:
        return s.Quantifier(kind.lower(), loop, where, at=meta.start_pos)

    def reduce(self, meta: Meta, name: Token, initial: Any, loop: s.Loop, value: Any) -> s.Reduce:
        return s.Reduce(literals.name(name), initial, loop, value, at=meta.start_pos)

    def subquery_value(self, meta: Meta, kind: Token, query: s.Query) -> s.Subquery:
        return s.Subquery(kind.lower(), query, at=meta.start_pos)

    has_labels = _kept(s.HasLabels)
    index = _kept(s.Index)
    slice = _kept(s.Slice)
    comprehension = _kept(s.Comprehension)
    pattern_predicate = _kept(s.PatternPredicate)
    pattern_comprehension = _kept(s.PatternComprehension)
