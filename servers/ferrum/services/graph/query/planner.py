"""The order in which a MATCH finds its nodes and edges, and when it tests each condition.

It starts from what is bound or best indexed, follows edges from there, and tests a condition as
soon as its variables are known. An index only proposes nodes: every condition is still tested.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ferrum.services.graph.elements import Direction
from ferrum.services.graph.query import matching, walks
from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.expressions import compiled, condition
from ferrum.services.graph.query.run import Evaluate, Row, Run, Step, chained
from ferrum.services.graph.query.scope import Scope
from ferrum.services.graph.query.shape import Link, Shape, equalities, reversed_direction
from ferrum.services.graph.query.values import Type


def compile_match(match: s.Match, scope: Scope, *, repeats_matter: bool) -> tuple[Step, Scope]:
    """Unless `repeats_matter`, the step may give a row fewer times than it matches."""
    shape = Shape(scope)
    for pattern in match.patterns:
        shape.add(pattern)
    shape.require(match.where)
    new = {name: kind for name, kind in shape.types.items() if name not in scope.types}
    step = _Planner(shape, scope.with_variables(new), set(new), repeats_matter).plan()
    known = {name: kind for name, kind in new.items() if not name.startswith("\0")}
    return _optional(step, known) if match.optional else step, scope.with_variables(known)


def _optional(step: Step, names: Iterable[str]) -> Step:
    nulls = dict.fromkeys(names)

    def optional(rows: Iterable[Row], run: Run) -> Iterator[Row]:
        for row in rows:
            found = None
            for found in step((row,), run):
                yield found
            if found is None:
                yield row | nulls

    return optional


@dataclass
class _Clues:
    """What the conditions say of one node that an index can use."""

    labels: list[str] = field(default_factory=list)
    choices: dict[str | None, s.Expression] = field(default_factory=dict)
    """Lists of the values that a property may have. The key None is the node's id."""
    equal: dict[str, s.Expression] = field(default_factory=dict)

    @property
    def worth(self) -> tuple[bool, ...]:
        return None in self.choices, bool(self.equal), bool(self.choices), bool(self.labels)


