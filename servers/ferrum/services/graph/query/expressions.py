"""Expressions, checked and turned into functions of a row."""

from collections.abc import Iterator, Sequence
from functools import reduce, singledispatch
from operator import or_
from typing import Any

from ferrum.services.graph.elements import Edge, Node
from ferrum.services.graph.query import syntax as s
from ferrum.services.graph.query.aggregates import AGGREGATES
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.functions import FUNCTIONS, properties, unknown_function
from ferrum.services.graph.query.logic import all_of, any_of, negated
from ferrum.services.graph.query.operators import OPERATORS
from ferrum.services.graph.query.run import Evaluate, Row, Run
from ferrum.services.graph.query.scope import Compiled, Scope, reading
from ferrum.services.graph.query.values import TYPES, Type, equal, integer, wrong_type

_GROWS = Type.STRING | Type.LIST


def compiled(expression: s.Expression, scope: Scope) -> Compiled:
    scope.compilation.tick()
    if scope.computed and expression in scope.computed:
        return scope.computed[expression]
    return _compile(expression, scope)


def typed(
    expression: s.Expression,
    scope: Scope,
    wanted: Type,
    user: str,
    reason: Reason = Reason.INVALID_ARGUMENT_TYPE,
) -> Compiled:
    """An expression whose value is null or of the type. `reason` is for a fault in a run."""
    evaluate, found, item = compiled(expression, scope)
    if not found & wanted:
        message = f"{user} takes {wanted}, and this is {found}"
        raise QueryError(Reason.INVALID_ARGUMENT_TYPE, message, expression.at)
    if found in wanted:
        return Compiled(evaluate, found, item)
    classes = wanted.classes()

    def checked(row: Row, run: Run) -> Any:
        if type(value := evaluate(row, run)) not in classes:
            raise wrong_type(user, wanted, value, reason, expression.at)
        return value

    return Compiled(checked, found & wanted, item)


def condition(expression: s.Expression | None, scope: Scope, user: str = "WHERE") -> Evaluate:
    """Only here can a bare pattern stand. No condition at all is true."""
    if expression is None:
        return lambda row, run: True
    if isinstance(expression, s.PatternPredicate):
        for element in expression.pattern.elements:
            if element.name is not None:
                scope.type_of(element.name, element.at)
        match = s.Match(False, (expression.pattern,), None)
        expression = s.Subquery("exists", s.Query(((match,),)))
    return typed(expression, scope, Type.BOOLEAN, user).evaluate


def arguments(
    call: s.Call, scope: Scope, accepts: Sequence[Type], optional: int = 0
) -> list[Evaluate]:
    if not len(accepts) - optional <= len(call.arguments) <= len(accepts):
        counts = " or ".join(map(str, range(len(accepts) - optional, len(accepts) + 1)))
        message = f"{call.name}() takes {counts} argument(s), and has {len(call.arguments)}"
        raise QueryError(Reason.INVALID_NUMBER_OF_ARGUMENTS, message, call.at)
    return [
        typed(argument, scope, wanted, f"{call.name}()", Reason.INVALID_ARGUMENT_VALUE).evaluate
        for argument, wanted in zip(call.arguments, accepts, strict=False)
    ]


def aggregates_in(piece: object) -> list[s.Call]:
    pieces = s.walk(piece, into_subqueries=False)
    return [one for one in pieces if isinstance(one, s.Call) and one.name in AGGREGATES]


@singledispatch
def _compile(expression: s.Expression, scope: Scope) -> Compiled:
    raise QueryError(
        Reason.UNEXPECTED_SYNTAX,
        "a bare pattern can only be a condition; write EXISTS { … } or COUNT { … } around it",
        expression.at,
    )


@_compile.register
def _literal(literal: s.Literal, scope: Scope) -> Compiled:
    value = integer(literal.value, literal.at) if literal.kind is int else literal.value
    return Compiled(lambda row, run: value, TYPES[literal.kind])


@_compile.register
def _parameter(parameter: s.Parameter, scope: Scope) -> Compiled:
    name = parameter.name
    scope.compilation.parameters.setdefault(name, parameter.at)
    return Compiled(lambda row, run: run.parameters[name])


