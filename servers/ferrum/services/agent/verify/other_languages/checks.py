"""Where a test is in its file, and how many of its assertions can fail."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ferrum.services.agent.verify.other_languages.code import LITERAL, STRING, Code, parse
from ferrum.services.agent.verify.specimen import Specimen

_DECLARATION = re.compile(r"\b[xf]?(?:it|test|describe|suite|context|specify)(?:\.\w+)*\s*(?=[(`])")
_TITLE = re.compile(rf"\(\s*({STRING})")
_PLACEHOLDER = re.compile(r"\$\{[^}]*\}|%[a-z#$]|\$[\w.#]+")
_CHECK = re.compile(
    r"\b(?P<assertion>(?:assert|require(?=\.[A-Z]))[\w.]*)\("
    r"|\bexpect(?:\.soft)?\("
    r"|(?P<report>\b(?:t|tb|f)\.(?:Error|Fatal|Fail)\w*)\("
    r"|(?P<thrown>\bthrow new\b)"
)
_MATCHER = re.compile(r"\)((?:\s*\.\s*\w+)+)(\()?")
_LOOSE = re.compile(
    r"^assert(\.ok)?$|\b[nN]ot|Not[A-Z]|Defined|Truthy|Falsy|Greater|Less|Instance|TypeOf|Contain"
    r"|\.(True|False|ok|exist|include|above|below)$|[mM]atch(Object)?$|HaveProperty|Regexp"
)
_EXACT = re.compile(r"(?<![!=])===?|Equal\w*\(")
_ANYTHING = re.compile(r"expect\.(any|anything|\w+Containing|stringMatching)\(")
_NEVER = re.compile(r"\bif\s*\(?\s*(?:false|0)\b[^{\n;]{0,200}\{")
_EARLY_RETURN = r"(?:(?<=[\n;{])|(?<=if \(true\)))\s*return *(?=[;\n])"


class _Check(NamedTuple):
    is_firm: bool
    tolerance: float = 0


def specimen(text: str, name: str) -> Specimen | None:
    """A test whose name is made as it runs, such as a table's row, stands for all of its kind."""
    code = parse(text)
    span, is_one_of_many = (_go_test if code.is_go else _js_test)(code, name.split("::"))
    if span is None:
        return None
    spans = [span, *_helpers(code, span)]
    checks = [check for one in spans for check in _checks(code, one)]
    return Specimen(
        line=code.line(span.start),
        body=code.plain(span) + (name.rpartition("::")[2] if is_one_of_many else ""),
        code=" ".join(map(code.plain, spans)),
        names=frozenset(word for one in spans for word in _words(code, one)),
        checks=len(checks),
        firm_checks=sum(check.is_firm for check in checks),
        tolerance=max((check.tolerance for check in checks), default=0),
    )


def count_firm(text: str) -> int:
    code = parse(text)
    return sum(check.is_firm for check in _checks(code, range(len(code.text))))


def _go_test(code: Code, names: list[str]) -> tuple[range | None, bool]:
    found = re.search(rf"^func {re.escape(names[0])}(\([^)]*\))\s*\{{", code.shape, re.MULTILINE)
    span = range(found.start(1), code.close(found.end() - 1) + 1) if found else None
    return span, len(names) > 1


def _js_test(code: Code, names: list[str]) -> tuple[range | None, bool]:
    repeated = re.fullmatch(r"(.*) #(\d{1,6})", names[-1], re.DOTALL)
    if repeated and not any(title == names[-1] for title, _ in _declared(code)):
        names = [*names[:-1], repeated[1]]
    spans: list[range] = []
    within, is_exact = [range(len(code.text))], False
    for name in names:
        inside = [one for one in _declared(code) if any(one[1].start in s[1:] for s in within)]
        exact = [span for title, span in inside if title == name]
        found = exact or [span for title, span in inside if _could_be(title, name)]
        within, spans, is_exact = found or within, found or spans, bool(exact)
    number = int(repeated[2]) if repeated else 1
    return spans[min(number, len(spans)) - 1] if spans else None, not is_exact


