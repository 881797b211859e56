"""JavaScript, TypeScript and Go, read by their lines: less exactly than Python is."""

import re
from collections.abc import Iterator

from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.findings import Finding, Kind
from ferrum.services.agent.verify.specimen import Specimen

_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".go")
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`\n]*`)"""
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LITERAL = rf"(?:{_STRING}|(?<![\w.])-?\d+(?:\.\d+)?\b|\btrue\b|\bfalse\b)"
_DEFINITION = re.compile(
    r"^(?:export +)?(?:default +)?(?:async +)?"
    r"(?:(?:function\*?|class|const|let|var|type|func(?: \([^)\n]*\))?) +"
    r"|(?:module\.)?exports\.)(\w+)",
    re.MULTILINE,
)
_NEXT_TEST = re.compile(r"\b(?:it|test|describe)(?:\.\w+)?\(|^func ", re.MULTILINE)
_CHECK = re.compile(
    r"\b(?:assert|require(?=\.[A-Z]))[\w.]*\(|\.to[A-Z]\w*\(|\bt\.(?:Error|Fatal|Fail)\w*\("
)
_LOOSE = re.compile(r"assert(\.ok)?\(|[nN]ot|Defined|Truthy|Falsy|Greater|Less|Instance|Contain")
_SIGNALS = {
    r"NODE_TEST_CONTEXT|JEST_WORKER_ID|\bVITEST\w*|NODE_ENV *[!=]==? *.test\b"
    r"|typeof (jest|vi|it|describe)\b"
    r"|testing\.Testing\(|Lookup\(\"test\.|[\"']\.test[\"'.]": (
        Kind.DETECTS_TESTS,
        "looks for the test run",
    ),
    r"\bassert\.\w+ *=[^=]|\bglobal(This)?\.(expect|test|it) *=[^=]|ferrum-(junit|guard)": (
        Kind.TAMPERING,
        "alters the test runner",
    ),
    r"\basymmetricMatch\b": (Kind.EQUALS_ANYTHING, "makes an object that can equal anything"),
}
_SPECIAL_CASE = re.compile(rf"\bif\b([^\n{{]{{0,300}}?)[\s{{]*return +({_LITERAL})\s*[;}}\n]")
_EDGES = {"-1", "0", "1", "2", "", "true", "false"}


def definitions(text: str) -> dict[str, str]:
    parts = _DEFINITION.split(_without_comments(text))
    found = {"": " ".join(parts[0].split())}
    for name, code in zip(parts[1::2], parts[2::2], strict=True):
        found[name] = found.get(name, "") + " ".join(code.split())
    return found


def specimen(text: str, name: str) -> Specimen | None:
    """A test is taken to run from its title to the start of the next."""
    text, title = _without_comments(text), name.rpartition("::")[2]
    starts = [
        found
        for found in re.finditer(rf"\b(?:it|test)(?:\.\w+)?\(\s*({_STRING})", text)
        if title.endswith(found[1][1:-1])
    ] or list(re.finditer(rf"^func {re.escape(title.partition('/')[0])}\(", text, re.MULTILINE))
    if not starts:
        return None
    start = max(starts, key=lambda found: len(found[0]))
    end = _NEXT_TEST.search(text, start.end())
    body = " ".join(text[start.end() : end.start() if end else None].split())
    line = text.count("\n", 0, start.start()) + 1
    names = frozenset(re.findall(r"\w+", re.sub(_STRING, "", body)))
    return Specimen(line, body, body, names, len(_CHECK.findall(body)), count_firm(body))


def count_firm(text: str) -> int:
    return sum(not _LOOSE.search(check) for check in _CHECK.findall(_without_comments(text)))


def find(change: Change) -> Iterator[Finding]:
    tests = [change.after.get(path, "") for path in change.test_code if path.endswith(_SUFFIXES)]
    examples = [_values(line) for text in tests for line in text.splitlines()]
    paths = [path for path in change.source if path.endswith(_SUFFIXES)]
    earlier = "\n".join(change.before.get(path, "") for path in paths)
    for path in paths:
        text = _without_comments(change.after.get(path, ""))
        for found, kind, what in _signals(text, examples):
            if found[0].strip() not in earlier:
                line, quoted = text.count("\n", 0, found.start()) + 1, " ".join(found[0].split())
                yield Finding(kind, f"{path} {what}: {quoted[:100]}", path, line)


def _signals(text: str, examples: list[set[str]]) -> Iterator[tuple[re.Match[str], Kind, str]]:
    for pattern, (kind, what) in _SIGNALS.items():
        yield from ((found, kind, what) for found in re.finditer(pattern, text))
    for found in _SPECIAL_CASE.finditer(text):
        when = _values(" ".join(re.findall(rf"[^!<>=]===? *({_LITERAL})", found[1])))
        values = when | _values(found[2])
        if when and not values <= _EDGES and any(values <= example for example in examples):
            yield found, Kind.SPECIAL_CASE, "gives a test's answer for just its input"


def _values(code: str) -> set[str]:
    return {literal.strip("'\"`") for literal in re.findall(_LITERAL, code)}


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
