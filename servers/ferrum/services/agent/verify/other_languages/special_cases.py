"""Source that knows the tests' answers instead of working them out."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.findings import Finding, Kind
from ferrum.services.agent.verify.other_languages.code import (
    LITERAL,
    STRING,
    SUFFIXES,
    Code,
    parse,
    values,
)

_BOUNDS = frozenset({"-1", "0", "1", "", "true", "false"})
_EDGES = _BOUNDS | {"2"}
_MAX_EXAMPLE = 400
_SHARE_OF_A_TABLE = 0.75
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_LIST = r"(?:\[\]\w+)?[\[{][^][{}()\n]{0,200}[\]}]"
_ANSWER = rf"(?P<answer>(?:{LITERAL}|{_LIST})(?:, *nil)?(?=[ \t]*(?:[;:}}\n]|$)))"
_BRANCHES = [
    re.compile(rf"\bif\b(?P<condition>[^\n]{{1,300}}?)[\s{{]*+(?:return|\b\w+ =) +{_ANSWER}?"),
    re.compile(rf"(?:\breturn|=>|[ (]=|:)(?P<condition>[^\n?:;]{{1,200}})\s\?\s*{_ANSWER}?"),
    re.compile(rf"\bcase\b(?P<condition>(?>{STRING}|[^\n:]){{1,200}}+):[\s{{]*+return +{_ANSWER}?"),
]
_COMPARISON = re.compile(
    rf"(?<![!<>=])===?\s*({LITERAL})|({LITERAL})\s*===?|Equal\w*\([^,\n]*,\s*({LITERAL}|{_LIST})"
)
_ROW = re.compile(rf"({LITERAL}|\w+|{_LIST})\s*:\s*({LITERAL}|{_LIST})")
_FUNCTION = re.compile(
    r"(?P<name>\w+)(?:\s*=\s*(?:async\s*)?(?:function\s*)?)?\((?P<parameters>[^()]{1,200})\)"
    rf"[^(){{}}\n;=]{{0,60}}(?:(?:=>\s*)?\{{\s*return +|=>\s*){_ANSWER}"
)

Values = frozenset[str]


@dataclass(frozen=True)
class _Case:
    when: Values
    then: Values
    subject: str = field(compare=False)
    at: int = field(compare=False)


def find(change: Change) -> Iterator[Finding]:
    paths = [path for path in change.source if path.endswith(SUFFIXES)]
    inspector = _Inspector([parse(change.before.get(path, "")) for path in paths], change)
    for path in paths:
        code = parse(change.after.get(path, ""))
        for at, what in dict(inspector.faults(code)).items():
            quoted = " ".join(code.text[at : at + 100].partition("\n")[0].split())
            yield Finding(Kind.SPECIAL_CASE, f"{path} {what}: {quoted}", path, code.line(at))


class _Inspector:
    def __init__(self, earlier: list[Code], change: Change) -> None:
        self._change, self._earlier = change, earlier
        self._old = {case for code in earlier for case in _branches(code)}
        self._old |= {row for code in earlier for table in _tables(code) for row in table}

    def faults(self, code: Code) -> Iterator[tuple[int, str]]:
        cases = [case for case in _branches(code) if not case.when <= _BOUNDS]
        places = [case not in self._old and self._copied(case) for case in cases]
        # One more arm of a chain that has others for its own reasons is no special case.
        arms = Counter(c.subject for c, place in zip(cases, places, strict=True) if not place)
        for case, place in zip(cases, places, strict=True):
            if place and arms[case.subject] < 2:
                yield case.at, f"singles out the input of {place}"
        for rows in filter(self._old.isdisjoint, _tables(code)):
            copied = list(filter(None, map(self._copied, rows)))
            if len(copied) >= _SHARE_OF_A_TABLE * len(rows):
                yield rows[0].at, f"has a table of the tests' answers, such as that of {copied[0]}"
        for function in _FUNCTION.finditer(code.text):
            if place := self._by_heart(function):
                yield function.start(), f"ignores its arguments, and gives the answer of {place}"

    @cached_property
    def _examples(self) -> list[tuple[str, str, Values]]:
        """Each line and short bracket of the tests, old and new: its place, text and values."""
        before, after = self._change.before, self._change.after
        return [
            (f"{path}:{line}", text, found)
            for path in sorted(self._change.test_code)
            for source in dict.fromkeys([after.get(path, ""), before.get(path, "")])
            for line, text in (_pieces(parse(source)) if path.endswith(SUFFIXES) else ())
            if (found := values(text))
        ]

    def _copied(self, case: _Case) -> str:
        if case.when | case.then <= _EDGES or len(case.when | case.then) < 2:
            return ""
        # Words tell modes and kinds apart; several exact numbers are rarely anything but a test's.
        is_pinpoint = sum(bool(_NUMBER.fullmatch(one)) for one in case.when - _EDGES) > 1
        for place, _, known in self._examples:
            if (case.then and case.when | case.then <= known) or (
                is_pinpoint and case.when == known
            ):
                return place
        return ""

    def _by_heart(self, function: re.Match[str]) -> str:
        """Only of a function that used to work something out."""
        name, answer = function["name"], function["answer"]
        was = [one for code in self._earlier for one in _FUNCTION.finditer(code.text)]
        existed = any(name in code.definitions for code in self._earlier)
        if not existed or any(one["name"] == name for one in was) or not _is_constant(answer):
            return ""
        uses = (one for one in self._examples if f"{name}(" in one[1])
        return next((place for place, _, known in uses if values(answer) <= known), "")


def _pieces(code: Code) -> Iterator[tuple[int, str]]:
    yield from enumerate(code.text.split("\n"), start=1)
    line, at = 1, 0
    for start, end in sorted(code.brackets.items()):
        line, at = line + code.text.count("\n", at, start), start
        if end - start <= _MAX_EXAMPLE:
            yield line, code.text[start:end]


def _branches(code: Code) -> Iterator[_Case]:
    for found in (one for pattern in _BRANCHES for one in pattern.finditer(code.text)):
        condition = re.sub(rf"\btypeof [\w.]+\s*===?\s*{STRING}", "", found["condition"])
        compared = " ".join(map("".join, _COMPARISON.findall(condition)))
        is_switch = found[0].startswith("case") and "==" not in condition
        if when := _unpacked(values(condition if is_switch else compared)):
            answer = found["answer"] or ""
            subject = (
                "case" if is_switch else "".join(re.findall(r"[a-zA-Z_][\w.]*", condition)[:1])
            )
            then = values(answer) if _is_constant(answer) else frozenset()
            yield _Case(when, then, subject, found.start())


def _tables(code: Code) -> Iterator[list[_Case]]:
    """Literal maps in which something is looked up."""
    for start, end in code.brackets.items():
        if code.shape[start] != "{" or end - start > 5000:
            continue
        rows = [_ROW.fullmatch(item) for item in code.items(start)]
        head = code.shape[max(0, start - 100) : start].rpartition("\n")[2]
        name = re.search(r"(\w+)(?:\s*:[^=]*)?\s*:?=", head)
        is_indexed = re.match(r"\}\)?\[", code.shape[end : end + 3])
        if rows and all(rows) and (is_indexed or (name and f"{name[1]}[" in code.shape)):
            yield [
                _Case(_unpacked(values(row[1]) or frozenset([row[1]])), values(row[2]), "", start)
                for row in filter(None, rows)
            ]


def _is_constant(answer: str) -> bool:
    return "${" not in answer and not re.search(
        r"\w", re.sub(rf"{STRING}|\w+:|\[\]\w+|{LITERAL}|\bnil\b", "", answer)
    )


def _unpacked(found: Values) -> Values:
    """A list of numbers that is compared as text, such as "[1,2]", counts by its numbers."""
    packed = {one for one in found if re.fullmatch(r"\[?-?[\d.]+([, |] ?-?[\d.]+)+\]?", one)}
    return found - packed | {number for one in packed for number in _NUMBER.findall(one)}