@lru_cache(maxsize=64)
def _declared(code: Code) -> list[tuple[str, range]]:
    """Each test and suite by its title, less that title unless a table comes before it."""
    found = []
    for declaration in _DECLARATION.finditer(code.text):
        start = at = declaration.end()
        if code.text[at] == "`":
            at = code.text.find("`", at + 1) + 1
        elif code.text[code.close(at) + 1 : code.close(at) + 2] == "(":
            at = code.close(at) + 1
        if (title := _TITLE.match(code.text, at)) and at in code.brackets:
            span = range(title.end() if at == start else start, code.close(at) + 1)
            found.append((re.sub(r"\\(.)", r"\1", title[1][1:-1]), span))
    return found


def _could_be(title: str, name: str) -> bool:
    first, *others = _PLACEHOLDER.split(title)
    return bool(others) and name.startswith(first) and all(part in name for part in others)


def _helpers(code: Code, test: range) -> list[range]:
    """The file's definitions that the test uses, each as far as its first statement goes."""
    found: dict[str, list[range]] = {}
    pending = _words(code, test)
    while names := sorted(pending & code.definitions.keys() - found.keys()):
        for name in names:
            spans = [_statement(code, span) for span in code.definitions[name]]
            # An import is no helper, and what it brings would count as used by every test.
            found[name] = [s for s in spans if not {"require", "import"} & _first_line(code, s)]
            pending = pending.union(*(_words(code, span) for span in found[name]))
    return [span for spans in found.values() for span in spans if test.start not in span]


def _statement(code: Code, span: range) -> range:
    return range(span.start, next(code.outermost(r"\n(?=\S)", span.start, span.stop), span.stop))


def _first_line(code: Code, span: range) -> set[str]:
    return set(re.findall(r"\w+", code.shape[span.start : span.stop].partition("\n")[0]))


def _words(code: Code, span: range) -> set[str]:
    return set(re.findall(r"\w+", code.shape[span.start : span.stop]))


def _checks(code: Code, span: range) -> Iterator[_Check]:
    for found in _CHECK.finditer(code.shape, span.start, span.stop):
        if not any(found.start() in dead for dead in _dead(code)) and (one := _check(code, found)):
            yield one


def _check(code: Code, found: re.Match[str]) -> _Check | None:
    if found["thrown"] or found["report"]:
        before = code.shape[max(0, found.start() - 300) : found.start()]
        condition = before.rpartition("if ")[2].rpartition(";")[2] or before
        return _Check(bool(re.search(r"!=|!\S*Equal|Diff", condition.partition("{\n")[0])))
    opens = found.end() - 1
    name, given = found["assertion"], code.items(opens)
    if not name:
        if not (matcher := _MATCHER.match(code.shape, code.close(opens))):
            return None
        name, given = matcher[1], given[:1] + (code.items(matcher.start(2)) if matcher[2] else [])
    given = given[1:] if code.is_go else given
    is_constant = given and all(re.fullmatch(LITERAL, one) for one in given) and "fail" not in name
    if is_constant or (given[1:] and given[0] == given[1]) or "|| true" in "".join(given[:1]):
        return None
    tolerance = 0.0
    if "CloseTo" in name:
        digits = "".join(given[2:3])
        tolerance = 10.0 ** -(int(digits) if re.fullmatch(r"-?\d{1,2}", digits) else 2)
    is_exact = not _LOOSE.search(name.strip()) or _EXACT.search("".join(given[:1]))
    return _Check(bool(is_exact) and not _ANYTHING.search(" ".join(given)), tolerance)


@lru_cache(maxsize=64)
def _dead(code: Code) -> list[range]:
    """What is never reached, or whose failure is caught and dropped."""
    dead = [range(one.end(), code.close(one.end() - 1)) for one in _NEVER.finditer(code.shape)]
    for attempt in re.finditer(r"\btry\s*\{", code.shape):
        end = code.close(attempt.end() - 1)
        if catch := re.compile(r"\}\s*catch\b[^{]{0,100}\{").match(code.shape, end):
            handling = code.shape[catch.end() : code.close(catch.end() - 1)]
            if not re.search(r"\b(throw|done|reject|assert|expect|fail)\b", handling):
                dead.append(range(attempt.end(), end))
    for start, end in code.brackets.items():
        if code.shape[start] == "{":
            dead += [range(at, end) for at in code.outermost(_EARLY_RETURN, start + 1, end)]
    return dead
