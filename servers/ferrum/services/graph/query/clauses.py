"""A query's clauses, joined into one program."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.expressions import compiled
from ferrum.services.graph.query.planner import compile_match
from ferrum.services.graph.query.projection import compile_projection, distinct, ignores_repeats
from ferrum.services.graph.query.run import Row, Run, Step, chained
from ferrum.services.graph.query.scope import Program, Scope
from ferrum.services.graph.query.shape import already_bound
from ferrum.services.graph.query.values import Type
from ferrum.services.graph.query.writes import compile_write


def compile_query(
    query: s.Query, scope: Scope, *, repeats_matter: bool = True, nested: bool = True
) -> Program:
    parts = [_part(part, scope, repeats_matter, nested) for part in query.parts]
    columns = parts[0].columns
    if len(parts) == 1:
        return parts[0]
    for part, clauses in zip(parts, query.parts, strict=True):
        if set(part.columns) != set(columns):
            message = f"each part of a UNION must return the same columns: {', '.join(columns)}"
            raise QueryError(Reason.DIFFERENT_COLUMNS_IN_UNION, message, clauses[-1].at)

    def rows(outer: Row, run: Run) -> Iterable[Row]:
        joined = (
            {name: row[name] for name in columns} for p in parts for row in p.rows(outer, run)
        )
        return distinct(columns)(joined, run) if query.distinct else joined

    return Program(rows, columns)


def _part(clauses: Sequence[s.Clause], outer: Scope, repeats_matter: bool, nested: bool) -> Program:
    _check_order(clauses, nested)
    scope = outer
    columns: tuple[str, ...] = ()
    steps: list[Step] = []
    # In a subquery, the row of the query around it, which projections must not lose.
    around = outer.compilation.hidden_name()
    restore = partial(_restore, around) if nested else None
    for clause, following in zip(clauses, (*clauses[1:], None), strict=True):
        if isinstance(clause, s.Projection):
            projected, types = compile_projection(clause, scope, outer, restore)
            steps += projected
            scope = outer.with_variables(types)
            if clause.final:
                columns = tuple(types)
            elif restore:
                steps.append(restore)
            continue
        if isinstance(clause, s.Match):
            matter = not ignores_repeats(following) if following else repeats_matter
            step, scope = compile_match(clause, scope, repeats_matter=matter)
        elif isinstance(clause, s.Unwind):
            step, scope = _unwind(clause, scope)
        else:
            step, scope = compile_write(clause, scope)
        steps.append(step)
    whole = chained(steps)

    def rows(row: Row, run: Run) -> Iterable[Row]:
        run.around[around] = row
        found = whole((row,), run)
        return found if columns or nested else ()

    return Program(rows, columns)


def _restore(around: str, rows: Iterable[Row], run: Run) -> Iterator[Row]:
    return (run.around[around] | row for row in rows)


def _unwind(clause: s.Unwind, scope: Scope) -> tuple[Step, Scope]:
    source, name = compiled(clause.source, scope).evaluate, clause.variable
    if scope.knows(name, clause.at):
        raise already_bound(name, clause.at)

    def step(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            if (items := source(row, run)) is not None:
                for item in items if type(items) is list else (items,):
                    run.tick()
                    yield {**row, name: item}

    return step, scope.with_variables({name: Type.ANY})


def _check_order(clauses: Sequence[s.Clause], nested: bool) -> None:
    *earlier, last = clauses
    for clause, following in zip(earlier, clauses[1:], strict=True):
        if isinstance(clause, s.Projection) and clause.final:
            message = "nothing can follow RETURN; use WITH to go on"
            raise QueryError(Reason.INVALID_CLAUSE_COMPOSITION, message, following.at)
    is_with = isinstance(last, s.Projection) and not last.final
    if not nested and (is_with or isinstance(last, s.Match | s.Unwind)):
        message = "the query must end with RETURN, or with a clause that writes"
        raise QueryError(Reason.INVALID_CLAUSE_COMPOSITION, message, last.at)
