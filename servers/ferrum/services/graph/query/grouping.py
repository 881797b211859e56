"""Rows gathered into groups, and the aggregates of each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.aggregates import AGGREGATES, Aggregate
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.expressions import aggregates_in, arguments, compiled
from ferrum.services.graph.query.run import Evaluate, Holding, Row, Run
from ferrum.services.graph.query.scope import Compiled, Scope, reading
from ferrum.services.graph.query.values import order_key

_BYTES_OF_AN_AGGREGATE = 400


class _Use(NamedTuple):
    name: str
    kind: type[Aggregate]
    inputs: list[Evaluate]
    distinct: bool


class Grouping:
    """A group's row has its keys and its aggregates, which `scope` lets expressions read."""

    def __init__(self, keys: Mapping[str, s.Expression], source: Scope, kept: Scope) -> None:
        """`keys` are by column. `kept` has the variables around a subquery, which none loses."""
        self._source = source
        self._keys: dict[str, Evaluate] = {}
        self._uses: list[_Use] = []
        self._aggregates: dict[s.Call, Compiled] = {}
        self.keys: dict[s.Expression, Compiled] = {}
        self.columns: dict[str, Compiled] = {}
        types = dict(kept.types)
        for column, key in keys.items():
            evaluate, type, _ = compiled(key, source)
            name = key.name if isinstance(key, s.Variable) else source.compilation.hidden_name()
            self._keys[name], types[name] = evaluate, type
            self.keys[key] = self.columns[column] = reading(name, type)
        self.scope = replace(
            kept,
            types=types,
            computed={**kept.computed, **{k: c for k, c in self.keys.items() if _is_plain(k)}},
            ungrouped=kept.ungrouped.union(source.types.keys() - types.keys()),
            aggregate=self._aggregate,
        )

    def projected(self, call: s.Call) -> Compiled | None:
        return self._aggregates.get(call)

    def step(self, rows: Iterable[Row], run: Run) -> Iterator[Row]:
        with Holding(run) as held:
            groups: dict[object, _Group] = {}
            if not self._keys:
                groups[()] = _Group({}, self._uses, held)
            for row in rows:
                values = {name: key(row, run) for name, key in self._keys.items()}
                key = run.key(list(values.values()))
                if key not in groups:
                    groups[held.keep(key)] = _Group(held.keep(values), self._uses, held)
                groups[key].add(row, run)
            for group in groups.values():
                run.tick()
                yield group.row(run)

    def _aggregate(self, call: s.Call) -> Compiled:
        if call not in self._aggregates:
            if inner := aggregates_in(call.arguments):
                message = "an aggregate can't hold another; compute the inner one in a WITH"
                raise QueryError(Reason.NESTED_AGGREGATION, message, inner[0].at)
            if s.is_random(call):
                message = "an aggregate can't hold a random value; name that in a WITH"
                raise QueryError(Reason.NON_CONSTANT_EXPRESSION, message, call.at)
            kind, name = AGGREGATES[call.name], self._source.compilation.hidden_name()
            inputs = arguments(call, self._source, kind.accepts)
            self._uses.append(_Use(name, kind, inputs, call.distinct))
            self._aggregates[call] = reading(name, kind.returns)
        return self._aggregates[call]


class _Group:
    def __init__(self, keys: Row, uses: Sequence[_Use], held: Holding) -> None:
        self._keys, self._uses, self._held = keys, uses, held
        self._aggregates = [use.kind(held) for use in uses]
        self._seen: set[tuple[str, Any]] = set()
        held.reserve(_BYTES_OF_AN_AGGREGATE * (1 + len(uses)))

    def add(self, row: Row, run: Run) -> None:
        for use, aggregate in zip(self._uses, self._aggregates, strict=True):
            values = [one(row, run) for one in use.inputs]
            if values[0] is None:
                continue
            if use.distinct:
                if (key := (use.name, order_key(values[0]))) in self._seen:
                    continue
                self._seen.add(self._held.keep(key))
            aggregate.add(*values)

    def row(self, run: Run) -> Row:
        pairs = zip(self._uses, self._aggregates, strict=True)
        return self._keys | {use.name: run.made(use.name, one.result()) for use, one in pairs}


def _is_plain(key: s.Expression) -> bool:
    """Only such keys may stand beside an aggregate: `a + b + count(*)` needn't hold `a + b`."""
    return _is_plain(key.subject) if isinstance(key, s.Property) else isinstance(key, s.Variable)
