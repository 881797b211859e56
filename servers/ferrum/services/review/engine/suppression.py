"""Comments that silence findings: `ferrum-ignore`, with or without `-file` and `: RULE, RULE`."""

import re
from collections.abc import Iterable, Iterator

from ferrum.services.review.engine.language import Language, Silence
from ferrum.services.review.engine.rules import Rule
from ferrum.services.review.engine.source import Source, line_of, text

_ANNOTATIONS = re.compile(rb"(?:[ \t]*\n[ \t]*@[\w.]+(?:\(.*\))?(?=[ \t]*\n))+")
_COMMENT = re.compile(
    r"(?i)ferrum-ignore(?P<file>-file)?(?![\w-])"
    r"(?:[ \t]*:[ \t]*(?P<names>[a-z][\w-]*(?:[ \t]*,[ \t]*[\w-]+)*))?"
)


def silences_in(source: Source, language: Language) -> Iterator[Silence]:
    """A comment is about its own line; or, if it is alone there, the next but for annotations."""
    yield from language.silences(source)
    if b"ferrum-ignore" not in source.data.lower():
        return
    for comment in source.nodes(*language.comments):
        if found := _COMMENT.search(text(comment)):
            names = frozenset(re.findall(r"[\w-]+", (found["names"] or "").lower()))
            before = source.data[comment.start_byte - comment.start_point[1] : comment.start_byte]
            last = comment.end_point[0] + 1
            if not before.strip():
                last += 1
                if between := _ANNOTATIONS.match(source.data, comment.end_byte):
                    last += between[0].count(b"\n")
            if found["file"]:
                yield Silence(1, source.line_count, names)
            else:
                yield Silence(line_of(comment), last, names)


def is_silenced(rule: Rule, line: int, silences: Iterable[Silence]) -> bool:
    return any(
        one.first_line <= line <= one.last_line and (not one.names or one.names & rule.names)
        for one in silences
    )
