"""The text of HTML, with the lines of the file that it stands on."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser

from ferrum.core.charsets import Text
from ferrum.services.knowledge.chunks import Heading, Line, Section, numbered, outline, text_of

_UNSEEN = re.compile("script|style|template|svg|nav")
_HEADING = re.compile("h[1-6]")
_PARAGRAPH = re.compile("p|pre|title|table|[uod]l|blockquote|section|article|figure|hr|h[1-6]")
_ROW = re.compile("br|div|li|tr|d[td]|header|footer|aside|main|caption|figcaption|summary|option")
_CHARSET = re.compile(r"""<(?:meta[^<>]*charset|\?xml[^<>]*encoding)=["']?([\w-]+)""", re.I)


def html(text: Text) -> Iterator[Section]:
    parser = _Parser()
    parser.feed(text_of(numbered(_as_declared(text))))
    parser.close()
    return outline(parser.lines, parser.headings)


def _as_declared(text: Text) -> str:
    """A page that isn't Unicode is read in the encoding that it names, such as Shift_JIS."""
    if not text.encoding.startswith("utf") and (found := _CHARSET.search(text.content[:2048])):
        with suppress(LookupError, UnicodeError):
            if codecs.lookup(found[1]).name != "iso8859-1":  # browsers take it for Windows-1252
                return text.encode().decode(found[1])
    return text.content


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self.headings: list[Heading] = []
        self._unseen: list[str] = []
        self._preformatted = False
        self._heading: Heading | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._separate(tag)
        if _UNSEEN.fullmatch(tag):
            self._unseen.append(tag)
        elif _HEADING.fullmatch(tag):
            self._heading = Heading(len(self.lines), int(tag[1]), "")
        self._preformatted |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        self._separate(tag)
        if tag in self._unseen[-1:]:
            self._unseen.pop()
        elif self._heading and _HEADING.fullmatch(tag):
            if title := text_of(self.lines[self._heading.position :]).strip(" \n¶"):
                self.headings.append(self._heading._replace(title=title))
            self._heading = None
        self._preformatted &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        for number, text in enumerate(re.split("(?<=\n)", data), start=self.getpos()[0]):
            if not self._preformatted:
                text = re.sub(r"\s+", " ", text)
                if not self._in_line() or self.lines[-1].text.endswith(" "):
                    text = text.lstrip()
            if text:
                self.lines.append(Line(number, text, end=""))

    def _separate(self, tag: str) -> None:
        if tag in ("td", "th"):
            self.handle_data(" ")
        elif _ROW.fullmatch(tag):
            self._end_line()
        elif _PARAGRAPH.fullmatch(tag):
            self._end_line()
            if self.lines:
                self.lines[-1] = self.lines[-1]._replace(end="\n\n")

    def _in_line(self) -> bool:
        return bool(self.lines) and not self.lines[-1].end

    def _end_line(self) -> None:
        if self._in_line():
            self.lines[-1] = Line(self.lines[-1].number, self.lines[-1].text.rstrip())