@_compile.register
def _variable(variable: s.Variable, scope: Scope) -> Compiled:
    return reading(variable.name, scope.type_of(variable.name, variable.at))


@_compile.register
def _list(literal: s.ListOf, scope: Scope) -> Compiled:
    parts = [compiled(item, scope) for item in literal.items]
    items = [part.evaluate for part in parts]
    return Compiled(
        lambda row, run: run.made(id(items), [item(row, run) for item in items]),
        Type.LIST,
        reduce(or_, (part.type for part in parts)) if parts else Type.ANY,
    )


@_compile.register
def _map(literal: s.MapOf, scope: Scope) -> Compiled:
    entries = [(key, compiled(value, scope).evaluate) for key, value in literal.entries]
    return Compiled(
        lambda row, run: run.made(id(entries), {key: value(row, run) for key, value in entries}),
        Type.MAP,
    )


@_compile.register
def _map_projection(projection: s.MapProjection, scope: Scope) -> Compiled:
    subject = typed(projection.subject, scope, Type.KEYED, "a map projection").evaluate
    selected = compiled(projection.selected, scope).evaluate

    def evaluate(row: Row, run: Run) -> Any:
        if (value := subject(row, run)) is None:
            return None
        rest = properties(run, value) if projection.everything else {}
        return run.made(evaluate, rest | selected(row, run))

    return Compiled(evaluate, Type.MAP)


@_compile.register
def _property(access: s.Property, scope: Scope) -> Compiled:
    subject, key = typed(access.subject, scope, Type.KEYED, f".{access.key}").evaluate, access.key

    def evaluate(row: Row, run: Run) -> Any:
        if type(value := subject(row, run)) is Node and not run.deleted:
            return value.properties.get(key)
        return None if value is None else properties(run, value).get(key)

    return Compiled(evaluate)


@_compile.register
def _index(access: s.Index, scope: Scope) -> Compiled:
    subject = typed(access.subject, scope, Type.LIST | Type.KEYED, "[…]").evaluate
    index = compiled(access.index, scope).evaluate

    def evaluate(row: Row, run: Run) -> Any:
        value, key = subject(row, run), index(row, run)
        if value is None or key is None:
            return None
        if type(value) is list:
            if type(key) is not int:
                raise wrong_type("a list's […]", Type.INTEGER, key, at=access.at)
            return value[key] if -len(value) <= key < len(value) else None
        if type(key) is not str:
            reason = Reason.MAP_ELEMENT_ACCESS_BY_NON_STRING
            raise wrong_type("a map's […]", Type.STRING, key, reason, access.at)
        return properties(run, value).get(key)

    return Compiled(evaluate)


@_compile.register
def _slice(access: s.Slice, scope: Scope) -> Compiled:
    subject = typed(access.subject, scope, Type.LIST, "a slice").evaluate
    start = typed(access.start or s.literal(0), scope, Type.INTEGER, "a slice").evaluate
    end = typed(access.end or s.literal(2**63 - 1), scope, Type.INTEGER, "a slice").evaluate

    def evaluate(row: Row, run: Run) -> Any:
        items, low, high = subject(row, run), start(row, run), end(row, run)
        if items is None or low is None or high is None:
            return None
        return run.made(evaluate, items[low:high])

    return Compiled(evaluate, Type.LIST)


@_compile.register
def _has_labels(test: s.HasLabels, scope: Scope) -> Compiled:
    subject = typed(test.subject, scope, Type.ELEMENT, "a label test").evaluate
    wanted = frozenset(test.labels)

    def evaluate(row: Row, run: Run) -> bool | None:
        if (element := subject(row, run)) is None:
            return None
        return wanted.issubset((element.type,) if type(element) is Edge else element.labels)

    return Compiled(evaluate, Type.BOOLEAN)


