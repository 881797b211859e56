"""Source code in any language, divided by its indentation and the look of its definitions."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ferrum.services.knowledge.chunks import Line, Section, is_short, numbered

_MAX_DEPTH = 3
_MAX_LINE = 200
_MODIFIERS = (
    r"(?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|internal|static|final|abstract"
    r"|async|unsafe|local|open|override|sealed|data|typedef|declare)\s+)*"
)
_KEYWORDS = (
    "def|defp|defmodule|class|function|func|fun|fn|sub|struct|enum|union|interface|trait|impl"
    "|type|module|mod|namespace|object|message|service"
)
_DEFINITIONS = tuple(
    map(
        re.compile,
        (
            rf"{_MODIFIERS}(?:{_KEYWORDS})\b(?:<[^>]*>|\*)?\s+(?:\([^)]*\)\s*)?([\w$.]+)",
            rf"{_MODIFIERS}(?:const|let|var)\s+([\w$]+)[^=]*=.*(?:=>|\bfunction\b)",
            # As in C, Java and the shell: a name, its parameters, and a body.
            r"(?!(?:if|else|for|while|switch|catch|return|with|do|try|new)\b)"
            r"(?:[\w:<>,*&\[\]]+\s+)*[*&]*([\w:~]+)\s*\([^;]*\{$",
        ),
    )
)
_PREAMBLE = ("#", "//", "/*", "*", "@", "--", "[", "template")


def code(text: str) -> Iterator[Section]:
    return _divide(numbered(text), ())


def _divide(lines: Sequence[Line], titles: tuple[str, ...]) -> Iterator[Section]:
    """A section for each outermost definition, and so on within those that are too long."""
    found = [] if len(titles) == _MAX_DEPTH or is_short(lines) else list(_definitions(lines))
    if titles:
        found = found[1:]  # the definition that these lines are
    if not found:
        yield Section(lines, titles, code=True)
        return
    outermost = min(indent for _, indent, _ in found)
    starts = [
        (_with_preamble(lines, at), name) for at, indent, name in found if indent == outermost
    ]
    yield Section(lines[: starts[0][0]], titles, code=True)
    for (start, name), (end, _) in pairwise([*starts, (len(lines), "")]):
        yield from _divide(lines[start:end], (*titles, name))


def _definitions(lines: Sequence[Line]) -> Iterator[tuple[int, int, str]]:
    """The position, indentation and name of each."""
    for position, (line, following) in enumerate(pairwise([*lines, Line(0, "")])):
        text = line.text.strip() + ("{" if following.text.strip() == "{" else "")
        if len(text) > _MAX_LINE or text.startswith(_PREAMBLE) or text.count(")") > text.count("("):
            continue
        if found := next(filter(None, (pattern.match(text) for pattern in _DEFINITIONS)), None):
            yield position, len(line.text) - len(line.text.lstrip()), found[1]


def _with_preamble(lines: Sequence[Line], position: int) -> int:
    """Comments and decorators belong to the definition below them."""
    while position and lines[position - 1].text.lstrip().startswith(_PREAMBLE):
        position -= 1
    return position
