"""Finds runs of lines that stand twice in a project's functions, apart from layout and comments."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ferrum.services.review.engine.findings import Hit, Place, Step
from ferrum.services.review.engine.language import Language
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import Source

RULE = "duplicate-code"
_WINDOW = 10
_WORTH_MENDING = 30
_LAYOUT = b" \t{}();"


class _Line(NamedTuple):
    number: int
    code: bytes


class Duplicates:
    def __init__(self, language: Language) -> None:
        self._language = language
        self._first_seen: dict[int, tuple[str, int, int]] = {}

    def check(self, source: Source) -> Iterator[Hit]:
        """The copies in this file of what came before, in it or in an earlier one."""
        for body in self._bodies(source):
            code = [line.code for line in body]
            originals = []
            for at in range(len(body) - _WINDOW + 1):
                window = code[at : at + _WINDOW]
                here = source.path, body[at].number, body[at + _WINDOW - 1].number
                path, first, last = self._first_seen.setdefault(hash(tuple(window)), here)
                is_a_copy = path != source.path or last < here[1]
                # The rows of a table repeat by nature.
                is_a_copy = is_a_copy and len(set(window)) > _WINDOW // 2
                originals.append(Place(path, first, last, 0, 0) if is_a_copy else None)
            for path, run in groupby(enumerate(originals), lambda one: one[1] and one[1].path):
                if path:
                    places = [(at, place) for at, place in run if place]
                    lines = body[places[0][0] : places[-1][0] + _WINDOW]
                    yield _hit(
                        source, lines, places[0][1]._replace(end_line=places[-1][1].end_line)
                    )

    def _bodies(self, source: Source) -> Iterator[list[_Line]]:
        end = 0
        for body in self._language.bodies(source):
            if body.start_byte < end or body.end_point[0] - body.start_point[0] < _WINDOW:
                continue
            (at, end), pieces = body.byte_range, []
            for comment in source.nodes(*self._language.comments, within=body):
                rows = comment.end_point[0] - comment.start_point[0]
                pieces += [source.data[at : comment.start_byte], b"\n" * rows]
                at = comment.end_byte
            lines = b"".join([*pieces, source.data[at:end]]).translate(None, _LAYOUT).split(b"\n")
            yield [_Line(*one) for one in enumerate(lines, body.start_point[0] + 1) if one[1]]


def _hit(source: Source, lines: list[_Line], original: Place) -> Hit:
    place = Place(source.path, lines[0].number, lines[-1].number, 0, 0)
    where = "" if original.path == source.path else f" of {original.path}"
    return Hit(
        RULE,
        place,
        f"{len(lines)} lines of code repeat those from line {original.line}{where}.",
        None if len(lines) >= _WORTH_MENDING else Severity.INFO,
        flow=(Step(original, "the original"), Step(place, "the copy")),
    )
