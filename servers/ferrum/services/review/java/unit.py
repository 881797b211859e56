"""A Java file, with what its checks ask of it most: its calls, its variables and their types."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit, place_of
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import Grammar, Source, holds, text
from ferrum.services.review.java.syntax import (
    CLASSES,
    COMMENTS,
    GRAMMAR,
    LOOPS,
    METHODS,
    NOTHING,
    TRIES,
    bare,
    name_of,
    operands,
    operator,
    parameters,
    parent,
    part,
    parts,
    type_name,
)

_KINDS = """
identifier string_literal null_literal array_initializer floating_point_type annotation
import_declaration method_invocation object_creation_expression binary_expression
assignment_expression ternary_expression lambda_expression expression_statement return_statement
throw_statement if_statement switch_expression switch_block synchronized_statement catch_clause
finally_clause static_initializer local_variable_declaration field_declaration constant_declaration
formal_parameter spread_parameter catch_formal_parameter resource
"""
_INDEXED = Grammar(GRAMMAR, (*_KINDS.split(), *CLASSES, *COMMENTS, *LOOPS, *METHODS, *TRIES))
_WITH_DECLARATORS = ("local_variable_declaration", "field_declaration", "constant_declaration")
_DECLARING = ("formal_parameter", "resource", "enhanced_for_statement", "catch_formal_parameter")
_IN_A_LIST = ("formal_parameter", "resource", "spread_parameter")
_LITERALS = {
    "string_literal": "String",
    "decimal_integer_literal": "int",
    "hex_integer_literal": "int",
    "decimal_floating_point_literal": "double",
    "character_literal": "char",
    "null_literal": "null",
}
_GIVE_STRINGS = frozenset(
    {"toString", "trim", "strip", "substring", "toLowerCase", "toUpperCase", "getParameter"}
    | {"readLine", "nextLine", "getString", "getHeader", "getenv"}
)


class Variable(NamedTuple):
    name: str
    declaration: Node
    declarator: Node
    """Holds its name and its first value. For a parameter, it is the declaration."""

    @property
    def type(self) -> str:
        name = type_name(part(self.declaration, "type"))
        return f"{name}[]" if self.declarator.child_by_field_name("dimensions") else name

    @property
    def value(self) -> Node:
        return part(self.declarator, "value")

    @property
    def is_field(self) -> bool:
        return self.declaration.type in ("field_declaration", "constant_declaration")

    @property
    def is_local(self) -> bool:
        return self.declaration.type == "local_variable_declaration"

    @property
    def scope(self) -> Node:
        if self.declaration.type in ("enhanced_for_statement", "lambda_expression"):
            return self.declaration
        around = parent(self.declaration)
        in_a_list = self.declaration.type in _IN_A_LIST or around.type in (
            "switch_block_statement_group",
            "enum_body_declarations",
        )
        return parent(around) if in_a_list else around


class Unit(Source):
    def __init__(self, path: str, data: bytes) -> None:
        super().__init__(path, data, _INDEXED)

    def hit(self, rule: str, node: Node, message: str, severity: Severity | None = None) -> Hit:
        return Hit(rule, place_of(self, node), message, severity)

    def calls(self, *names: str) -> Iterator[Node]:
        return (call for name in names for call in self._calls.get(name.encode(), ()))

    @property
    def called(self) -> Iterator[str]:
        """The names of the methods that it calls."""
        return (name.decode() for name in self._calls if name)

    @cached_property
    def creations(self) -> list[tuple[str, Node]]:
        """Each `new`, with the name of its class."""
        found = self.nodes("object_creation_expression")
        return [(type_name(part(node, "type")), node) for node in found]

    @cached_property
    def comparisons(self) -> list[Node]:
        """With == or !=."""
        return [node for node in self.nodes("binary_expression") if operator(node) in ("==", "!=")]

    @cached_property
    def variables(self) -> list[Variable]:
        found = []
        for declaration in self.nodes(*_WITH_DECLARATORS, *_DECLARING):
            for declarator in declaration.children_by_field_name("declarator") or [declaration]:
                found.append(Variable(name_of(declarator), declaration, declarator))
        for declaration in self.nodes("spread_parameter", "lambda_expression"):
            names = parameters(declaration) or [part(parts(declaration)[-1], "name")]
            bare_names = (one for one in names if one.type == "identifier")
            found += (Variable(text(one), declaration, one) for one in bare_names)
        found.sort(key=_start_of)
        return found

    def variable(self, node: Node) -> Variable | None:
        """What `x` or `this.x` stands for, if this file declares it."""
        of_this = node.type == "field_access" and part(node, "object").type == "this"
        if not (of_this or node.type == "identifier"):
            return None
        name = text(part(node, "field") if of_this else node)
        locals, fields = self._declared.get(name, ((), ()))
        before = 0 if of_this else bisect_right(locals, node.start_byte, key=_start_of)
        # Java lets no local hide another, so only the nearest few can be in scope.
        nearest = reversed(locals[max(0, before - 3) : before])
        candidates = (one for some in (nearest, reversed(fields)) for one in some)
        return next((one for one in candidates if holds(one.scope, node)), None)

    def type_of(self, node: Node) -> str:
        """Empty where this file alone doesn't tell."""
        kind = (node := bare(node)).type
        if kind in _LITERALS:
            return _LITERALS[kind]
        if variable := self.variable(node):
            inferred = variable.type == "var" and variable.is_local
            if inferred and not holds(variable.declarator, node):
                return self.type_of(variable.value)
            return variable.type
        if kind in ("cast_expression", "object_creation_expression"):
            return type_name(part(node, "type"))
        if kind == "array_access":
            return self.type_of(part(node, "array")).removesuffix("[]")
        if kind == "binary_expression" and operator(node) == "+":
            # From the right, since a long sum nests to the left.
            joins = any(self.type_of(one) == "String" for one in reversed(operands(node)))
            return "String" if joins else ""
        if kind != "method_invocation":
            return ""
        if part(node, "object") is NOTHING:
            return self._results.get(name_of(node), "")
        of_a_character = part(node, "object").text == b"Character"
        return "String" if name_of(node) in _GIVE_STRINGS and not of_a_character else ""

    @cached_property
    def _calls(self) -> dict[bytes | None, list[Node]]:
        found = defaultdict(list)
        for call in self.nodes("method_invocation"):
            found[part(call, "name").text].append(call)
        return found

    @cached_property
    def _declared(self) -> dict[str, tuple[list[Variable], list[Variable]]]:
        found: dict[str, tuple[list[Variable], list[Variable]]] = defaultdict(lambda: ([], []))
        for variable in self.variables:
            locals, fields = found[variable.name]
            (fields if variable.is_field else locals).append(variable)
        return found

    @cached_property
    def _results(self) -> dict[str, str]:
        """What this file's methods return, by name, where their overloads agree."""
        found: dict[str, str] = {}
        for method in self.nodes("method_declaration"):
            name, type = name_of(method), type_name(part(method, "type"))
            found[name] = type if found.get(name, type) == type else ""
        return found


def _start_of(variable: Variable) -> int:
    return variable.declarator.start_byte


def as_unit(source: Source) -> Unit:
    assert isinstance(source, Unit)
    return source
