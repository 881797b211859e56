"""What an expression may use at one place in a query."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from time import thread_time
from typing import NamedTuple, Self

from ferrum.client import LimitExceededError
from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.run import Evaluate, Row, Run
from ferrum.services.graph.query.values import Type

MAX_PLANNING_SECONDS = 2.0


class Compiled(NamedTuple):
    evaluate: Evaluate
    type: Type = Type.ANY
    item: Type = Type.ANY
    """If it is a list, what that may hold."""


class Program(NamedTuple):
    rows: Callable[[Row, Run], Iterable[Row]]
    """Given the row of the query around it."""
    columns: tuple[str, ...]


@dataclass
class Compilation:
    """What all the scopes of one query share."""

    nested: Callable[[s.Nested, "Scope"], Compiled]
    """Handed in, since expressions hold clauses and clauses hold expressions."""
    parameters: dict[str, int] = field(default_factory=dict)
    """Where each is first used."""
    _numbers: Iterator[int] = field(default_factory=count)
    _began: float = field(default_factory=thread_time)

    def tick(self) -> None:
        """A run's deadline doesn't cover planning, which is done once for all runs."""
        if thread_time() - self._began > MAX_PLANNING_SECONDS:
            raise LimitExceededError(
                f"the query took over {MAX_PLANNING_SECONDS:g} s to plan; split it, or UNWIND a "
                "parameter",
                field="query",
            )

    def hidden_name(self) -> str:
        """No query's text can hold it."""
        return f"\0{next(self._numbers)}"


@dataclass(frozen=True)
class Scope:
    compilation: Compilation
    types: Mapping[str, Type] = field(default_factory=dict)
    computed: Mapping[s.Expression, Compiled] = field(default_factory=dict)
    """After grouping, the expressions whose values the row has."""
    ungrouped: frozenset[str] = frozenset()
    """Beside an aggregate, the variables that differ within a group."""
    aggregate: Callable[[s.Call], Compiled] | None = None

    def with_variables(self, types: Mapping[str, Type]) -> Self:
        """They hide any of the same names, and aggregates can't see them."""
        return replace(
            self,
            types={**self.types, **types},
            computed={e: c for e, c in self.computed.items() if s.names_in(e).isdisjoint(types)},
            ungrouped=self.ungrouped.difference(types),
            aggregate=None,
        )

    def knows(self, name: str | None, at: int) -> bool:
        self.compilation.tick()
        if name in self.ungrouped:
            raise QueryError(
                Reason.AMBIGUOUS_AGGREGATION_EXPRESSION,
                f"`{name}` has no single value beside an aggregate; return it as a column too",
                at,
            )
        return name in self.types

    def type_of(self, name: str, at: int) -> Type:
        if not self.knows(name, at):
            known = ", ".join(self.visible()[:20]) or "none"
            message = f"`{name}` is not defined; the variables here: {known}"
            raise QueryError(Reason.UNDEFINED_VARIABLE, message, at)
        return self.types[name]

    def visible(self) -> list[str]:
        return sorted(name for name in self.types if not name.startswith("\0"))


def reading(name: str, type: Type) -> Compiled:
    return Compiled(lambda row, run: row[name], type)
