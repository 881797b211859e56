"""WITH and RETURN."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

from ferrum.services.graph.query import matching
from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.expressions import aggregates_in, compiled, condition, typed
from ferrum.services.graph.query.grouping import Grouping
from ferrum.services.graph.query.run import Evaluate, Holding, Row, Run, Step
from ferrum.services.graph.query.scope import Compiled, Scope, reading
from ferrum.services.graph.query.values import Type, wrong_type

# A sort with a LIMIT lets go of the rows that can't be among the first whenever it has this many.
_SPARE_ROWS = 4096


def compile_projection(
    clause: s.Projection, scope: Scope, kept: Scope, restore: Step | None
) -> tuple[list[Step], dict[str, Type]]:
    """Its steps, and the types of its columns.

    In a subquery, `kept` has the variables from around it, and `restore` puts them in rows.
    """
    items = _items(clause, scope)
    keys = {item.name: item.expression for item in items if not aggregates_in(item.expression)}
    steps: list[Step] = []
    grouping = Grouping(keys, scope, kept) if len(keys) < len(items) else None
    if grouping:
        steps.append(grouping.step)
        if restore:
            steps.append(restore)
        columns = {
            item.name: grouping.columns.get(item.name) or compiled(item.expression, grouping.scope)
            for item in items
        }
    else:
        columns = {item.name: compiled(item.expression, scope) for item in items}
    types = {name: column.type for name, column in columns.items()}

    # ORDER BY and WHERE see the earlier variables too, unless rows have been merged.
    later = scope.with_variables(types)
    if grouping or clause.distinct:
        later = _after_merging(items, types, kept)
    has_more = bool(clause.order or clause.where)
    steps.append(_project({name: one.evaluate for name, one in columns.items()}, has_more))
    if clause.distinct:
        steps.append(distinct(tuple(types)))
    order = [(_sort_key(key, later, grouping), key.descending) for key in clause.order]
    skip, limit = _amount(clause.skip, "SKIP", scope), _amount(clause.limit, "LIMIT", scope)
    if order or clause.skip or clause.limit:
        steps.append(partial(_page, order, skip, limit))
    if clause.where:
        steps.append(matching.where([condition(clause.where, later)]))
    if has_more:
        steps.append(lambda rows, run: ({name: row[name] for name in types} for row in rows))
    for item in items:
        if not (item.named or clause.final):
            raise QueryError(Reason.NO_EXPRESSION_ALIAS, "in WITH, name this with AS", item.at)
    return steps, types


def ignores_repeats(clause: s.Clause) -> bool:
    """Whether it gives the same rows, however often it is given each."""
    if not isinstance(clause, s.Projection) or s.is_random(clause.items):
        return False
    calls = aggregates_in(clause.items)
    return all(c.distinct or c.name in ("min", "max") for c in calls) if calls else clause.distinct


def distinct(columns: Sequence[str]) -> Step:
    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        with Holding(run) as held:
            seen = set()
            for row in rows:
                if (key := run.key([row[name] for name in columns])) not in seen:
                    seen.add(held.keep(key))
                    yield row

    return step


def _items(clause: s.Projection, scope: Scope) -> list[s.Item]:
    names = scope.visible() if clause.everything else []
    items = [*(s.Item(s.Variable(name), name, True) for name in names), *clause.items]
    if clause.final and clause.everything and not names:
        raise QueryError(Reason.NO_VARIABLES_IN_SCOPE, "there is no variable for *", clause.at)
    seen = set()
    for item in items:
        if item.name in seen:
            message = f"two columns are named `{item.name}`; rename one with AS"
            raise QueryError(Reason.COLUMN_NAME_CONFLICT, message, item.at)
        seen.add(item.name)
    return items


def _project(columns: Mapping[str, Evaluate], keep_earlier: bool) -> Step:
    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            projected = {name: column(row, run) for name, column in columns.items()}
            yield row | projected if keep_earlier else projected

    return step


def _after_merging(items: Sequence[s.Item], types: Mapping[str, Type], kept: Scope) -> Scope:
    """The columns, which can be named by the expressions that made them as well."""
    # In `x + 1 AS x`, a later `x + 1` is about the column.
    redefined = {item.name for item in items if item.expression != s.Variable(item.name)}
    # The row still has a variable that was only renamed, and patterns must know that it is bound.
    renamed, computed = {}, {}
    for item in items:
        expression, type = item.expression, types[item.name]
        if isinstance(expression, s.Variable):
            renamed[expression.name] = type
        elif aggregates_in(expression) or redefined.isdisjoint(s.names_in(expression)):
            computed[expression] = reading(item.name, type)
    scope = kept.with_variables({**renamed, **types})
    return replace(scope, computed={**scope.computed, **computed})


def _sort_key(key: s.SortKey, scope: Scope, grouping: Grouping | None) -> Evaluate:
    if grouping and aggregates_in(key.expression) and key.expression not in scope.computed:
        # Beside an aggregate, a key that is more than a property no longer stands for its column.
        vague = [one for one in grouping.keys if one not in grouping.scope.computed]
        scope = replace(
            scope,
            computed={e: c for e, c in scope.computed.items() if e not in vague},
            ungrouped=scope.ungrouped.union(s.names_in(tuple(vague)) - scope.types.keys()),
            aggregate=partial(_projected_aggregate, grouping, scope),
        )
    return compiled(key.expression, scope).evaluate


def _projected_aggregate(grouping: Grouping, scope: Scope, call: s.Call) -> Compiled:
    if found := grouping.projected(call):
        return found
    for argument in call.arguments:
        compiled(argument, replace(scope, computed={}))
    message = "ORDER BY can only use an aggregate that is among the columns"
    raise QueryError(Reason.INVALID_AGGREGATION, message, call.at)


def _amount(expression: s.Expression | None, word: str, scope: Scope) -> Evaluate:
    if expression is None:
        return lambda row, run: None
    if not s.names_in(expression).isdisjoint(scope.types):
        message = f"{word} can't depend on a variable; use a number or a parameter"
        raise QueryError(Reason.NON_CONSTANT_EXPRESSION, message, expression.at)
    evaluate = typed(expression, Scope(scope.compilation), Type.INTEGER, word).evaluate

    def checked(amount: Any) -> int:
        if amount is None:
            raise wrong_type(word, Type.INTEGER, amount, at=expression.at)
        if amount < 0:
            message = f"{word} can't be negative"
            raise QueryError(Reason.NEGATIVE_INTEGER_ARGUMENT, message, expression.at)
        return int(amount)

    if isinstance(expression, s.Literal):
        checked(expression.value)
    return lambda row, run: checked(evaluate(row, run))


def _page(
    order: Sequence[tuple[Evaluate, bool]],
    skip: Evaluate,
    limit: Evaluate,
    rows: Iterable[Row],
    run: Run,
) -> Iterable[Row]:
    start, length = skip({}, run) or 0, limit({}, run)
    end = None if length is None or start + length >= 2**63 else start + length
    return islice(_sorted(order, end, rows, run) if order else rows, start, end)


def _sorted(
    order: Sequence[tuple[Evaluate, bool]], needed: int | None, rows: Iterable[Row], run: Run
) -> Iterator[Row]:
    entries: list[tuple[Any, ...]] = []

    def sort() -> None:
        for index, (_, descending) in reversed(list(enumerate(order))):
            run.tick()
            entries.sort(key=itemgetter(index), reverse=descending)

    with Holding(run) as held:
        for row in rows:
            entries.append(held.keep((*run.key([key(row, run) for key, _ in order]), row)))
            if needed is not None and len(entries) > 2 * needed + _SPARE_ROWS:
                sort()
                while len(entries) > needed:
                    held.drop(entries.pop())
        sort()
        for entry in entries:
            run.tick()
            yield entry[-1]
