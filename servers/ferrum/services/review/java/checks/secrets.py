"""Secrets that are known by their shape, or by the name that they are given."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from tree_sitter import Node

from ferrum.core.guardrails import secrets_in
from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.source import text
from ferrum.services.review.java.syntax import (
    arguments,
    bare,
    name_of,
    part,
    parts,
    string_value,
    words,
)
from ferrum.services.review.java.unit import Unit

RULE = "hardcoded-secret"

_CUE = re.compile(r"(?i)pass|pw|secret|token|key|credential")
_MAY_NAME_ONE = {"pass", "password", "passwd", "passphrase", "pw", "pwd", "secret", "token", "key"}
_MAY_NAME_ONE |= {"apikey", "credential", "credentials"}
_SECRET_NAME = re.compile(
    r"(.* )?(pass(word|wd|phrase|code)?|pwd?|secret|credentials?|apikey|(api|access|secret|private"
    r"|signing|encryption|aes|hmac|jwt|master|licen[cs]e|account|crypto) key"
    r"|(api|access|auth|bearer|refresh|admin|bot|service|secret|session|security|webhook) token)"
    r"( (value|bytes|string|hex|base|prod(uction)?|live|dev|test|staging|default|old|new))?"
)
_ABOUT_ONE = re.compile(
    r"\b(param(eter)?|prop(erty)?|attr(ibute)?|header|field|column|label|msg|message|error|err"
    r"|env|path|url|action|type|invalid|missing|wrong|change|reset|forgot|use|pref|opt(ion)?)\b"
)
_NO_SECRET = re.compile(
    r"(?i).{0,3}|.*(\$\{|\{\{|%s|\{\d\}).*|<.*>|(.)\2*|(\w+ ){2,}.*|.*[ :=]|/.*|\w+://.*|null|none"
    r"|[a-z]+(\.[a-z_-]+)+|change.?(me|it)|your[ _-].*|true|false|\d+(\.\d+)+",
    re.DOTALL,
)
_IN_A_URL = re.compile(
    r"(?i)\w://[^\s/:@]+:(?![$%{<])[^\s/@]{3,}@|^jdbc:.*[?&;]p(assword|wd)=(?![$%{<])[^&;\s]{3,}"
)
_MAY_HAVE_A_SHAPE = re.compile(rb"""[\w+/-]{20}|://|jdbc:""")
_NAMES_A_SETTING = re.compile(r"[A-Z_]+|[a-z]+([._-][a-z]+)+")
_TAKE_A_DEFAULT = {"getOrDefault": 2, "getProperty": 2, "requireNonNullElse": 2, "orElse": 1}
_CONVERSIONS = ("toCharArray", "getBytes")


def _hardcoded(unit: Unit) -> Iterator[Hit]:
    found: dict[Node, str] = {}
    for name, value in _named_values(unit):
        for literal in _may_be(value):
            if is_a_secret(name, _spelled(literal)):
                found[literal] = f"The value of `{name}` is a secret that is written in the code."
    for literal, kind in _shaped(unit):
        found[literal] = f"This string holds {kind}."
    for literal, message in found.items():
        yield replace(unit.hit(RULE, literal, message), secret=True)


def doubtful_literals(unit: Unit) -> Iterator[Node]:
    """All that may be a secret, of which only the likely ones are findings."""
    yield from (literal for literal, _ in _shaped(unit))
    for name, value in _named_values(unit):
        if _MAY_NAME_ONE.intersection(words(name)):
            for literal in unit.nodes("string_literal", "array_initializer", within=value):
                spelled = _spelled(literal)
                if not (_only_names_it(name, spelled) or _NAMES_A_SETTING.fullmatch(spelled)):
                    yield literal


def _shaped(unit: Unit) -> Iterator[tuple[Node, str]]:
    for literal in unit.nodes("string_literal"):
        if _MAY_HAVE_A_SHAPE.search(literal.text or b""):
            value = string_value(literal)
            if secret := next(secrets_in(value), None):
                yield literal, secret.kind
            elif _IN_A_URL.search(value[:2000]):
                yield literal, "an address with a password in it"


def _named_values(unit: Unit) -> Iterator[tuple[str, Node]]:
    yield from ((one.name, one.value) for one in unit.variables if _has_cue(one.name))
    for assignment in unit.nodes("assignment_expression"):
        if _has_cue(name := text(part(assignment, "left"))):
            yield name.rpartition(".")[2], part(assignment, "right")
    for call in unit.calls("equals", "equalsIgnoreCase"):
        for one, other in zip([part(call, "object")], arguments(call), strict=False):
            if other.type == "string_literal":
                yield _name_in(one), other
            elif one.type == "string_literal":
                yield _name_in(other), one


def _may_be(value: Node) -> Iterator[Node]:
    """The literals that an expression can come out as."""
    kind, name = (value := bare(value)).type, name_of(value)
    if kind == "string_literal" or (kind == "array_initializer" and _spelled(value)):
        yield value
    elif kind == "ternary_expression":
        yield from _may_be(part(value, "consequence"))
        yield from _may_be(part(value, "alternative"))
    elif kind == "array_creation_expression" or name in _CONVERSIONS:
        yield from _may_be(part(value, "object" if name else "value"))
    elif name in _TAKE_A_DEFAULT and len(given := arguments(value)) == _TAKE_A_DEFAULT[name]:
        yield from _may_be(given[-1])


def _spelled(literal: Node) -> str:
    if literal.type == "string_literal":
        return string_value(literal)
    return "".join(string_value(one) for one in parts(literal) if one.type == "character_literal")


def _name_in(node: Node) -> str:
    """`password` for `password`, `user.getPassword()` and `request.getParameter("password")`."""
    if node.type != "method_invocation":
        return text(node) if node.type == "identifier" else ""
    given = arguments(node)
    return string_value(given[0]) if given and given[0].type == "string_literal" else name_of(node)


def is_a_secret(name: str, value: str) -> bool:
    about_one = not _names_one(name) or _ABOUT_ONE.search(" ".join(words(name)))
    return not (about_one or _NO_SECRET.fullmatch(value[:500]) or _only_names_it(name, value))


@lru_cache(maxsize=16384)
def _has_cue(name: str) -> bool:
    return bool(_CUE.search(name))


def _names_one(name: str) -> bool:
    return bool(_CUE.search(name) and _SECRET_NAME.fullmatch(" ".join(words(name))))


def _only_names_it(name: str, value: str) -> bool:
    """As in `API_KEY = "X-Api-Key"`."""
    is_words = re.fullmatch(r"[A-Za-z_.-]*", value)
    return not value or bool(is_words and words(value)[-1:] == words(name)[-1:])


CHECKS = (_hardcoded,)
