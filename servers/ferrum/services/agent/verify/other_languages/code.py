"""A file's text without its comments, and where its brackets close."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".go")
QUOTED = r"""(?:"(?>[^"\\\n]|\\.)*+"|'(?>[^'\\\n]|\\.)*+')"""
STRING = rf"(?:{QUOTED}|`[^`]*+`)"
LITERAL = rf"(?:{STRING}|(?<![\w.])-?\d+(?:\.\d+)?\b|\btrue\b|\bfalse\b)"

_COMMENT = r"(?P<comment>//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))"
_GO_TOKEN = re.compile(rf"{_COMMENT}|{STRING}")
_JS_TOKEN = re.compile(
    rf"{_COMMENT}|{QUOTED}|`(?>[^`\\]|\\[\s\S])*+`"
    # A slash begins a regular expression where it can't divide.
    r"|(?:(?<=[(,=:\[!&|?])|(?<=[(,=:\[!&|?>n] ))"
    r"/(?![*/ ])(?>[^/\\\n\[]|\\.|\[[^\]\n]*+\]){1,500}+/"
)
_DEFINITION = re.compile(
    r"^(?:export +)?(?:default +)?(?:async +|abstract +)?"
    r"(?:(?:function\*?|class|const|let|var|type|interface|enum|func(?: \([^)\n]*\))?) +"
    r"|(?:module\.)?exports\.)(\w+)",
    re.MULTILINE,
)


class Code:
    """`text` and `shape` have every character at its place in the file."""

    def __init__(self, source: str) -> None:
        self.is_go = bool(re.search(r"^package \w+", source, re.MULTILINE))
        token = _GO_TOKEN if self.is_go else _JS_TOKEN
        self.text = token.sub(lambda it: _blank(it[0]) if it["comment"] else it[0], source)
        self.shape = token.sub(
            lambda it: _blank(it[0]) if it["comment"] else f'"{_blank(it[0][2:])}"', source
        )
        """Without what is in its strings."""

    @cached_property
    def brackets(self) -> dict[int, int]:
        """Where each one that opens is closed."""
        pairs, opened = {}, []
        for bracket in re.finditer(r"[][(){}]", self.shape):
            if bracket[0] in "([{":
                opened.append(bracket.start())
            elif opened:
                pairs[opened.pop()] = bracket.start()
        return pairs

    def close(self, at: int) -> int:
        return self.brackets.get(at, len(self.text))

    def items(self, at: int) -> list[str]:
        """What the commas part in the bracket that opens at `at`."""
        found, start, end = [], at + 1, self.close(at)
        for place in (*self.outermost(",", start, end), end):
            found.append(" ".join(self.text[start:place].split()))
            start = place + 1
        return list(filter(None, found))

    def outermost(self, pattern: str, start: int, end: int) -> Iterator[int]:
        """Where the pattern is found outside any bracket that opens after `start`."""
        search = re.compile(rf"(?P<opens>[([{{])|{pattern}").search
        while found := search(self.shape, start, end):
            start = self.close(found.start()) + 1 if found["opens"] else found.end()
            if not found["opens"]:
                yield found.start()

    def line(self, at: int) -> int:
        return self.text.count("\n", 0, at) + 1

    @cached_property
    def definitions(self) -> dict[str, list[range]]:
        """Each runs to the start of the next. What precedes the first has no name."""
        starts = [("", 0), *((one[1], one.start()) for one in _DEFINITION.finditer(self.shape))]
        ends = [*(start for _, start in starts[1:]), len(self.text)]
        found: dict[str, list[range]] = {}
        for (name, start), end in zip(starts, ends, strict=True):
            found.setdefault(name, []).append(range(start, end))
        return found

    def plain(self, span: range) -> str:
        """In a form that a formatter doesn't change."""
        words = re.findall(r"\w+|[^\s;]", self.text[span.start : span.stop].replace("'", '"'))
        return re.sub(r", (?=[])}])", "", " ".join(words))


@lru_cache(maxsize=64)
def parse(source: str) -> Code:
    return Code(source)


def definitions(text: str) -> dict[str, str]:
    code = parse(text)
    return {name: " ".join(map(code.plain, spans)) for name, spans in code.definitions.items()}


def values(code: str) -> frozenset[str]:
    return frozenset(one[1:-1] if one[0] in "'\"`" else one for one in re.findall(LITERAL, code))


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)
