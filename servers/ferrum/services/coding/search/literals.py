"""The plain strings that every match of a regular expression must contain.

Looking for a string is many times faster than running an expression, so most files are ruled out
by this alone.
"""

# `re` has no public way to a pattern's tree. The tests check this reading against `re` itself.
from re import IGNORECASE, _parser  # type: ignore[attr-defined, unused-ignore]
from typing import Any

Clue = list[str]
"""Strings of which a matching line holds at least one."""


def find_clues(pattern: str, flags: int) -> tuple[list[Clue], bool]:
    """The clues, most telling first, and whether they are to be sought in `fold`ed text."""
    tree = _parser.parse(pattern, flags)
    folded = bool(tree.state.flags & IGNORECASE)
    return sorted(_clues(tree, folded), key=_strength, reverse=True), folded


def fold(text: str) -> str:
    """The text, at the same length, with whatever `re` takes for an ASCII letter in lower case."""
    return text.replace("\u0130", "i").replace("\u0131", "i").replace("\u017f", "s").lower()


def _clues(tree: Any, folded: bool) -> list[Clue]:
    clues: list[Clue] = []
    run = ""
    for operation, argument in tree:
        if operation is _parser.LITERAL and (argument < 128 or not folded):
            run += chr(argument).lower() if folded else chr(argument)
            continue
        clues += [[run]] if run else []
        clues += _inner_clues(operation, argument, folded)
        run = ""
    return [*clues, [run]] if run else clues


def _inner_clues(operation: Any, argument: Any, folded: bool) -> list[Clue]:
    if operation is _parser.SUBPATTERN:
        _, added_flags, _, inner = argument
        return [] if added_flags & IGNORECASE and not folded else _clues(inner, folded)
    if operation in (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT):
        least, _, inner = argument
        return _clues(inner, folded) if least else []
    if operation is _parser.BRANCH:
        branches = [_clues(branch, folded) for branch in argument[1]]
        if all(branches):
            return [[text for clues in branches for text in max(clues, key=_strength)]]
    return []


def _strength(clue: Clue) -> int:
    return min(map(len, clue))