class _Planner:
    def __init__(self, shape: Shape, scope: Scope, unbound: set[str], repeats_matter: bool) -> None:
        self._shape, self._scope, self._unbound = shape, scope, unbound
        self._links, self._paths = list(shape.links), list(shape.paths)
        self._conditions = [(one, self._needs(one)) for one in shape.conditions]
        self._repeats_matter = repeats_matter or s.is_random(tuple(shape.conditions))
        self._followed: list[Link] = []
        self._steps: list[Step] = []

    def plan(self) -> Step:
        if given := {n: kind for n, kind in self._shape.types.items() if n not in self._unbound}:
            self._steps.append(matching.given(given))
        self._settle()
        while self._links or self._unbound:
            if links := [one for one in self._links if not {one.left, one.right} <= self._unbound]:
                self._follow(max(links, key=self._promise))
            else:
                self._start()
            self._settle()
        self._test([one for one, _ in self._conditions])
        return chained(self._steps)

    def _settle(self) -> None:
        """Do all that needs no more variables."""
        self._scope.compilation.tick()
        for path in [p for p in self._paths if p.start not in self._unbound]:
            if all(link in self._followed for link in path.links):
                self._steps.append(matching.path(path))
                self._paths.remove(path)
                self._unbound.remove(path.name)
        ready, waiting = [], []
        for one, names in self._conditions:
            if names.isdisjoint(self._unbound) and not s.is_random(one):
                ready.append(one)
            else:
                waiting.append((one, names))
        self._conditions = waiting
        self._test(ready)

    def _test(self, conditions: list[s.Expression]) -> None:
        if conditions:
            self._steps.append(matching.where([condition(one, self._scope) for one in conditions]))

    def _start(self) -> None:
        for link in self._links:
            if link.name not in self._unbound and not link.pattern.length:
                self._steps.append(matching.ends(link.name, link.left))
                self._unbound.remove(link.left)
                return
        clues = {name: self._clues(name) for name in self._shape.nodes if name in self._unbound}
        name = max(clues, key=lambda name: clues[name].worth)
        self._steps.append(self._seek(name, clues[name]))
        self._unbound.remove(name)

    def _seek(self, name: str, clues: _Clues) -> Step:
        if None in clues.choices:
            return matching.by_id(name, self._value(clues.choices[None]))
        equal = {key: self._value(value) for key, value in clues.equal.items()}
        if clues.choices:
            key, choices = next(iter(clues.choices.items()))
            return matching.by_any_of(name, clues.labels, equal, str(key), self._value(choices))
        return matching.by_values(name, clues.labels, equal)

    def _promise(self, link: Link) -> tuple[object, ...]:
        ends = self._unbound & {link.left, link.right}
        return not link.pattern.length, not ends, *(self._clues(end).worth for end in ends)

    def _follow(self, link: Link) -> None:
        backwards = link.left in self._unbound
        start, end = (link.right, link.left) if backwards else (link.left, link.right)
        direction = link.pattern.direction
        leg = matching.Leg(
            start,
            link.name,
            end,
            reversed_direction(direction) if backwards else direction,
            link.pattern.types,
            edge_known=link.name not in self._unbound,
            end_known=end not in self._unbound,
            taken=tuple(one.name for one in self._followed),
        )
        self._steps.append(
            self._walk(link, leg, backwards) if link.pattern.length else matching.hop(leg)
        )
        self._links.remove(link)
        self._followed.append(link)
        self._unbound -= {link.name, end}

    def _walk(self, link: Link, leg: matching.Leg, backwards: bool) -> Step:
        assert link.pattern.length
        each = self._scope.compilation.hidden_name()
        tests = s.Logic("AND", tuple(equalities(each, link.pattern)))
        admits = None
        if tests.operands and self._is_known(tests):
            admits = condition(tests, self._scope.with_variables({each: Type.EDGE}))
        elif tests.operands:
            later = s.Quantifier("all", s.Loop(each, s.Variable(link.name)), tests)
            self._conditions.append((later, self._needs(later)))
        walk = walks.Walk(leg, *link.pattern.length, each, admits, backwards, link.trail)
        # Then it is enough to know what can be reached, which takes one visit to each node.
        only_ends_matter = (
            not self._repeats_matter
            and self._shape.links == [link]
            and link.pattern.name is None
            and link.trail is None
            and (admits or not tests.operands)
            and walk.least <= 1
            and leg.direction is not Direction.BOTH
        )
        return walk.reach if only_ends_matter else walk.trails

    def _clues(self, name: str) -> _Clues:
        self._scope.compilation.tick()
        clues = _Clues()
        for one, names in self._conditions:
            if name not in names:
                continue
            match one:
                case s.HasLabels(s.Variable(subject), labels) if subject == name:
                    clues.labels += labels
                case s.Operation("=", (left, right)):
                    for side, value in ((left, right), (right, left)):
                        for key in self._indexed(side, name, value):
                            if key is None:
                                clues.choices[None] = s.ListOf((value,))
                            else:
                                clues.equal[key] = value
                case s.Operation("IN", (side, values)):
                    clues.choices |= dict.fromkeys(self._indexed(side, name, values), values)
        return clues

    def _indexed(self, side: s.Expression, name: str, value: s.Expression) -> list[str | None]:
        """The key, if `side` is a property of the node or its id, and `value` can be had now."""
        match side:
            case s.Property(s.Variable(subject), key) if subject == name and self._is_known(value):
                return [key]
            case s.Call("id", (s.Variable(subject),)) if subject == name and self._is_known(value):
                return [None]
        return []

    def _is_known(self, value: s.Expression) -> bool:
        return self._needs(value).isdisjoint(self._unbound) and not s.is_random(value)

    def _needs(self, expression: s.Expression) -> set[str]:
        """A subquery's `*` reads every variable, without naming one."""
        starred = any(
            isinstance(one, s.Projection) and one.everything for one in s.walk(expression)
        )
        return s.names_in(expression).union(self._scope.visible() if starred else ())

    def _value(self, expression: s.Expression) -> Evaluate:
        return compiled(expression, self._scope).evaluate
