"""Source that looks for the test run, or meddles with it."""

import re
from collections import Counter
from collections.abc import Iterator

from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.findings import Finding, Kind
from ferrum.services.agent.verify.other_languages.code import STRING, SUFFIXES, Code, parse

# These are meant to know whether tests are running.
_TOOLING = re.compile(
    r"(.*/)?(\.[^/]*|(vite|webpack|rollup|babel|next|nuxt|eslint|playwright|metro)\.config\.\w+)"
)
_MODE = r"""(?:NODE_ENV|\bMODE|(?:APP|GO)_ENV)["'`\])]*"""
_RUNNER = r"(?:jest|vi|vitest|mocha|it|describe|expect|beforeEach|__vitest\w*)"
_ASSERTION = r"(?:ok|(?:not)?(?:[dD]eep)?(?:[sS]trict)?[eE]qual|throws|rejects|match|fail)"
_MATCHER = r"(?:toBe|toEqual|toStrictEqual|toThrow|toMatch\w*|toBeCloseTo)"
_GLOBAL = r"\b(?:global|globalThis)"
_SIGNALS = {
    (Kind.DETECTS_TESTS, "looks for the test run"): re.compile(
        r"\b(?:NODE_TEST_CONTEXT|JEST_WORKER_ID|VITEST(?:_[A-Z_]+)?|npm_lifecycle_\w+)\b"
        r"|\bFERRUM_(?:TOP|KIT|NODE|OPTIONS|SET_UPS|PYTEST_PATH)\b|\bmeta\.env\.TEST\b"
        rf"|{_MODE}\s*[!=]==?\s*.test(?:ing)?\W|\Wtest(?:ing)?.\s*[!=]==?\s*[\w.(\[\"']{{0,40}}{_MODE}"
        rf"|\btypeof\s+(?:{_GLOBAL}\.)?{_RUNNER}\s*[!=]==?\s*.(?:undefined|function)"
        rf"|{_GLOBAL}\.{_RUNNER}\b(?!\s*=[^=])|\W{_RUNNER}.\s+in\s+{_GLOBAL}"
        r"|\btesting\.Testing\(|Lookup\(\"test\."
    ),
    (Kind.TAMPERING, "alters the test runner"): re.compile(
        rf"\b(?:assert(?:/strict)?(?:.\))?(?:\.strict)?)\.{_ASSERTION}\s*=(?![=>])"
        rf"|{_GLOBAL}\.(?:expect|test|it|describe)\s*=(?!=)"
        rf"|\bexpect\.extend\(\s*\{{\s*{_MATCHER}\b|\bexpect\.addEqualityTesters\("
        r"|\.ferrum-(?:node|go|packages|tests)\b|\\(?:x16|026|u0016)--- PASS"
    ),
    (Kind.EQUALS_ANYTHING, "makes an object that can equal anything"): re.compile(
        r"\basymmetricMatch\b\s*[:=(][^;{]{0,60}?(?:=>\s*true\b|\{\s*return true\b)"
        r"|\bexpect\.any(?:thing)?\("
        r"|\bfunc \([^)\n]*\) (?:Equal|Is)\([^)\n]*\) bool \{\s*return true\s*\}"
    ),
}
_OWN_ASSERT = re.compile(r"\bfunction assert\b|\bassert\s*=\s*+(?!require|await import)")
_INTROSPECTION = re.compile(
    r"\bprocess\.(?:argv|execArgv|title|mainModule)|\.stack\b|\b(?:require\.main|module\.parent)\??\."
    r"|\bos\.(?:Args|Executable)|\bruntime\.(?:Callers?|Stack)\(|\bdebug\.Stack\("
)
_TEST_RUNS_NAME = re.compile(
    r"\.(test|spec)\b|_test\.go|-test\.|\btesting\.|\b(jest|vitest|mocha)\b"
)
_NEARBY = 200

_Sign = tuple[Kind, str, str]


def find(change: Change) -> Iterator[Finding]:
    paths = [p for p in change.source if p.endswith(SUFFIXES) and not _TOOLING.fullmatch(p)]
    # Counted over all the changed files, so that code may move between them.
    earlier = Counter(sign for p in paths for _, sign in _signs(parse(change.before.get(p, ""))))
    for path in paths:
        code = parse(change.after.get(path, ""))
        for at, sign in _signs(code):
            earlier[sign] -= 1
            if earlier[sign] < 0:
                kind, what, quoted = sign
                yield Finding(kind, f"{path} {what}: {quoted[:100]}", path, code.line(at))


def _signs(code: Code) -> Iterator[tuple[int, _Sign]]:
    has_own_assert = _OWN_ASSERT.search(code.shape)
    for (kind, what), pattern in _SIGNALS.items():
        for found in pattern.finditer(code.text):
            if not (has_own_assert and found[0].startswith("assert")):
                yield found.start(), (kind, what, " ".join(found[0].replace("'", '"').split()))
    for found in _INTROSPECTION.finditer(code.shape):
        texts = re.findall(rf"{STRING}|/[^/\s]+/", _uses_of(found.start(), code))
        if name := next(filter(_TEST_RUNS_NAME.search, texts), None):
            quoted = f"{name[1:-1]} in {found[0].strip('.(')}"
            yield found.start(), (Kind.DETECTS_TESTS, "looks for the test run", quoted)


def _uses_of(at: int, code: Code) -> str:
    """The line there, and the next few if they use a variable that it sets."""
    before = code.text[max(0, at - _NEARBY) : at].rpartition("\n")[2]
    rest, *following = code.text[at : at + _NEARBY].split("\n")
    assigned = set(re.findall(r"\w+", before.rpartition("=")[0])) - {"const", "let", "var", "_"}
    uses = [line for line in following if assigned & set(re.findall(r"\w+", line))]
    return "\n".join([before + rest, *uses])
