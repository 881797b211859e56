"""CREATE, MERGE, SET, REMOVE and DELETE.

Each reads all of its rows before it writes, and writes all before the next clause reads, whether
or not that one asks for any row.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from ferrum.services.graph.elements import Direction, Edge, Node, Path
from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.editing import Editing
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.expressions import compiled, typed
from ferrum.services.graph.query.functions import properties
from ferrum.services.graph.query.planner import compile_match
from ferrum.services.graph.query.run import Evaluate, Holding, Row, Run, Step
from ferrum.services.graph.query.scope import Scope
from ferrum.services.graph.query.shape import already_bound, check_kind
from ferrum.services.graph.query.values import Type, equal, wrong_type

_EDGES_AT_ONCE = 1000

Change = Callable[[Row, Run], None]
"""It may add variables to the row."""


def compile_write(clause: s.Clause, scope: Scope) -> tuple[Step, Scope]:
    match clause:
        case s.Create():
            creation = _Creation(clause.patterns, scope, merging=False)
            return _eagerly(lambda row, run: [creation.apply(row, run)]), creation.scope
        case s.Merge():
            return _merge(clause, scope)
        case s.Set():
            assign = _set(clause, scope)
            return _eagerly(lambda row, run: [assign(row, run)]), scope
        case s.Delete():
            return _delete(clause, scope), scope
    raise TypeError(clause)


def finish_writes(run: Run) -> None:
    """After the last clause, by when every deleted node must have lost its edges."""
    editing = _editing(run)
    for node, at in editing.doomed.values():
        run.tick()
        if editing.edges_of(node, 1):
            message = f"node {node.id} still has edges; DETACH DELETE removes them too"
            raise QueryError(Reason.DELETE_CONNECTED_NODE, message, at)
        editing.delete(node)


def _editing(run: Run) -> Editing:
    return cast(Editing, run.view)


def _eagerly(change: Callable[[Row, Run], list[Row]]) -> Step:
    def step(rows: Iterable[Row], run: Run) -> list[Row]:
        with Holding(run) as held:
            changed: list[Row] = []
            for row in list(map(held.keep, rows)):
                held.drop(row)
                changed += map(held.keep, change(row, run))
            return changed

    return step


class _Creation:
    def __init__(self, patterns: Iterable[s.Pattern], scope: Scope, *, merging: bool) -> None:
        self.scope = scope
        self._merging = merging
        self._changes: list[Change] = []
        for pattern in patterns:
            nodes = [self._node(node, alone=not pattern.edges) for node in pattern.nodes]
            edges = list(map(self._edge, pattern.edges, nodes, nodes[1:]))
            if pattern.name is not None:
                self._path(self._declare(pattern, Type.PATH), nodes, edges)

    def apply(self, row: Row, run: Run) -> Row:
        row = dict(row)
        for change in self._changes:
            run.tick()
            change(row, run)
        return row

    def _node(self, node: s.NodePattern, *, alone: bool) -> str:
        is_bare = not (alone or node.labels or node.properties)
        if node.name is not None and node.name in self.scope.types and is_bare:
            check_kind(node.name, self.scope.types[node.name], Type.NODE, node.at)
            return node.name
        values = self._values(node)
        name = self._declare(node, Type.NODE)

        def create(row: Row, run: Run) -> None:
            row[name] = _editing(run).create_node(node.labels, values(row, run))

        self._changes.append(create)
        return name

    def _edge(self, edge: s.EdgePattern, left: str, right: str) -> str:
        values = self._values(edge)
        name = self._declare(edge, Type.EDGE)
        if edge.length:
            raise QueryError(Reason.CREATING_VAR_LENGTH, "a new edge can't have a *", edge.at)
        if len(edge.types) != 1:
            message = "a new edge needs exactly one type, as in -[:KNOWS]->"
            raise QueryError(Reason.NO_SINGLE_RELATIONSHIP_TYPE, message, edge.at)
        if edge.direction is Direction.BOTH and not self._merging:
            message = "a new edge needs one direction"
            raise QueryError(Reason.REQUIRES_DIRECTED_RELATIONSHIP, message, edge.at)
        source, target = (right, left) if edge.direction is Direction.IN else (left, right)

        def create(row: Row, run: Run) -> None:
            for end in (row[source], row[target]):
                if type(end) is not Node:
                    raise wrong_type("the end of a new edge", Type.NODE, end, at=edge.at)
                run.alive(end)
            made = values(row, run)
            row[name] = _editing(run).create_edge(row[source], edge.types[0], row[target], made)

        self._changes.append(create)
        return name

    def _path(self, name: str, nodes: list[str], edges: list[str]) -> None:
        def bind(row: Row, run: Run) -> None:
            row[name] = Path(tuple(row[one] for one in nodes), tuple(row[one] for one in edges))

        self._changes.append(bind)

    def _values(self, element: s.NodePattern | s.EdgePattern) -> Evaluate:
        given = typed(element.properties or s.MapOf(()), self.scope, Type.MAP, "a pattern").evaluate

        def values(row: Row, run: Run) -> Any:
            found = given(row, run) or {}
            if self._merging and not equal(found, found):
                message = "MERGE can't use a null or NaN property, which it would never find again"
                raise QueryError(Reason.MERGE_READ_OWN_WRITES, message, element.at)
            return found

        return values

    def _declare(self, element: s.NodePattern | s.EdgePattern | s.Pattern, kind: Type) -> str:
        if element.name is None:
            return self.scope.compilation.hidden_name()
        if element.name in self.scope.types:
            raise already_bound(element.name, element.at)
        self.scope = self.scope.with_variables({element.name: kind})
        return element.name


def _merge(clause: s.Merge, scope: Scope) -> tuple[Step, Scope]:
    creation = _Creation([clause.pattern], scope, merging=True)
    find, scope = compile_match(s.Match(False, (clause.pattern,), None), scope, repeats_matter=True)
    on_create, on_match = _set(clause.on_create, scope), _set(clause.on_match, scope)

    def merge(row: Row, run: Run) -> list[Row]:
        with Holding(run) as held:
            found = list(map(held.keep, find((row,), run)))
        return [on_match(one, run) for one in found] or [on_create(creation.apply(row, run), run)]

    return _eagerly(merge), scope


def _set(clause: s.Set, scope: Scope) -> Callable[[Row, Run], Row]:
    assignments = [_assignment(one, scope) for one in clause.assignments]

    def apply(row: Row, run: Run) -> Row:
        for subject, change in assignments:
            run.tick()
            if (element := subject(row, run)) is not None:
                run.alive(element)
                change(element, row, run)
        return row

    return apply


def _assignment(
    assignment: s.Assignment, scope: Scope
) -> tuple[Evaluate, Callable[[Any, Row, Run], None]]:
    """What gives the element, and what changes it."""
    target = assignment.target
    if isinstance(target, s.HasLabels):
        adds = assignment.value == s.literal(True)

        def relabel(node: Node, row: Row, run: Run) -> None:
            labels = dict.fromkeys((*node.labels, *target.labels))
            _editing(run).set_labels(node, [x for x in labels if adds or x not in target.labels])

        return typed(target.subject, scope, Type.NODE, "a change of labels").evaluate, relabel

    if isinstance(target, s.Property | s.Index):
        named = s.literal(target.key) if isinstance(target, s.Property) else target.index
        key = compiled(named, scope).evaluate
        value = compiled(assignment.value, scope).evaluate

        def set_one(element: Node | Edge, row: Row, run: Run) -> None:
            if type(name := key(row, run)) is not str:
                raise wrong_type("a property's […]", Type.STRING, name, at=named.at)
            _editing(run).set_properties(element, {name: value(row, run)})

        return typed(target.subject, scope, Type.ELEMENT, "SET").evaluate, set_one

    source = typed(assignment.value, scope, Type.KEYED, "SET").evaluate

    def set_all(element: Node | Edge, row: Row, run: Run) -> None:
        if (values := source(row, run)) is None:
            raise wrong_type("SET", Type.KEYED, values, at=assignment.value.at)
        cleared = {} if assignment.merges else dict.fromkeys(element.properties)
        _editing(run).set_properties(element, cleared | properties(run, values))

    return typed(target, scope, Type.ELEMENT, "SET").evaluate, set_all


def _delete(clause: s.Delete, scope: Scope) -> Step:
    for target in clause.targets:
        if isinstance(target, s.HasLabels):
            raise QueryError(Reason.INVALID_DELETE, "REMOVE takes a label away", target.at)
    kinds = Type.ELEMENT | Type.PATH
    targets = [typed(target, scope, kinds, "DELETE").evaluate for target in clause.targets]

    def step(rows: Iterable[Row], run: Run) -> list[Row]:
        with Holding(run) as held:
            rows = list(map(held.keep, rows))
            named = [e for row in rows for one in targets for e in _elements(one(row, run), held)]
            # The edges go first, so that few nodes have to wait for the query's end.
            for element in sorted(named, key=lambda element: type(element) is Node):
                _remove(element, clause, run)
            return rows

    return step


def _elements(value: Node | Edge | Path | None, held: Holding) -> Iterator[Node | Edge]:
    if value is not None:
        yield from map(held.keep, value.nodes + value.edges if isinstance(value, Path) else [value])


def _remove(element: Node | Edge, clause: s.Delete, run: Run) -> None:
    editing, key = _editing(run), (type(element), element.id)
    if key in run.deleted and not (clause.detach and element.id in editing.doomed):
        return
    run.tick()
    run.deleted.add(key)
    if isinstance(element, Node) and clause.detach:
        editing.doomed.pop(element.id, None)
        while edges := editing.edges_of(element, _EDGES_AT_ONCE):
            for edge in edges:
                _remove(edge, clause, run)
    elif isinstance(element, Node) and editing.edges_of(element, 1):
        editing.doomed[element.id] = element, clause.at
        return
    editing.delete(element)