@_compile.register
def _operation(operation: s.Operation, scope: Scope) -> Compiled:
    operator = OPERATORS[operation.operator]
    apply = operator.apply
    first, *rest = (
        typed(operand, scope, wanted, operation.operator).evaluate
        for operand, wanted in zip(operation.operands, operator.accepts, strict=True)
    )
    if not rest:
        return Compiled(lambda row, run: apply(first(row, run)), operator.returns)
    second, grows = rest[0], bool(operator.returns & _GROWS)

    def evaluate(row: Row, run: Run) -> Any:
        run.tick()
        value = apply(first(row, run), second(row, run))
        return run.made(evaluate, value) if grows else value

    return Compiled(evaluate, operator.returns)


@_compile.register
def _logic(logic: s.Logic, scope: Scope) -> Compiled:
    operands = [condition(operand, scope, logic.operator) for operand in logic.operands]

    def parity(row: Row, run: Run) -> bool | None:
        values = [operand(row, run) for operand in operands]
        return None if None in values else sum(values) % 2 == 1

    if logic.operator == "NOT":
        (only,) = operands
        return Compiled(lambda row, run: negated(only(row, run)), Type.BOOLEAN)
    if logic.operator == "XOR":
        return Compiled(parity, Type.BOOLEAN)
    combine = all_of if logic.operator == "AND" else any_of
    return Compiled(lambda row, run: combine(one(row, run) for one in operands), Type.BOOLEAN)


@_compile.register
def _chain(chain: s.Chain, scope: Scope) -> Compiled:
    operands = [compiled(operand, scope).evaluate for operand in chain.operands]
    tests = [OPERATORS[operator].apply for operator in chain.operators]

    def outcomes(row: Row, run: Run) -> Iterator[bool | None]:
        left = operands[0](row, run)
        for test, operand in zip(tests, operands[1:], strict=True):
            run.tick()
            right = operand(row, run)
            yield test(left, right)
            left = right

    return Compiled(lambda row, run: all_of(outcomes(row, run)), Type.BOOLEAN)


@_compile.register
def _case(case: s.Case, scope: Scope) -> Compiled:
    subject = compiled(case.subject or s.literal(True), scope).evaluate
    branches = [
        (
            compiled(when, scope).evaluate if case.subject else condition(when, scope, "WHEN"),
            compiled(then, scope).evaluate,
        )
        for when, then in case.branches
    ]
    default = compiled(case.default or s.literal(None), scope).evaluate

    def evaluate(row: Row, run: Run) -> Any:
        value = subject(row, run)
        for when, then in branches:
            run.tick()
            if equal(value, when(row, run)):
                return then(row, run)
        return default(row, run)

    return Compiled(evaluate)


@_compile.register
def _call(call: s.Call, scope: Scope) -> Compiled:
    if call.name in AGGREGATES:
        if scope.aggregate is None:
            message = f"{call.name}() can't be used here; aggregate in a WITH, and use its name"
            raise QueryError(Reason.INVALID_AGGREGATION, message, call.at)
        return scope.aggregate(call)
    if call.distinct:
        raise QueryError(Reason.UNEXPECTED_SYNTAX, "only aggregates take DISTINCT", call.at)
    if call.name == "coalesce":
        choices = arguments(call, scope, [Type.ANY] * max(len(call.arguments), 1))
        return Compiled(
            lambda row, run: next((v for one in choices if (v := one(row, run)) is not None), None)
        )
    if call.name == "exists" and len(call.arguments) == 1:
        if isinstance(call.arguments[0], s.PatternPredicate):
            return Compiled(condition(call.arguments[0], scope), Type.BOOLEAN)
        return compiled(s.Operation("IS NOT NULL", call.arguments), scope)
    if (function := FUNCTIONS.get(call.name)) is None:
        raise unknown_function(call.name, call.at)
    inputs = arguments(call, scope, function.accepts, function.optional)

    def evaluate(row: Row, run: Run) -> Any:
        run.tick()
        if None in (values := [one(row, run) for one in inputs]):
            return None
        value = function.apply(run, *values) if function.needs_run else function.apply(*values)
        return run.made(evaluate, value)

    return Compiled(evaluate, function.returns)


@_compile.register
def _nested(nested: s.Nested, scope: Scope) -> Compiled:
    return scope.compilation.nested(nested, scope)
