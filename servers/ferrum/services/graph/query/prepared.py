"""A query that is ready to run, any number of times and in any thread."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast

from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.services.graph.query.clauses import compile_query
from ferrum.services.graph.query.editing import Editing
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.nested import compile_nested
from ferrum.services.graph.query.run import MAX_NESTING, Holding, Run
from ferrum.services.graph.query.scope import Compilation, Scope
from ferrum.services.graph.query.values import integer
from ferrum.services.graph.query.writes import finish_writes
from ferrum.services.graph.views import Editor, View

_CACHED_QUERIES = 256


@dataclass(slots=True)
class Result:
    columns: list[str]
    rows: list[dict[str, Any]]
    truncated: bool = False
    """There were more rows than the cap. A query's writes are never cut short by it."""
    changes: dict[str, int] = field(default_factory=dict)
    """Such as `nodes_created`; only those that aren't zero."""


class Query:
    def __init__(self, text: str, writes: bool) -> None:
        from ferrum.services.graph.query.parser import parse  # loads the parser generator

        self._text, self._writes = text, writes
        tree = parse(text, writes=writes)
        # Its clock starts only now, since a process's first `parse` also builds the parser.
        compilation = Compilation(compile_nested)
        self._program = compile_query(tree, Scope(compilation), nested=False)
        self._parameters = compilation.parameters

    def run(
        self, view: View, parameters: Mapping[str, Any], timeout: float, max_rows: int
    ) -> Result:
        """A query that writes needs an `Editor`, and leaves undoing a failure to its caller."""
        editing = Editing(cast(Editor, view)) if self._writes else None
        result = Result(list(self._program.columns), [])
        try:
            run = Run(editing or view, self._given(parameters), timeout)
            keep = Holding(run).keep
            for row in self._program.rows({}, run):
                if len(result.rows) < max_rows:
                    result.rows.append(keep(row))
                    continue
                result.truncated = True
                # A later part of a UNION may have yet to write.
                if not editing:
                    break
            if editing:
                finish_writes(run)
                result.changes = dict(+editing.changes)
        except QueryError as error:
            raise error.placed_in(self._text) from None
        except RecursionError:
            raise _too_deep() from None
        return result

    def _given(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        for name, at in self._parameters.items():
            if name not in parameters:
                raise QueryError(Reason.MISSING_PARAMETER, f"${name} was not given", at)
        return {name: _accepted(parameters[name], name) for name in self._parameters}


@lru_cache(_CACHED_QUERIES)
def prepare(text: str, writes: bool) -> Query:
    """Raises QueryError, or LimitExceededError for a query that is too long or too deep."""
    try:
        return Query(text, writes)
    except QueryError as error:
        raise error.placed_in(text) from None
    except RecursionError:
        raise _too_deep() from None


def _too_deep() -> LimitExceededError:
    return LimitExceededError(
        "the query has too many clauses or patterns in a row; split it, or UNWIND a parameter",
        field="query",
    )


def _accepted(value: Any, name: str, depth: int = 0) -> Any:
    """The value in the exact types that the language works with."""
    if value is None or type(value) in (str, bool, float):
        return value
    if depth > MAX_NESTING:
        raise LimitExceededError(f"${name} nests more than {MAX_NESTING} deep", field="parameters")
    if isinstance(value, int):
        return integer(int(value))
    if isinstance(value, str | float):
        return str.__str__(value) if isinstance(value, str) else float(value)
    if isinstance(value, list | tuple):
        return [_accepted(item, name, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _accepted(item, name, depth + 1) for key, item in value.items()}
    raise InvalidArgumentError(
        f"${name} holds a {type(value).__name__}; a parameter can hold only what JSON can",
        field="parameters",
    )
