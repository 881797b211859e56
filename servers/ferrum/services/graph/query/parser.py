"""From a query's text to its syntax tree, or to the place where it goes wrong."""

from collections.abc import Collection
from functools import cache
from importlib import resources
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.exceptions import VisitError

from ferrum.client import LimitExceededError
from ferrum.services.graph.query.builder import Builder
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.syntax import Query
from ferrum.services.graph.query.tokens import MAX_DEPTH, Tokens

MAX_LENGTH = 100_000

_WRITING = {"create", "delete", "detach", "merge", "remove", "set"}
_NO_INDEXES = "INDEX is not supported, or needed: every label and node property is indexed"
_UNSUPPORTED = {
    "allshortestpaths": "allShortestPaths is not supported; match a path and ORDER BY length(p)",
    "shortestpath": "shortestPath is not supported; match a path, ORDER BY length(p) and LIMIT 1",
    "call": "CALL is not supported: there are no procedures, and subqueries are EXISTS { … }, "
    "COUNT { … } and COLLECT { … }",
    "foreach": "FOREACH is not supported; use UNWIND",
    "group": "GROUP BY is not supported, or needed: rows are grouped by the columns that aren't "
    "aggregates",
    "having": "HAVING is not supported; aggregate in a WITH, and add WHERE",
    "index": _NO_INDEXES,
    "like": "LIKE is not supported; use STARTS WITH, ENDS WITH, CONTAINS or =~",
    "load": "LOAD CSV is not supported; UNWIND a parameter that holds the rows",
    "nulls": "NULLS is not supported; ORDER BY x IS NULL, x",
    "offset": "OFFSET is not supported; write SKIP",
    "use": "USE is not supported; name the graph beside the query",
    "!=": "!= is not supported; write <>",
    **{
        word: f"{word.upper()} is not supported"
        for word in ("constraint", "drop", "explain", "profile", "shortest", "show", "using")
    },
}
_UNSUPPORTED_PAIRS = {
    ("not", "in"): "NOT IN is not supported; write NOT x IN list",
    ("=", "="): "== is not supported; write =",
    ("|", "|"): "|| is not supported; + joins strings and lists",
    (":", ":"): "tests of a type with :: are not supported",
}
_LABEL_EXPRESSIONS = "label expressions are not supported; write WHERE n:A OR NOT n:B"
_WAYS_TO_WRITE = "graph_write (--write in a shell, write() in Python)"
_MAX_EXPECTED = 6


def parse(text: str, *, writes: bool) -> Query:
    if "\0" in text:
        message = r"a query can't hold NUL; in a string, write \u0000"
        raise QueryError(Reason.UNEXPECTED_SYNTAX, message, text.index("\0"))
    if len(text) > MAX_LENGTH:
        raise LimitExceededError(
            f"the query is over {MAX_LENGTH:,} characters; pass its data as parameters",
            field="query",
        )
    tree = _tree(text, "write" if writes else "read")
    _check_depth(tree)
    try:
        query: Query = Builder(text).transform(tree)
    except VisitError as error:
        raise error.orig_exc from None
    return query


@cache
def _lark() -> Lark:
    grammar = resources.files(__package__).joinpath("grammar.lark").read_text()
    return Lark(
        grammar, start=["read", "write"], parser="lalr", lexer="basic", propagate_positions=True
    )


def _tree(text: str, start: str) -> Tree[Token]:
    parser: Any = _lark().parse_interactive(text, start=start)
    try:
        # The parser's own lexer, since `Lark.lex` builds a new one for every text.
        tokens = Tokens(parser.lexer_thread.lex(parser.parser_state))
    except UnexpectedCharacters as error:
        raise _stray_character(text, error.pos_in_stream or 0) from None
    index = 0
    try:
        for index in range(len(tokens.all)):
            parser.feed_token(tokens.choose(index, parser.choices()))
        index = len(tokens.all)
        tree: Tree[Token] = parser.feed_eof()
    except UnexpectedToken:
        at = tokens.all[index].start_pos if index < len(tokens.all) else len(text.rstrip())
        reason, message = _diagnosis(tokens, index, parser.accepts(), start)
        raise QueryError(reason, message, at) from None
    return tree


