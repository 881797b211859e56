"""Markdown, reStructuredText and plain text."""

import re
from collections.abc import Iterator
from itertools import pairwise

from markdown_it import MarkdownIt

from ferrum.services.knowledge.chunks import Heading, Section, numbered, outline, text_of

_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)\n.*?\n\1(?=\n)", re.DOTALL)
_ADORNMENT = re.compile(r"""([=\-`:'"~^_*+#<>.])\1{2,}""")


def markdown(text: str) -> Iterator[Section]:
    lines = numbered(text)
    # The end of front matter would make a heading of the line before it.
    body = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text_of(lines))
    tokens = MarkdownIt().disable("inline").parse(body)
    headings = [
        Heading(token.map[0], int(token.tag[1:]), content.content)
        for token, content in pairwise(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    return outline(lines, headings)


def underlined(text: str) -> Iterator[Section]:
    """reStructuredText, whose way of marking titles is also that of plain text."""
    lines = numbered(text)
    texts = ["", *(line.text.rstrip() for line in lines)]
    levels: dict[tuple[str, bool], int] = {}
    headings = []
    for index, (above, title, below) in enumerate(zip(texts, texts[1:], texts[2:], strict=False)):
        if not title or not _ADORNMENT.fullmatch(below) or _ADORNMENT.fullmatch(title):
            continue
        overlined = above == below
        if len(below) >= len(title) and (overlined or not (above or title[0].isspace())):
            level = levels.setdefault((below[0], overlined), len(levels) + 1)
            headings.append(Heading(index - 1 if overlined else index, level, title))
    return outline(lines, headings)
