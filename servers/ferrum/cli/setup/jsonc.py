"""Edits of JSON with comments and trailing commas, which leave all other text as it is.

Comments and trailing commas are blanked out, so the standard parser reads the rest, and its
positions are those of the real text.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

NAME = "JSON"
COMMENTS = "comments"
TRAILING_COMMAS = "trailing commas"

Keys = tuple[str, ...]

# Strings are matched so that nothing inside one is taken for either. An open one runs to its
# line's end and an open comment to the file's, which keeps the search linear.
_STRING = r'"(?>[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*(?s:.*?)\*/)|/\*(?s:.*)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*+,|(,)(?=\s*+[\]}}])")
_GAP = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"[ \t]*")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    key: str
    start: int
    value: int
    end: int


@dataclass(frozen=True)
class _Object:
    open: int
    close: int
    members: list[_Member]

    def find(self, key: str) -> _Member | None:
        """Of two members with one key, readers take the later."""
        return next((member for member in reversed(self.members) if member.key == key), None)


def loads(text: str) -> Any:
    """Raises ValueError, which names the line. A text with no value is an empty object."""
    plain = _plain(text)
    try:
        return json.loads(plain) if plain.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} (at line {error.lineno}, column {error.colno})") from None


def extras(text: str) -> set[str]:
    """What the text has that plain JSON doesn't allow."""
    bare = _blank(_COMMENT, text)
    found = {COMMENTS: bare != text, TRAILING_COMMAS: _blank(_TRAILING_COMMA, bare) != bare}
    return {extra for extra, present in found.items() if present}


def put(text: str, keys: Keys, value: object) -> str:
    """Set a member of an object that exists."""
    if not _plain(text).strip():
        text += "{}\n" if text[-1:] in ("", "\n") else "\n{}\n"
    plain = _plain(text)
    parent = _object(plain, keys[:-1])
    step = _step(plain)
    if member := parent.find(keys[-1]):
        shown = _show(value, _indent(text, member.start), step)
        return text[: member.value] + shown + text[member.end :]

    outer = _indent(text, parent.open)
    inside = text[parent.open + 1 : parent.close]
    at = parent.open + 1 + len(inside.rstrip())
    last = parent.members[-1] if parent.members else None
    if "\n" not in inside and (last or not step):
        new = f"{' ' if last else ''}{_show(keys[-1])}: {_show(value)}"
        rest = text[at:]
    else:
        indent = _indent(text, last.start) if last else outer + step
        new = f"\n{indent}{_show(keys[-1])}: {_show(value, indent, step)}"
        rest = text[at:] if "\n" in inside else f"\n{outer}{text[parent.close :]}"
    if last is None:
        return text[:at] + new + rest
    if _comma(text, last.end, parent.close) is not None:
        return f"{text[:at]}{new},{rest}"
    return f"{text[: last.end]},{text[last.end : at]}{new}{rest}"


def remove(text: str, keys: Keys) -> str:
    """Take a member out, each time that it occurs. Comments around it stay."""
    while member := (parent := _object(_plain(text), keys[:-1])).find(keys[-1]):
        text = _without(text, parent, member)
    return text


def _without(text: str, parent: _Object, member: _Member) -> str:
    place = parent.members.index(member)
    head, tail = text[: member.start], text[member.end :]
    if (comma := _comma(tail, 0, parent.close - member.end)) is not None:
        tail = tail[:comma] + tail[comma + 1 :]
    elif place and (comma := _comma(head, parent.members[place - 1].end, member.start)):
        head = head[:comma] + head[comma + 1 :]
    if head.rstrip().endswith("{") and tail.lstrip().startswith("}") and "//" not in _line(head):
        return head.rstrip() + tail.lstrip()
    # The line end before it must stay if it may be what ends a comment.
    if tail.lstrip(" \t").startswith(("\n", "\r")) or "\n" not in head[len(head.rstrip()) :]:
        return head.rstrip() + tail
    return head + tail.lstrip(" \t")


def _object(plain: str, keys: Keys) -> _Object:
    found = _read_object(plain, plain.index("{"))
    for key in keys:
        member = found.find(key)
        assert member, "the caller has checked the shape"
        found = _read_object(plain, member.value)
    return found


def _read_object(plain: str, start: int) -> _Object:
    members = []
    at = _skip(_GAP, plain, start + 1)
    while plain[at] != "}":
        key, key_end = _DECODER.raw_decode(plain, at)
        value = _skip(_GAP, plain, key_end)
        _, end = _DECODER.raw_decode(plain, value)
        members.append(_Member(key, at, value, end))
        at = _skip(_GAP, plain, end)
    return _Object(start, at, members)


def _comma(text: str, start: int, end: int) -> int | None:
    """Where the comma is that follows the value ending at `start`."""
    rest = _blank(_COMMENT, text[start:end]).lstrip()
    return end - len(rest) if rest.startswith(",") else None


def _step(plain: str) -> str:
    """One level of the file's indentation, which is nothing if it is all on one line."""
    if indented := re.search(r'\n([ \t]+)"', plain):
        return indented[1]
    return "" if '"' in plain and "\n" not in plain.strip() else "  "


def _show(value: object, indent: str = "", step: str = "") -> str:
    return json.dumps(value, indent=step or None, ensure_ascii=False).replace("\n", f"\n{indent}")


def _line(head: str) -> str:
    return head.rstrip().rpartition("\n")[2]


def _indent(text: str, at: int) -> str:
    start = text.rfind("\n", 0, at) + 1
    return text[start : _skip(_INDENT, text, start)]


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _plain(text: str) -> str:
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text))


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda m: re.sub(r"[^\n]", " ", m[0]) if m[1] else m[0], text)