def _stray_character(text: str, at: int) -> QueryError:
    character = text[at]
    if character in "'\"`":
        return QueryError(Reason.UNEXPECTED_SYNTAX, f"this {character} is never closed", at)
    if character == "/":
        return QueryError(Reason.UNEXPECTED_SYNTAX, "this comment is never closed", at)
    if character in "!&":
        message = _UNSUPPORTED.get(text[at : at + 2], _LABEL_EXPRESSIONS)
        return QueryError(Reason.UNSUPPORTED, message, at)
    reason = Reason.UNEXPECTED_SYNTAX if character.isascii() else Reason.INVALID_UNICODE_CHARACTER
    return QueryError(reason, f"the character {character!r} can only be part of a string", at)


def _diagnosis(
    tokens: Tokens, index: int, expected: Collection[str], start: str
) -> tuple[Reason, str]:
    found, previous = tokens.text(index), tokens.text(index - 1)
    if found in _WRITING and "UNION" in expected:
        if start == "read" and "$END" in expected:
            message = f"{found.upper()} writes, and this call only reads; use {_WAYS_TO_WRITE}"
        else:
            message = f"{found.upper()} writes, which a subquery can't"
        return Reason.INVALID_CLAUSE_COMPOSITION, message
    # A word that begins a pattern is taken for a path's name, so the fault shows after it.
    named = previous if set(expected) == {"EQUAL"} else found
    if named in _UNSUPPORTED:
        return Reason.UNSUPPORTED, _UNSUPPORTED[named]
    for pair in ((previous, found), (found, tokens.text(index + 1))):
        if pair in _UNSUPPORTED_PAIRS:
            return Reason.UNSUPPORTED, _UNSUPPORTED_PAIRS[pair]
    if found in _WRITING and start == "read" and not index:
        return _diagnosis(tokens, index, ("UNION", "$END"), start)
    if found == "|" and tokens.text(index - 2) == ":":
        return Reason.UNSUPPORTED, _LABEL_EXPRESSIONS
    if found == "where" and {"LBRACE", "PARAMETER"} <= set(expected):
        return Reason.UNSUPPORTED, "WHERE inside a pattern is not supported; put it after the MATCH"
    if found in ("{", "+", "*") and previous in ("-", ">"):
        return Reason.UNSUPPORTED, "quantified patterns are not supported; write -[*1..3]->"
    if previous == ";":
        return Reason.UNSUPPORTED, "several statements in one call are not supported"
    what = f"found {str(tokens.all[index])[:40]!r}" if found else "the query ends"
    return Reason.UNEXPECTED_SYNTAX, f"syntax error: {what}{_wanted(expected)}"


def _wanted(expected: Collection[str]) -> str:
    if "NUMBER" in expected and "STRING" in expected:
        return " where a value is due"
    if "UNWIND" in expected and "$END" not in expected and "RBRACE" not in expected:
        return " where a clause such as MATCH or RETURN is due"
    words = {"NAME": "a name", "NUMBER": "a number", "PARAMETER": "a parameter"}
    words |= {t.name: t.pattern.value.upper() for t in _lark().terminals if t.name not in words}
    shown = sorted(words[name] for name in expected if name in words)
    if len(shown) > _MAX_EXPECTED:
        shown = [word for word in shown if word in (")", "]", "}", "THEN", "END")]
    return f" where {' or '.join(shown)} is due" if shown else ""


def _check_depth(tree: Tree[Token]) -> None:
    # Later passes recurse over the tree, of which the clauses take a few levels.
    level = [tree]
    for _ in range(MAX_DEPTH + 20):
        level = [child for one in level for child in one.children if isinstance(child, Tree)]
        if not level:
            return
    raise LimitExceededError(
        f"the query nests expressions more than {MAX_DEPTH} deep; split it with WITH", field="query"
    )
