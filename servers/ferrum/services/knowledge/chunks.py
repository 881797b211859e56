"""Sections of documents, and the chunks that they are cut into."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

TARGET_TOKENS = 200
WHOLE_TOKENS = 250
"""What is no longer stays in one piece. The embedding reads the first 256 tokens."""

_MAX_TITLE = 100
_TOKEN = re.compile(r"[A-Za-z]{1,8}|[0-9]{1,3}|[\u00c0-\u07ff]{1,2}|\S")
_CHARACTERS_PER_TOKEN = 8
_PARAGRAPH = re.compile(r"\n[ \t]*\n")
_SENTENCE = re.compile(r"[.!?]\s|[\u3002\uff01\uff1f]")
_LINE = re.compile(r"\n")
_WORD = re.compile(r"\s+")
_ANYWHERE = re.compile(rf"(?s).{{{TARGET_TOKENS}}}")
_PROSE_BREAKS = (_PARAGRAPH, _SENTENCE, _LINE, _WORD, _ANYWHERE)
_CODE_BREAKS = (_PARAGRAPH, _LINE, _WORD, _ANYWHERE)


class UnreadableError(Exception):
    """A document yields no text. The message is the cause, for its owner."""


class Line(NamedTuple):
    number: int
    """In the file, from 1. Several lines of text may come from one line of HTML."""
    text: str
    end: str = "\n"
    """Empty where HTML runs on from one line of the file to the next."""


class Heading(NamedTuple):
    position: int
    """Where its section begins, in a list of lines."""
    level: int
    title: str


@dataclass(frozen=True)
class Section:
    lines: Sequence[Line]
    titles: tuple[str, ...] = ()
    page: int | None = None
    part: str = ""
    """The file within an EPUB."""
    code: bool = False


@dataclass(frozen=True)
class Chunk:
    text: str
    heading: str
    first_line: int | None
    last_line: int | None
    page: int | None
    part: str


def numbered(text: str) -> list[Line]:
    # Not splitlines, which also breaks at form feeds where no editor counts a line.
    texts = re.split(r"\r\n|\r|\n", text)
    return [Line(number, text) for number, text in enumerate(texts, start=1)]


def text_of(lines: Iterable[Line]) -> str:
    return "".join(line.text + line.end for line in lines)


def is_short(lines: Sequence[Line]) -> bool:
    return _tokens(text_of(lines)) <= WHOLE_TOKENS


def outline(lines: Sequence[Line], headings: Sequence[Heading]) -> Iterator[Section]:
    """A section for each heading that has text of its own. A short document is one section."""
    if not headings or is_short(lines):
        yield Section(lines, tuple(heading.title for heading in headings[:1]))
        return
    start = headings[0].position
    yield Section(lines[:start])
    trail: list[Heading] = []
    for heading, following in pairwise([*headings, Heading(len(lines), 0, "")]):
        trail = [*(above for above in trail if above.level < heading.level), heading]
        own = lines[heading.position : following.position]
        bare = len(re.findall(r"\w.*", text_of(own))) <= 1
        if not (bare and following.level > heading.level):
            yield Section(lines[start : following.position], tuple(one.title for one in trail))
            start = following.position


def cut(sections: Iterable[Section]) -> Iterator[Chunk]:
    return (chunk for section in sections for chunk in _chunks(section))


def _chunks(section: Section) -> Iterator[Chunk]:
    text = text_of(section.lines)
    line_ends = list(accumulate(len(line.text + line.end) for line in section.lines))
    heading = " > ".join(" ".join(title.split())[:_MAX_TITLE] for title in section.titles if title)
    whole = _tokens(text) <= WHOLE_TOKENS
    pieces = [text] if whole else _pack(text, _CODE_BREAKS if section.code else _PROSE_BREAKS)
    offset = 0
    for piece in pieces:
        if piece.strip():
            # From the first line that isn't blank, with its indentation.
            start = piece.rfind("\n", 0, len(piece) - len(piece.lstrip())) + 1
            end = len(piece.rstrip())
            first, last = (
                None if section.page else section.lines[bisect_right(line_ends, offset + at)].number
                for at in (start, end - 1)
            )
            yield Chunk(piece[start:end], heading, first, last, section.page, section.part)
        offset += len(piece)


def _pack(text: str, breaks: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """Consecutive pieces of about the target's size, which add up to `text`."""
    piece, size = "", 0
    for atom, tokens in _atoms(text, breaks):
        # A scrap, such as a heading, is of no use alone.
        if size + tokens > TARGET_TOKENS and size > WHOLE_TOKENS - TARGET_TOKENS:
            yield piece
            piece, size = "", 0
        piece, size = piece + atom, size + tokens
    yield piece


def _atoms(text: str, breaks: Sequence[re.Pattern[str]]) -> Iterator[tuple[str, int]]:
    """Split at the strongest kind of break that makes each part fit."""
    if (tokens := _tokens(text)) <= TARGET_TOKENS:
        yield text, tokens
        return
    ends = [found.end() for found in breaks[0].finditer(text)]
    for start, end in pairwise([0, *ends, len(text)]):
        yield from _atoms(text[start:end], breaks[1:])


def _tokens(text: str) -> int:
    """An estimate, so that chunks don't depend on which model is there."""
    least = len(text) // _CHARACTERS_PER_TOKEN
    return least if least > WHOLE_TOKENS else max(least, len(_TOKEN.findall(text)))
