"""The file names in a diff's headers."""

import os
import re
from datetime import datetime

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TIME = re.compile(r" \d{4}-\d\d-\d\d \d\d:\d\d:\d\d[.\d]*( [-+]\d{4})?$")
_NEAR_EPOCH = re.compile(
    r"((?:1969-12-31|1970-01-01) (?:[01]\d|2[0-3]):[0-5]\d):00(?:\.0+)?( [-+][01]\d[0-5]\d)?"
)
_ESCAPE = re.compile(rb"\\([0-3][0-7][0-7]|.)")
_ESCAPED = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
# Git's usual pair, and those of diff.mnemonicPrefix.
_PREFIXES = ("a/", "b/", "c/", "i/", "o/", "w/")


def header_name(text: str) -> str | None:
    """The name after `---` or `+++`, or None for the missing side of a new or deleted file."""
    name, _, time = text.partition("\t")
    name = name if "\t" in text else _TIME.sub("", name.strip()).rstrip()
    absent = name in ("/dev/null", "a/dev/null", "b/dev/null") or _is_epoch(time)
    return None if absent else unquote(name)


def _is_epoch(time: str) -> bool:
    """`diff -N` dates a missing file at the start of 1970, which it writes in local time."""
    found = _NEAR_EPOCH.fullmatch(time.strip())
    return found is not None and not (
        datetime.strptime(found[1] + (found[2] or " +0000"), "%Y-%m-%d %H:%M %z").timestamp()
    )


def git_names(text: str) -> tuple[str, str]:
    """The two names after `diff --git`. Those of a renamed file are given again further down."""
    middle = len(text) // 2
    if text[middle : middle + 1] == " " and text[3:middle] == text[middle + 4 :]:
        return unquote(text[:middle]), unquote(text[middle + 1 :])
    found = re.fullmatch(rf"({_QUOTED}|\S+) (.+)", text)
    return (unquote(found[1]), unquote(found[2])) if found else (text, text)


def without_prefixes(old: str | None, new: str | None) -> tuple[str | None, str | None, bool]:
    """The names without git's `a/` and `b/`, and whether they had them."""
    if old and new:
        prefixed = old[:2] != new[:2] and old.startswith(_PREFIXES) and new.startswith(_PREFIXES)
        if not prefixed and new in (old.removeprefix("a/"), f"b/{old}") and old != new:
            name = min(old, new, key=len)
            return name, name, True
    else:
        prefixed = (old or new or "").startswith(("a/", "b/"))
    return (old and old[2:], new and new[2:], True) if prefixed else (old, new, False)


def unquote(name: str) -> str:
    """Undo the C-style quoting that git gives to unusual names."""
    if not re.fullmatch(_QUOTED, name):
        return name
    return os.fsdecode(_ESCAPE.sub(_unescape, name[1:-1].encode()))


def _unescape(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) if len(code) == 3 else _ESCAPED.get(code[0], code[0])])
