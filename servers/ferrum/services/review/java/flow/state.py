"""All that is known at one point of one way through the code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeVar

from ferrum.services.review.java.flow.values import (
    NO_FACTS,
    UNKNOWN,
    Facts,
    Value,
    combined,
    common,
    concatenated,
    either,
    ruled_out,
)

K = TypeVar("K")
Cell = Mapping[object, Value]
"""An object's contents: by a field's name, a position, or a map's key in a tuple."""

ANYWHERE = "*"
"""The key of what was stored at a position or under a key that isn't known."""
SIZE = "#"
TEXT = "+"
"""The key of a builder's text."""

_MAX_DEPTH = 3


@dataclass
class State:
    locals: dict[str, Value] = field(default_factory=dict)
    heap: dict[object, Cell] = field(default_factory=dict)
    """A cell is replaced and never changed, so that states can share it."""
    facts: Facts = field(default_factory=lambda: NO_FACTS)
    reached: bool = True

    def copy(self) -> "State":
        return State(dict(self.locals), dict(self.heap), self.facts, self.reached)

    def given(self, condition: Value, outcome: bool) -> "State":
        state = self.copy()
        state.reached &= condition.may_be(outcome)
        state.learn(condition.if_true if outcome else condition.if_false)
        return state

    def learn(self, facts: Facts) -> None:
        self.facts = combined(self.facts, facts)

    def settled(self, value: Value) -> Value:
        """Without the threats that the checks on this way have ruled out."""
        if not (self.facts and value.taints):
            return value
        left = (
            t._replace(threats=t.threats - ruled_out(self.facts, t.origin)) for t in value.taints
        )
        return value._replace(taints=tuple(left))

    def load(self, holder: Value, key: object) -> Value | None:
        found = [cell[key] for ref in holder.refs if key in (cell := self.heap.get(ref, {}))]
        return either(*found) if found else None

    def store(self, holder: Value, key: object, value: Value) -> None:
        for ref in holder.refs:
            cell = self.heap.get(ref, {})
            overwrites = key not in cell or (len(holder.refs) == 1 and key != ANYWHERE)
            self.heap[ref] = {**cell, key: value if overwrites else either(cell[key], value)}

    def contents(self, holder: Value) -> list[Value]:
        cells = (self.heap.get(ref, {}) for ref in holder.refs)
        return [value for cell in cells for key, value in cell.items() if key != SIZE]

    def whole(self, value: Value, depth: int = 0) -> Value:
        """With the inputs of all that it holds."""
        if not value.refs or depth > _MAX_DEPTH:
            return value
        if written := self.load(value, TEXT):
            return written
        held = [self.whole(one, depth + 1) for one in self.contents(value)]
        if not (tainted := [one for one in held if one.taints]):
            return value
        inside = concatenated(value._replace(lead=""), *tainted)
        return value._replace(taints=inside.taints, marks=value.marks | inside.marks, lead="")

    def widened(self, before: "State") -> "State":
        """For a loop's next round: what has changed since `before` may change again."""

        def widen(now: Mapping[K, Value], then: Mapping[K, Value]) -> dict[K, Value]:
            return {
                key: value._replace(exact=False)
                if value.exact and then.get(key, value).options != value.options
                else value
                for key, value in now.items()
            }

        locals = widen(self.locals, before.locals)
        heap: dict[object, Cell] = {
            ref: cell if cell is (old := before.heap.get(ref, cell)) else widen(cell, old)
            for ref, cell in self.heap.items()
        }
        return replace(self, locals=locals, heap=heap)


def joined(states: Iterable[State]) -> State:
    """Where several ways meet."""
    reached = [state for state in states if state.reached]
    return reduce(_joined, reached) if reached else State(reached=False)


def _joined(a: State, b: State) -> State:
    """A check that only one way has made holds for that way's values alone."""
    differ = a.facts != b.facts

    def merge(x: Value | None, y: Value | None) -> Value:
        if x and x is y:
            return x
        if not differ:
            return either(*filter(None, (x, y)))
        return either(*(state.settled(one) for state, one in ((a, x), (b, y)) if one))

    def cells(x: Cell, y: Cell) -> Cell:
        if x is y or (not differ and not (x and y)):
            return x or y
        cell = {key: merge(x.get(key), y.get(key)) for key in (*x, *y)}
        # Where only one way has stored something, the other may have anything there.
        for key in x.keys() ^ y.keys() if x and y else ():
            if not isinstance(key, str):
                cell[key] = either(cell[key], UNKNOWN)
        return cell

    return State(
        {name: merge(a.locals.get(name), b.locals.get(name)) for name in a.locals | b.locals},
        {ref: cells(a.heap.get(ref, {}), b.heap.get(ref, {})) for ref in a.heap | b.heap},
        common(a.facts, b.facts),
    )
