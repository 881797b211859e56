"""The choices between tokens that one token of look-ahead can't make."""

from collections.abc import Container, Iterable

from lark import Token

from ferrum.client import LimitExceededError

MAX_DEPTH = 100

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TO_THE_NEXT_NODE = (")", "<", "-", "[", "-", ">", "(")
_OPTIONAL_SIGNS = ("<", "[", ">")
_QUANTIFIERS = {"all", "any", "none", "single"}
# Any other keyword can be a variable. Where a value is due, these mean that it was left out.
_NEVER_VARIABLES = {"AND", "AS", "CREATE", "DELETE", "MATCH", "MERGE", "OR", "RETURN", "WHERE"}


class Tokens:
    def __init__(self, tokens: Iterable[Token]) -> None:
        self.all = _with_namespaces_joined(tokens)
        self._closers: dict[int, int] = {}
        open_: list[int] = []
        for index, token in enumerate(self.all):
            if token in _CLOSERS:
                open_.append(index)
                if len(open_) > MAX_DEPTH:
                    raise LimitExceededError(
                        f"the query nests brackets more than {MAX_DEPTH} deep", field="query"
                    )
            elif open_ and token == _CLOSERS[self.all[open_[-1]]]:
                self._closers[open_.pop()] = index

    def choose(self, index: int, accepted: Container[str]) -> Token:
        """The token at `index`, as the kind that fits where the parser is."""
        token = self.all[index]
        kind = self._special(index)
        if kind not in accepted:
            kind = token.type
            left_out = "NUMBER" in accepted and kind in _NEVER_VARIABLES
            if kind not in accepted and _is_word(token) and not left_out:
                kind = "NAME"
        return token.update(type=kind)

    def text(self, index: int) -> str:
        return self.all[index].lower() if 0 <= index < len(self.all) else ""

    def _special(self, index: int) -> str:
        text, following = self.text(index), self.text(index + 1)
        if self._opens_pattern(index):
            return "_PATTERN_OPEN"
        if not _is_word(text):
            return ""
        if following == "in" and not self._is_first_of_several(index):
            return "LOOP_NAME"
        if following == "=" and self.text(index - 1) == "[" and self._opens_pattern(index + 2):
            return "PATH_NAME"
        if following == "(" and text in _QUANTIFIERS:
            return "QUANTIFIER"
        if following == "(" and text == "reduce":
            return "_REDUCE"
        return "SUBQUERY" if following == "{" and text in ("exists", "count", "collect") else ""

    def _opens_pattern(self, index: int) -> bool:
        """`(a)-->(b)` does, and `(a) - (b)` doesn't."""
        if self.text(index) != "(":
            return False
        index += 2 if _is_word(self.text(index + 1)) else 1
        while self.text(index) == ":":
            index += 2
        if self.text(index).startswith(("{", "$")):
            index = self._after(index)
        for sign in _TO_THE_NEXT_NODE:
            if self.text(index) == sign:
                index = self._after(index)
            elif sign not in _OPTIONAL_SIGNS:
                return False
        return True

    def _is_first_of_several(self, index: int) -> bool:
        """`[a IN b, c]` is a plain list."""
        if self.text(index - 1) != "[":
            return False
        end = self._after(index - 1)
        while index < end and self.text(index) != ",":
            index = self._after(index)
        return index < end

    def _after(self, index: int) -> int:
        return self._closers.get(index, index) + 1


def _is_word(text: str) -> bool:
    return text[:1].isidentifier() or text.startswith("`")


def _with_namespaces_joined(tokens: Iterable[Token]) -> list[Token]:
    """`a.b.c(` calls one function."""
    joined: list[Token] = []
    for token in tokens:
        while token == "(" and len(joined) > 2 and joined[-2] == "." and _is_word(joined[-3]):
            joined[-3:] = [joined[-3].update("NAME", "".join(joined[-3:]))]
        joined.append(token)
    return joined
