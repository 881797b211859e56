"""Expressions with variables of their own: loops, comprehensions and subqueries."""

from collections.abc import Iterator
from functools import singledispatch
from typing import Any

from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.clauses import compile_query
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.expressions import aggregates_in, compiled, condition, typed
from ferrum.services.graph.query.logic import QUANTIFIERS
from ferrum.services.graph.query.run import Evaluate, Holding, Row, Run
from ferrum.services.graph.query.scope import Compiled, Scope
from ferrum.services.graph.query.values import Type


@singledispatch
def compile_nested(nested: s.Nested, scope: Scope) -> Compiled:
    raise TypeError(nested)


def _loop(loop: s.Loop, scope: Scope) -> tuple[Evaluate, Scope]:
    """What gives the rows of a loop's body, or None for a null list; and that body's scope."""
    source, _, item = typed(loop.source, scope, Type.LIST, "IN")

    def each(items: list[Any], row: Row, run: Run) -> Iterator[Row]:
        for value in items:
            run.tick()
            yield {**row, loop.variable: value}

    def rows(row: Row, run: Run) -> Iterator[Row] | None:
        return None if (items := source(row, run)) is None else each(items, row, run)

    return rows, scope.with_variables({loop.variable: item})


def _gathered(maker: object, values: Iterator[Any], run: Run) -> list[Any]:
    with Holding(run) as held:
        items = list(map(held.keep, values))
    return run.made(maker, items)


@compile_nested.register
def _comprehension(comprehension: s.Comprehension, scope: Scope) -> Compiled:
    rows, body = _loop(comprehension.loop, scope)
    holds = condition(comprehension.where, body)
    value = compiled(comprehension.value or s.Variable(comprehension.loop.variable), body).evaluate

    def evaluate(row: Row, run: Run) -> list[Any] | None:
        if (inner := rows(row, run)) is None:
            return None
        return _gathered(evaluate, (value(one, run) for one in inner if holds(one, run)), run)

    return Compiled(evaluate, Type.LIST)


@compile_nested.register
def _quantifier(quantifier: s.Quantifier, scope: Scope) -> Compiled:
    rows, body = _loop(quantifier.loop, scope)
    holds, decide = condition(quantifier.where, body), QUANTIFIERS[quantifier.kind]

    def evaluate(row: Row, run: Run) -> bool | None:
        inner = rows(row, run)
        return None if inner is None else decide(holds(one, run) for one in inner)

    return Compiled(evaluate, Type.BOOLEAN)


@compile_nested.register
def _reduce(fold: s.Reduce, scope: Scope) -> Compiled:
    initial = compiled(fold.initial, scope).evaluate
    rows, body = _loop(fold.loop, scope)
    value = compiled(fold.value, body.with_variables({fold.accumulator: Type.ANY})).evaluate

    def evaluate(row: Row, run: Run) -> Any:
        if (inner := rows(row, run)) is None:
            return None
        total = initial(row, run)
        for one in inner:
            total = value({**one, fold.accumulator: total}, run)
        return total

    return Compiled(evaluate)


@compile_nested.register
def _pattern_comprehension(comprehension: s.PatternComprehension, scope: Scope) -> Compiled:
    for call in aggregates_in(comprehension.value):
        compiled(call, scope.with_variables({}))  # which refuses it
    match = s.Match(False, (comprehension.pattern,), comprehension.where)
    item = s.Item(comprehension.value, scope.compilation.hidden_name(), True)
    result = s.Projection(False, False, (item,), (), None, None, final=True)
    return _subquery(s.Subquery("collect", s.Query(((match, result),))), scope)


@compile_nested.register
def _subquery(subquery: s.Subquery, scope: Scope) -> Compiled:
    if subquery.kind == "count" and subquery.query.distinct:
        last = subquery.query.parts[0][-1]
        if not (isinstance(last, s.Projection) and last.final):
            message = "UNION needs a RETURN in each part, to tell which rows are the same"
            raise QueryError(Reason.INVALID_CLAUSE_COMPOSITION, message, last.at)
    rows, columns = compile_query(
        subquery.query, scope.with_variables({}), repeats_matter=subquery.kind != "exists"
    )
    if subquery.kind == "exists":
        return Compiled(lambda row, run: any(True for _ in rows(row, run)), Type.BOOLEAN)
    if subquery.kind == "count":
        return Compiled(lambda row, run: sum(1 for _ in rows(row, run)), Type.INTEGER)
    if len(columns) != 1:
        message = "COLLECT { … } must RETURN one column"
        raise QueryError(Reason.INVALID_CLAUSE_COMPOSITION, message, subquery.at)
    return Compiled(
        lambda row, run: _gathered(rows, (one[columns[0]] for one in rows(row, run)), run),
        Type.LIST,
    )
