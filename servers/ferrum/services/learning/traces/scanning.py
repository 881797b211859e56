"""The JSON values in a text of any size, in bounded memory: lines, documents, or both.

Whatever fits a window goes to the standard parser whole, and only what doesn't is taken apart.
Streaming parsers such as ijson hold each string whole, and can't go on after a damaged line.
"""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ferrum.services.learning.traces.texts import GAP

WINDOW = 512 * 1024
"""In characters. A larger row keeps about as much of its lists, and twice as much in all."""
UNREADABLE, OVERSIZED, OTHER = "unreadable", "oversized", "other"

_STRING_END = 32 * 1024
_SMALL_MEMBER = 200
_MOST_MEMBERS = 200
_DEEPEST = 60
_SPACE = re.compile(r"[\s\ufeff]*")
_STRING_PART = re.compile(r'(?>[^"\\\x00-\x1f]++|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+')
_NEXT_ROW = re.compile(r"[\r\n](?=[^\s}\]])")
_DECODER = json.JSONDecoder()
_TOO_LARGE: Any = object()


class Row(NamedTuple):
    """An object at the top, or in a list at the top. It comes after its items, and lacks them."""

    value: dict[str, Any]


class Item(NamedTuple):
    """An item of one of a document's long lists."""

    key: str
    value: Any


class Loss(NamedTuple):
    kind: str


Piece = Row | Item | Loss


class _DamagedError(Exception):
    pass


class Scanner:
    def __init__(self, text: Iterator[str], lists: Collection[str]) -> None:
        """`lists` are the keys of a document's long lists. What has a `type` is no document."""
        self._more, self._lists = text, lists
        self._text, self._at, self._dropped = "", 0, 0
        self._start = 0
        """Where to look on from after damage, counted from the start of all the text."""
        self._room = 0
        self._pruned = False

    def __iter__(self) -> Iterator[Piece]:
        while first := self._peek():
            self._begin()
            try:
                if first == "[":
                    for _ in self._entries("]"):
                        yield from self._row()
                        self._begin()
                elif first == "{":
                    yield from self._row()
                else:
                    raise _DamagedError
            except _DamagedError:
                yield Loss(UNREADABLE)
                self._recover()

    def _begin(self) -> None:
        self._start = self._dropped + self._at

    def _recover(self) -> None:
        # A line that ends after a colon has taken the next one for its value.
        self._at = max(self._start - self._dropped, 0)
        while not (found := _NEXT_ROW.search(self._text, self._at)):
            self._at = max(self._at, len(self._text) - 1)
            if not self._fill():
                self._at = len(self._text)
                return
        self._at = found.end()

    def _row(self) -> Iterator[Piece]:
        if self._peek() != "{":
            self._room = 0
            self._value(0)
            yield Loss(OTHER)
            return
        self._room = WINDOW
        if (row := self._whole()) is _TOO_LARGE:
            yield from self._large_row()
            return
        for key in [key for key in row if self._is_long_list(key, row)]:
            if isinstance(row[key], list):
                yield from (Item(key, item) for item in row.pop(key))
        yield Row(row)

    def _large_row(self) -> Iterator[Piece]:
        row: dict[str, Any] = {}
        is_document = self._pruned = False
        try:
            for key in self._keys():
                if self._is_long_list(key, row) and self._peek() == "[":
                    is_document, room = True, self._room
                    for _ in self._entries("]"):
                        self._room = WINDOW
                        yield Item(key, self._value(0))
                        self._begin()
                    self._room = room
                else:
                    self._member(row, key, 0)
        except _DamagedError:
            if is_document:
                yield Row(row)
            raise
        if self._pruned:
            yield Loss(OVERSIZED)
        yield Row(row)

    def _is_long_list(self, key: str, row: dict[str, Any]) -> bool:
        return key in self._lists and "type" not in row

    def _value(self, depth: int) -> Any:
        first = self._peek()
        if (value := self._whole()) is not _TOO_LARGE:
            return value
        if first == '"':
            return self._string()
        if depth > _DEEPEST or first not in ("[", "{"):
            raise _DamagedError
        if first == "{":
            members: dict[str, Any] = {}
            for key in self._keys():
                self._member(members, key, depth + 1)
            return members
        items = []
        for _ in self._entries("]"):
            wanted, item = self._room > 0, self._value(depth + 1)
            if wanted:
                items.append(item)
            self._pruned |= not wanted
        return items

    def _member(self, members: dict[str, Any], key: str, depth: int) -> None:
        """With no room left, the small members are still kept, as they say what a row is."""
        room = self._room
        value = self._value(depth)
        small = room - self._room < _SMALL_MEMBER and len(members) < _MOST_MEMBERS
        if room > -WINDOW or small:
            members[key] = value
        else:
            self._pruned = True
        self._room -= len(key)

    def _whole(self) -> Any:
        """The next value, unless it goes beyond the window or is damaged."""
        try:
            value, end = _DECODER.raw_decode(self._text, self._at)
        except (ValueError, RecursionError):
            return _TOO_LARGE
        size, self._at = end - self._at, end
        if isinstance(value, str) and size > 2 * _STRING_END:
            value = _ends(value)
            size = len(value)
        self._room -= size
        return value

    def _string(self) -> str:
        """A long string's start and end."""
        self._at += 1
        kept = ""
        while True:
            self._fill()
            part = _STRING_PART.match(self._text, self._at)
            assert part
            self._at = part.end()
            kept = _ends(kept + json.loads(f'"{part[0]}"'))
            if self._text.startswith('"', self._at):
                self._at += 1
                self._room -= len(kept)
                return kept
            if not part[0]:
                raise _DamagedError

    def _keys(self) -> Iterator[str]:
        for _ in self._entries("}"):
            if self._peek() != '"':
                raise _DamagedError
            key = self._string()[:_SMALL_MEMBER]
            if self._peek() != ":":
                raise _DamagedError
            self._at += 1
            yield key

    def _entries(self, closer: str) -> Iterator[None]:
        """Stops at the start of each entry of the list or the object that begins here."""
        self._at += 1
        if self._peek() != closer:
            yield
            while self._peek() == ",":
                self._at += 1
                yield
            if self._peek() != closer:
                raise _DamagedError
        self._at += 1

    def _peek(self) -> str:
        """The next character that isn't space, with a window after it; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._at = space.end()
            if not self._fill():
                return self._text[self._at : self._at + 1]

    def _fill(self) -> bool:
        """Whether more was needed, and there was more."""
        size = len(self._text) - self._at
        if size >= WINDOW:
            return False
        parts = []
        for part in self._more:
            parts.append(part)
            if (size := size + len(part)) >= 2 * WINDOW:
                break
        if not parts:
            return False
        # The row that is being read may have to be gone back to.
        drop = max(0, self._at - WINDOW // 4)
        self._text = "".join([self._text[drop:], *parts])
        self._at, self._dropped = self._at - drop, self._dropped + drop
        return True


def _ends(text: str) -> str:
    if len(text) <= 2 * _STRING_END + len(GAP):
        return text
    return text[:_STRING_END] + GAP + text[-_STRING_END:]
