"""Glob patterns as regular expressions that can't take exponential time."""

import re
import unicodedata
from collections.abc import Callable

from ferrum.client.errors import InvalidArgumentError

MAX_ALTERNATIVES = 256

POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r\f\v",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}

_TOKEN = re.compile(r"\*+|\\.|\[[!^]?+\]?+(?>\[:\w+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_BRACES = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")


def compile_glob(pattern: str) -> Callable[[str], object]:
    """A test of relative paths. `{a,b}` gives alternatives, and accents match in either form."""
    alternatives = [
        translate(unicodedata.normalize(form, glob))
        for glob in _expand(pattern)
        for form in ("NFC", "NFD")
    ]
    return re.compile("|".join(dict.fromkeys(alternatives)), re.DOTALL).fullmatch


def translate(glob: str) -> str:
    """The expression for a whole path. Only a `**` between slashes matches a slash."""
    segments = glob.split("/")
    if segments[-1] == "**":
        segments.append("*")
    runs = [""]
    for number, segment in enumerate(segments, 1):
        if segment == "**":
            runs.append("")
        else:
            runs[-1] += _segment(segment) + ("/" if number < len(segments) else "")
    return _joined(runs, "(?:[^/]*+/)*")


def _segment(glob: str) -> str:
    runs = [""]
    for token in _TOKEN.findall(glob):
        if token.startswith("*"):
            runs.append("")
        else:
            runs[-1] += _character(token)
    return _joined(runs, "[^/]*")


def _joined(runs: list[str], gap: str) -> str:
    """Fixed runs with gaps between. Each inner run takes its first fit and never gives it back."""
    if len(runs) == 1:
        return runs[0]
    return runs[0] + "".join(f"(?>{gap}?{run})" for run in runs[1:-1]) + gap + runs[-1]


def _character(token: str) -> str:
    if token == "?":
        return "[^/]"
    if len(token) <= 2:
        return re.escape(token[-1])
    negated = token[1] in "!^"
    members = ""
    for name, first, last in _MEMBER.findall(token[1 + negated : -1]):
        if name:
            members += POSIX_CLASSES.get(name, "")
        else:
            members += re.escape(first) + (f"-{re.escape(last)}" if last > first else "")
    if negated:
        return f"[^/{members}]"
    return f"(?!/)[{members}]" if members else "(?!)"


def _expand(pattern: str) -> list[str]:
    pending, done = [pattern], []
    while pending:
        glob = pending.pop()
        if braces := _BRACES.search(glob):
            before, after = glob[: braces.start()], glob[braces.end() :]
            pending += [before + choice + after for choice in braces[1].split(",")]
        else:
            done.append(glob)
        if len(pending) + len(done) > MAX_ALTERNATIVES:
            raise InvalidArgumentError(
                f"the braces in the glob give more than {MAX_ALTERNATIVES} alternatives; use `*`"
            )
    return done
